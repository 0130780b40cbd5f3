"""Grids with a line for each row, and a column for each of some fields."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xbench.report.grid import Column, Grid, row_labels
from xbench.report.numbers import duration
from xbench.report.view import BenchmarkView, View, row_estimate
from xbench.results.schema import Row

Text = Callable[[Row], str]


def field_text(name: str, write: Callable[[Any], str]) -> Text:
    def text(row: Mapping[str, Any]) -> str:
        return "" if row.get(name) is None else write(row[name])

    return text


def time_text(row: Row) -> str:
    return duration(row_estimate(row, "seconds") or 0.0)


def row_grid(
    view: View, title: str, rows: Sequence[Row], texts: Mapping[str, Text], note: str = ""
) -> Grid | None:
    """A heading's `|` parts its two lines."""
    if not rows:
        return None
    columns = [
        Column(*heading.rpartition("|")[::2], [text(row) for row in rows])
        for heading, text in texts.items()
    ]
    return Grid(title, [row_labels(view, rows), *(c for c in columns if any(c.texts))], note=note)


def rows_with(rows: Sequence[Row], field: str) -> list[Row]:
    return [row for row in rows if row["status"] == "ok" and row.get(field) is not None]


def _wholes(benchmark: BenchmarkView) -> list[Row]:
    """A network's step, or else its forward pass; or a lone layer's rows."""
    line = benchmark.network if benchmark.record["is_network"] else benchmark.total
    return [row for rows in line.rows.values() for row in rows if row["phase"] in line.added_phases]


def wholes_with(view: View, field: str) -> list[Row]:
    return rows_with([row for benchmark in view.benchmarks for row in _wholes(benchmark)], field)


def chosen_rows(view: View, field: str, everything: bool) -> list[Row]:
    """The wholes, unless --layer left those out."""
    return (not everything and wholes_with(view, field)) or rows_with(view.document["rows"], field)
