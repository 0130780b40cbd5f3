"""The `xbench report` command, which renders saved results in any format."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from xbench.cli import shared
from xbench.cli.shared import By, Texts, option
from xbench.errors import InputError

_FILES_NAMED = 4


def report(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULT...", help="Result files, or folders of them.")
    ],
    format: Annotated[
        str | None,
        option(
            "--format",
            "F",
            "table, markdown, csv, html, svg, png, pdf, github-benchmark or bencher. "
            "Default: from FILE's suffix.",
        ),
    ] = None,
    output: Annotated[Path | None, option("--output", "FILE", "Default: standard output.")] = None,
    chart: Annotated[
        Texts,
        option(
            "--chart",
            "A,B",
            "For svg, png and pdf: choice, gap, times, ratios, sweeps, latency, throughput, "
            "memory, compile, roofline, samples, history. "
            "Default: the first five; with several results, history.",
        ),
    ] = None,
    depth: shared.DepthOption = None,
    by: shared.ByOption = By.layer,
    details: shared.DetailsOption = False,
    title: shared.TitleOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Show saved results, in any format."""
    from xbench.plugin.discovery import Plugins
    from xbench.report.formats import TABLE, choose_format
    from xbench.report.names import for_reading
    from xbench.report.sections import Style
    from xbench.report.table import render_table
    from xbench.report.view import View
    from xbench.results.overwriting import Kind, require_replaceable
    from xbench.results.storage import read_document, require_writable, write_atomically

    style = Style(depth, by.value, details, title)
    paths = [path for given in results for path in _files(given)]
    documents = [read_document(path) for path in paths]
    charts = [name.strip() for names in chart or () for name in names.split(",")]
    chosen = choose_format(format, output, style, Plugins(plugin or []), charts)
    if output:
        require_replaceable(output, Kind.OTHER, [*paths, *(plugin or ())])
        require_writable(output)
    elif chosen.name == TABLE:
        for document in (for_reading([one], title)[0] for one in documents):
            for warning in document["warnings"]:
                shared.say(f"warning: {warning}")
            shared.print_text(render_table(View(document), style, shared.output_width()))
        return
    elif chosen.name in ("png", "pdf") and sys.stdout.isatty():
        raise InputError(f"a terminal cannot show {chosen.name}; add --output FILE.{chosen.name}")
    try:
        content = chosen.render(documents)
    except InputError as error:  # a format does not know the files' names, so add them here
        raise InputError(f"{_listed(results)}: {error}") from None
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if output:
        write_atomically(output, data)
    else:  # a page declares UTF-8, whatever the locale is
        shared.print_data(data if chosen.name == "html" else content)


def _files(path: Path) -> list[Path]:
    """Return the .json files in `path` if it is a folder, and otherwise `path` itself."""
    try:
        inside = sorted(path.iterdir())
    except OSError:  # not a folder; reading it says what else may be wrong
        return [path]
    found = [f for f in inside if f.suffix.lower() == ".json" and not f.name.startswith(".")]
    if not found:
        raise InputError(f"{path}: this folder holds no .json file; give a folder of results")
    return found


def _listed(paths: Sequence[Path]) -> str:
    text = ", ".join(map(str, paths[:_FILES_NAMED]))
    return f"{text}, ..." if len(paths) > _FILES_NAMED else text
