"""The table of all races, at the end of a pytest session."""

import shutil
from collections.abc import Sequence
from typing import Any

from xbench.report.comparison_text import gate_of
from xbench.report.grid import Column, Grid
from xbench.report.numbers import duration, ratio_text
from xbench.report.terminal import laid_out
from xbench.report.view import row_estimate
from xbench.results.comparison.build import ComparedRun, compare_targets
from xbench.results.comparison.model import RowChange
from xbench.results.row_filter import RowFilter
from xbench.results.schema import Document, Row, row_name

_COLUMNS = ("test", "row", "contender", "baseline", "time", "ratio", "verdict", "gate")
_NUMBERS = ("baseline", "time", "ratio")


def summary_lines(test: str, document: Document) -> list[dict[str, str]]:
    """Return a race's lines of the summary table: one for each whole call of each contender, and
    one for each module that is slower."""
    if len(document["targets"]) > 1:
        changes = list(compare_targets(ComparedRun(test, document), RowFilter()).changes)
    else:
        changes = [RowChange(None, row) for row in document["rows"]]
    if any(change.row["scope"] == "network" for change in changes):
        changes = [c for c in changes if c.row["scope"] == "network" or c.verdict == "slower"]
    order = {id(row): index for index, row in enumerate(document["rows"])}
    wording = gate_of(document)
    return [
        {
            "test": test,
            "row": _name(change.row),
            "contender": change.row["target"],
            "baseline": _time(change.old),
            "time": _time(change.new),
            "ratio": ratio_text(change.ratio) if change.ratio else "",
            "verdict": change.verdict or "",
            "gate": wording.gate.outcome if wording and wording.gate else "",
        }
        for change in sorted(changes, key=lambda change: order[id(change.row)])
    ]


def _name(row: Row) -> str:
    return row_name(row, bool(row["sweep"])) if row["layer"] or row["sweep"] else row["phase"]


def _time(row: Row | None) -> str:
    """Return a row's time as text, or its status if it has no time."""
    if row is None:
        return ""
    time = row_estimate(row, "seconds")
    return duration(time) if time else row["status"]


def print_summary(reporter: Any, lines: Sequence[dict[str, str]]) -> None:
    """Print the table of races in a section of pytest's terminal report."""
    lines = sorted(lines, key=lambda line: line["test"])
    files = {line["test"].partition("::")[0] for line in lines}
    if len(files) == 1:
        lines = [{**line, "test": line["test"].partition("::")[2]} for line in lines]
    columns = [
        Column("", name, [line[name] for line in lines], right=name in _NUMBERS)
        for name in _COLUMNS
        if any(line[name] for line in lines)
    ]
    # The table may be wider than the terminal, so that no test's name is cut.
    needed = sum(max(map(len, [column.title, *column.texts])) + 2 for column in columns)
    reporter.section("xbench")
    for text in laid_out(Grid("", columns), max(shutil.get_terminal_size().columns, needed)):
        reporter.write_line(text.plain)
