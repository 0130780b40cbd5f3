"""The `xbench repro` command, which writes a stand-alone script that times one row."""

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
        str | None,
        option("--framework", "T", "The target, if a suite has several. A race's default: all."),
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
    """Write a script that times one row, and needs no xbench."""
    from xbench.results.overwriting import Kind, recorded_inputs, require_replaceable
    from xbench.results.storage import read_document, require_writable, write_atomically
    from xbench.tools.repro.choice import chosen_row, chosen_rows
    from xbench.tools.repro.race import race_script
    from xbench.tools.repro.request import script_for

    document = read_document(result)
    if "profile" in document["options"] or {"bisect", "race"} <= {*document, *document["options"]}:
        raise InputError(
            f"{result}: a profile or a bisection has no one call to write down; race the code, and "
            "give that result"
        )
    if output:
        require_replaceable(output, Kind.SCRIPT, [result, *recorded_inputs(document)])
        require_writable(output)
    is_race = "race" in document["options"]
    warnings: list[str] = []
    try:
        if is_race:
            rows = chosen_rows(document, only, layer, phase, framework)
        else:
            row = chosen_row(document, only, layer, phase, framework)
            script, warnings = script_for(document, row)
    except InputError as error:
        raise InputError(f"{result}: {error}") from None
    if is_race:
        script = race_script(document, str(result), rows)
    for warning in warnings:
        shared.say(f"warning: {warning}")
    if output:
        write_atomically(output, script.encode())
        shared.say(f"Saved {output}")
    else:
        shared.print_data(script.encode())
