"""The `xbench import` command, which writes an ONNX file or a torch module as a suite."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from xbench.cli import shared
from xbench.cli.shared import Texts, option
from xbench.errors import InputError

InputOption = Annotated[
    Texts,
    option(
        "--input",
        "[NAME=]SHAPE[:DTYPE]",
        "An input of an imported model, without the batch: 3,224,224 or ids=128:int64.",
    ),
]
ConstantOption = Annotated[
    Texts,
    option(
        "--constant",
        "NAME=VALUES",
        "Fix an input of an ONNX file that gives a shape or axes: axes=1,2.",
    ),
]


def import_model(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="An .onnx file, or module:function that returns a torch.nn.Module.",
            show_default=False,
        ),
    ],
    output: Annotated[str, option("--output", "SUITE", "The suite to write.")],
    input: InputOption = None,
    constant: ConstantOption = None,
    batch: Annotated[
        int | None, option("--batch", "N", "The suite's batch. Default: the file's own, or 8.")
    ] = None,
) -> None:
    """Write a model as a suite, and prove that both compute the same."""
    from xbench.engine.options import Options
    from xbench.importers.conversion import import_source
    from xbench.results.overwriting import Kind, require_replaceable
    from xbench.results.storage import require_writable, write_atomically

    if Path(output).suffix.lower() in (".onnx", ".py"):
        raise InputError(f"{output}: a suite is YAML, not a model; choose another --output")
    require_replaceable(output, Kind.SUITE, [source])
    require_writable(output)
    imported = import_source(source, input, Options.read({"batch": batch}).batch, constant)
    write_atomically(output, imported.text.encode())
    for note in imported.remarks:
        shared.say(f"note: {note}")
    shared.print_data(f"{imported.summary}\n")
    shared.say(f"Saved {output}. To time it: {shlex.join(['xbench', 'run', output])}")
