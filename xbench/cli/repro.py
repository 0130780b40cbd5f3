"""xbench repro"""

from pathlib import Path
from typing import Annotated

import typer

from xbench.cli import shared
from xbench.cli.shared import option
from xbench.errors import InputError


def repro(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="A result file.")],
    layer: Annotated[
        str | None, option("--layer", "NAME", "A layer or a group. Default: the whole network.")
    ] = None,
    framework: Annotated[
        str | None, option("--framework", "T", "The target, if the result has several.")
    ] = None,
    phase: Annotated[
        str | None, option("--phase", "P", "Default: step for a network, else forward.")
    ] = None,
    only: Annotated[
        str | None, option("--only", "NAME", "The benchmark, if several have such a row.")
    ] = None,
    output: Annotated[
        Path | None, option("--output", "FILE.py", "Default: standard output.")
    ] = None,
) -> None:
    """Write a script that times one row, and needs only its framework and NumPy."""
    from xbench.results.overwriting import Kind, recorded_inputs, require_replaceable
    from xbench.results.storage import read_document, require_writable, write_atomically
    from xbench.tools.repro.choice import chosen_row
    from xbench.tools.repro.request import script_for

    document = read_document(result)
    if document["options"].keys() & {"race", "profile"}:
        raise InputError(
            f"{result}: it timed your own code, which a script that stands alone cannot hold; "
            f"share that code, with: {document['command']}"
        )
    if output:
        require_replaceable(output, Kind.SCRIPT, [result, *recorded_inputs(document)])
        require_writable(output)
    try:
        script, warnings = script_for(document, chosen_row(document, only, layer, phase, framework))
    except InputError as error:
        raise InputError(f"{result}: {error}") from None
    for warning in warnings:
        shared.say(f"warning: {warning}")
    if output:
        write_atomically(output, script.encode())
        shared.say(f"Saved {output}")
    else:
        shared.print_data(script.encode())
