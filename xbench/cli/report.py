"""xbench report"""

from pathlib import Path
from typing import Annotated

import typer

from xbench.cli import shared
from xbench.cli.shared import By, option
from xbench.errors import InputError


def report(
    results: Annotated[list[Path], typer.Argument(metavar="RESULT...", help="Result files.")],
    format: Annotated[
        str | None, option("--format", "F", "table, markdown or csv. Default: from FILE's suffix.")
    ] = None,
    output: Annotated[Path | None, option("--output", "FILE", "Default: standard output.")] = None,
    depth: shared.DepthOption = None,
    by: shared.ByOption = By.layer,
    details: shared.DetailsOption = False,
    plugin: shared.PluginOption = None,
) -> None:
    """Show saved results, in any format."""
    from xbench.plugin.discovery import Plugins
    from xbench.report.formats import TABLE, choose_format
    from xbench.report.sections import Style
    from xbench.report.table import render_table
    from xbench.report.view import View
    from xbench.results.storage import read_document, require_writable, write_atomically

    style = Style(depth, by.value, details)
    documents = [read_document(path) for path in results]
    chosen = choose_format(format, output, style, Plugins(plugin or []))
    if output:
        if output.exists() and any(output.samefile(path) for path in results):
            raise InputError(f"{output}: this would overwrite the result; choose another --output")
        require_writable(output)
        content = chosen.render(documents)
        write_atomically(
            output, content.encode(errors="replace") if isinstance(content, str) else content
        )
    elif chosen.name == TABLE:
        for document in documents:
            for warning in document["warnings"]:
                shared.say(f"warning: {warning}")
            shared.print_text(render_table(View(document), style, shared.output_width()))
    else:
        shared.print_data(chosen.render(documents))
