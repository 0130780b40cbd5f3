"""Build tables that have a line for each row of a result, and a column for each chosen field."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xbench.report.grid import Column, Grid, row_labels
from xbench.report.numbers import duration
from xbench.report.view import BenchmarkView, View, row_estimate
from xbench.results.schema import Row

# Formats a row's entry in one column.
Text = Callable[[Row], str]


def field_text(name: str, write: Callable[[Any], str]) -> Text:
    """Return a function that formats a row's field `name` with `write`, or gives "" if unset."""

    def text(row: Mapping[str, Any]) -> str:
        return "" if row.get(name) is None else write(row[name])

    return text


def time_text(row: Row) -> str:
    return duration(row_estimate(row, "seconds") or 0.0)


def text_columns(rows: Sequence[Row], texts: Mapping[str, Text]) -> list[Column]:
    """Build a column for each heading in `texts`. A `|` separates a heading's two lines."""
    columns = []
    for heading, text in texts.items():
        upper, _, lower = heading.rpartition("|")
        columns.append(Column(upper, lower, [text(row) for row in rows]))
    return columns


def row_grid(
    view: View, title: str, rows: Sequence[Row], texts: Mapping[str, Text], note: str = ""
) -> Grid | None:
    """Build a table of `rows` with a column for each entry of `texts`, leaving out empty columns.
    Return None if there are no rows."""
    if not rows:
        return None
    columns = text_columns(rows, texts)
    return Grid(title, [row_labels(view, rows), *(c for c in columns if any(c.texts))], note=note)


def rows_with(rows: Sequence[Row], field: str) -> list[Row]:
    """Return the ok rows that have a value for `field`."""
    return [row for row in rows if row["status"] == "ok" and row.get(field) is not None]


def _whole_rows(benchmark: BenchmarkView) -> list[Row]:
    """Return the rows that make up a benchmark's whole cost: a network's step, or else its forward
    pass, or the rows of a single layer."""
    line = benchmark.network if benchmark.record["is_network"] else benchmark.total
    return [row for rows in line.rows.values() for row in rows if row["phase"] in line.added_phases]


def whole_rows_with(view: View, field: str) -> list[Row]:
    """Return the ok rows of whole networks and single-layer benchmarks that have `field`."""
    return rows_with(
        [row for benchmark in view.benchmarks for row in _whole_rows(benchmark)], field
    )


def chosen_rows(view: View, field: str, everything: bool) -> list[Row]:
    """Return the rows of whole benchmarks that have `field`. Return all rows that have it if
    `everything` is set, or if `--layer` left the whole benchmarks out."""
    if not everything and (wholes := whole_rows_with(view, field)):
        return wholes
    return rows_with(view.document["rows"], field)
