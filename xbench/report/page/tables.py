"""Turns the report's tables into HTML tables that a reader can sort, filter and fold."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from typing import NamedTuple

from xbench.report.explanations import Passage, explanations
from xbench.report.grid import Column, Grid, section_grid
from xbench.report.sections import Style, sections
from xbench.report.view import Line, View
from xbench.results.schema import FAILED

_EVERY_LEVEL = 10**6
_MOST_OPEN_LINES = 60
# A table with more rows keeps the others compressed, and shows this many until more are asked for.
MOST_SHOWN_ROWS = 200
_PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "m": 1e-3, "µ": 1e-6, "n": 1e-9}
_NUMBER = re.compile(
    r"(?:[?~]|.* after )?(\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)"
    r"(%| [TGMkmµn](?=[sB]?(?: |$)))?(?=[ sB]|$)"
)
_TONES: dict[str, str] = {
    "slower": "slower",
    "faster": "faster",
    **dict.fromkeys(("same", "unclear", "unsupported", "unfinished"), "muted"),
    **dict.fromkeys(map(str, FAILED), "failed"),
}


class TableEntry(NamedTuple):
    """One cell of an HTML table."""

    text: str
    # The number that the cell is sorted by; empty for text.
    value: str
    classes: str


@dataclass(frozen=True)
class TableRow:
    """One row of an HTML table, which may be a group of further rows."""

    label: str
    entries: Sequence[TableEntry]
    depth: int = 0
    strong: bool = False
    # Whether the group starts folded. None for a row that is no group.
    folded: bool | None = None
    # The filter searches the layer's whole path and its op.
    name: str = ""
    op: str = ""
    # The name of an earlier, equal layer, with which this one was timed.
    repeats: str = ""
    # Lines of text that show when the reader opens the row.
    more: Sequence[str] = ()
    passages: Sequence[Passage] = ()


@dataclass(frozen=True)
class Table:
    """An HTML table: its headings, its sortable rows and the sums below them."""

    grid: Grid
    body: Sequence[TableRow]
    # Sums, which stay below whatever the order.
    foot: Sequence[TableRow] = ()

    @property
    def is_nested(self) -> bool:
        return any(row.folded is not None for row in self.body)

    @property
    def first_rows(self) -> list[TableRow]:
        """The rows that show before any group is unfolded, also in a browser without scripts."""
        found, hidden_below = [], inf
        for row in self.body:
            if row.depth <= hidden_below:
                found.append(row)
                hidden_below = row.depth if row.folded else inf
        return found[:MOST_SHOWN_ROWS]

    @property
    def is_long(self) -> bool:
        return len(self.body) > MOST_SHOWN_ROWS

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each heading that spans several columns, with the number of those columns."""
        names = [column.group for column in self.grid.columns]
        return [(name, len(list(same))) for name, same in groupby(names)] if any(names) else []


def _value(text: str) -> float | None:
    """Return the number that a cell's text starts with, in its base unit, such as seconds."""
    number = _NUMBER.match(text)
    if not number:
        return None
    scale = 0.01 if number[2] == "%" else _PREFIXES.get((number[2] or "").strip(), 1)
    return float(number[1].replace(",", "")) * scale


def _entry(column: Column, index: int) -> TableEntry:
    text = column.texts[index]
    value = column.values[index] if column.values else _value(text)
    classes = ["" if column.right else "left", _TONES.get(text.rpartition(" ")[2], "")]
    return TableEntry(
        text, "" if value is None else f"{value:.4g}", " ".join(filter(None, classes))
    )


def _with_one_heading_line(grid: Grid) -> Grid:
    """Join each column's two heading lines into one, unless a heading spans several columns."""
    groups = [column.group for column in grid.columns if column.group]
    if len(set(groups)) < len(groups):
        return grid
    columns = [replace(c, group="", title=f"{c.group} {c.title}".strip()) for c in grid.columns]
    return replace(grid, columns=columns)


def table_of(grid: Grid) -> Table:
    grid = _with_one_heading_line(grid)
    labels, *columns = grid.columns
    strong = set(grid.strong)
    rows = [
        TableRow(
            label,
            [_entry(column, index) for column in columns],
            grid.depths[index] if grid.depths else 0,
            index in strong,
            repeats=grid.repeats.get(index, ""),
        )
        for index, label in enumerate(labels.texts)
    ]
    return Table(grid, rows)


def _open_depth(lines: Sequence[Line]) -> int:
    """Return how many levels of groups can start unfolded without making the table too long."""
    counts, depth = Counter(line.depth for line in lines), 1
    while depth in counts and sum(counts[d] for d in range(depth + 1)) <= _MOST_OPEN_LINES:
        depth += 1
    return depth


def _op(line: Line) -> str:
    ops = (row["op"] for rows in line.rows.values() for row in rows)
    return next(ops, None) or "" if line.kind == "layer" else ""


def layer_tables(view: View, style: Style) -> Iterator[Table]:
    """Yield tables that hold every layer. `style.depth` only decides which groups start folded."""
    explained = {id(row): passage for row, passage in explanations(view)}

    def passages(line: Line) -> list[Passage]:
        rows = [row for own in line.rows.values() for row in own if id(row) in explained]
        # A table of source lines has no room within a table, and the page has it above.
        found = [replace(explained[id(row)], grids=()) for row in rows]
        return found if line.kind in ("layer", "whole") else []

    for section in sections(view, replace(style, depth=_EVERY_LEVEL)):
        table = table_of(section_grid(view, section, list(view.targets), section.phases, True))
        lines, depth = section.lines, style.depth or _open_depth(section.lines)
        rows = [
            replace(
                row,
                folded=line.depth + 1 >= depth if line.kind == "group" else None,
                name=line.name or line.label,
                op=_op(line),
                passages=passages(line),
            )
            for row, line in zip(table.body, lines, strict=True)
        ]
        parts = sum(line.kind not in ("sum", "whole") for line in lines) or len(lines)
        yield replace(table, body=rows[:parts], foot=rows[parts:])
