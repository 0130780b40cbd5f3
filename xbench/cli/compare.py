"""The `xbench compare` command, which shows what changed between results and can act as a gate."""

from pathlib import Path
from typing import Annotated

import typer

from xbench.cli import shared
from xbench.cli.shared import Texts, option
from xbench.errors import InputError, unknown

_FORMATS = {"table": (".txt",), "markdown": (".md", ".markdown")}


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A result file.")],
    new: Annotated[
        Path | None,
        typer.Argument(
            metavar="[NEW]",
            help="A later one. Without it, each target of OLD is compared with its first.",
            show_default=False,
        ),
    ] = None,
    fail_above: Annotated[
        str | None,
        option(
            "--fail-above",
            "10%,memory=25%",
            "Exit 3 if a row's time or memory grows by more than this, or it is no longer ok; "
            "4 if that is not ruled out.",
        ),
    ] = None,
    only: shared.OnlyOption = None,
    layer: shared.LayerOption = None,
    phase: Annotated[Texts, option("--phase", "P,P", "Phases, such as forward,step.")] = None,
    format: Annotated[
        str | None, option("--format", "F", "table or markdown. Default: from FILE's suffix.")
    ] = None,
    output: Annotated[Path | None, option("--output", "FILE", "Default: standard output.")] = None,
) -> None:
    """Show what changed between two results, and fail on a regression."""
    from xbench.report.comparison import comparison_markdown, comparison_table
    from xbench.report.comparison_text import Wording
    from xbench.results.comparison.build import ComparedRun, compare_results, compare_targets
    from xbench.results.comparison.gate import judge
    from xbench.results.comparison.thresholds import Thresholds
    from xbench.results.overwriting import Kind, require_replaceable
    from xbench.results.row_filter import RowFilter
    from xbench.results.storage import read_document, write_atomically

    thresholds = None if fail_above is None else Thresholds.from_flag(fail_above)
    markdown = _format(format, output) == "markdown"
    paths = [old, new] if new else [old]
    sources = [ComparedRun(str(path), read_document(path)) for path in paths]
    require_replaceable(output, Kind.OTHER, paths)
    rows = RowFilter(only or (), layer or (), phase or ())
    if new:
        comparison = compare_results(sources[0], sources[1], rows)
    else:
        comparison = compare_targets(sources[0], rows)
    judgement = judge(comparison, thresholds) if thresholds else None
    wording = Wording(comparison, judgement)
    if output:
        text = comparison_markdown(wording) if markdown else f"{comparison_table(wording).plain}\n"
        write_atomically(output, text.encode(errors="replace"))
        # A job's log should say why it failed.
        shared.say("\n".join([*wording.cautions(), *wording.answers()]))
    elif markdown:
        shared.print_data(comparison_markdown(wording))
    else:
        shared.print_text(comparison_table(wording, shared.output_width()))
    if judgement:
        raise typer.Exit(shared.GATE_STATUS[judgement.outcome])


def _format(name: str | None, output: Path | None) -> str:
    """Choose the format by `--format`, or else by the output's suffix. The default is the table."""
    by_suffix = {suffix: found for found, suffixes in _FORMATS.items() for suffix in suffixes}
    if name:
        found = by_suffix.get(f".{name.lower()}", name.lower())
        if found not in _FORMATS:
            raise InputError(unknown("format", name, _FORMATS))
        return found
    if output and output.suffix.lower() not in by_suffix:
        raise InputError(f"{output}: its suffix names no format; add --format {'|'.join(_FORMATS)}")
    return by_suffix[output.suffix.lower()] if output else "table"
