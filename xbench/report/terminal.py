"""Lay out tables and paragraphs for the terminal. No text is interpreted as rich markup."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xbench.report.grid import REPEAT_MARK, Column, Grid
from xbench.report.numbers import printable

# The column of labels may be narrowed to this width. A longer label then gets its own line.
_NARROWEST_LABEL = 14
_ANY_WIDTH = 10**6
_COLOURS = {
    "slower": "red",
    "faster": "green",
    "same": "dim",
    "unclear": "yellow",
    "unsupported": "dim",
    **dict.fromkeys(("mismatch", "error", "timeout", "out_of_memory"), "bold red"),
}


def _labels(grid: Grid) -> list[str]:
    return [
        "  " * (grid.depths[index] if grid.depths else 0)
        + printable(text)
        + (f" {REPEAT_MARK}" if index in grid.repeats else "")
        for index, text in enumerate(grid.columns[0].texts)
    ]


def _spans(grid: Grid) -> Iterator[tuple[str, list[int]]]:
    """Yield each upper heading of a table, with the indices of the columns that it spans."""
    for group, indices in groupby(range(len(grid.columns)), lambda i: grid.columns[i].group):
        yield printable(group), list(indices)


def _widths(grid: Grid, width: int, gap: int) -> list[int]:
    """Compute each column's width. rich cannot, since it has no headings that span columns."""
    widths = [max(map(cell_len, map(printable, [c.title, *c.texts]))) for c in grid.columns]
    widths[0] = max(map(cell_len, [printable(grid.columns[0].title), *_labels(grid)]))
    for group, indices in _spans(grid):
        spanned = sum(widths[i] + gap for i in indices) - gap
        widths[indices[0]] += max(cell_len(group) - spanned, 0)
    excess = sum(widths) + gap * (len(widths) - 1) - width
    widths[0] = min(widths[0], max(widths[0] - excess, _NARROWEST_LABEL))
    return [max(one, 1) for one in widths]


def fits(grid: Grid, width: int, squeezed: bool = True, gap: int = 1) -> bool:
    """Return whether a table fits in `width`. With `squeezed`, its labels may be narrowed."""
    widths = _widths(grid, width if squeezed else _ANY_WIDTH, gap)
    return sum(widths) + gap * (len(widths) - 1) <= width


def split_to_width(grid: Grid, width: int) -> Iterator[Grid]:
    """Split a grid that is too wide into several, each with the labels and some of the columns."""
    label, *columns = grid.columns
    parts: list[list[Column]] = [[]]
    for column in columns:
        wider = replace(grid, columns=[label, *parts[-1], column])
        if parts[-1] and not fits(wider, width, squeezed=False) and not fits(grid, width):
            parts.append([])
        parts[-1].append(column)
    for part in parts:
        title = grid.title if part is parts[0] else ""
        note = grid.note if part is parts[-1] else ""
        yield replace(grid, title=title, columns=[label, *part], note=note)


def _table(columns: Sequence[tuple[Text, int, bool]], gap: int) -> list[Text]:
    """Draw columns side by side. Each is given as its lines, its width and whether it aligns right.

    A whole column goes in one cell, which rich draws many times faster than a cell for each line.
    """
    table = Table.grid(padding=(0, gap, 0, 0))
    for _, width, right in columns:
        table.add_column(width=width, justify="right" if right else "left", no_wrap=True)
    table.add_row(*(lines for lines, _, _ in columns))
    console = Console(width=sum(width + gap for _, width, _ in columns))
    lines = [
        Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        for segments in console.render_lines(table, pad=False)
    ]
    for line in lines:
        line.rstrip()
    return lines


def laid_out(grid: Grid, width: int) -> Iterator[Text]:
    """Yield the styled lines of a table, with its title, its headings and its note."""
    gap = 2 if fits(grid, width, squeezed=False, gap=2) else 1
    columns = grid.columns
    widths = _widths(grid, width, gap)
    labels = _labels(grid)
    styles = ["bold" if index in grid.strong else "" for index in range(len(labels))]
    groups = [
        (
            Text(group, "bold"),
            sum(widths[i] + gap for i in indices) - gap,
            columns[indices[0]].right,
        )
        for group, indices in _spans(grid)
    ]
    cells = [[Text(printable(column.title), "dim")] for column in columns]
    for index, (label, style) in enumerate(zip(labels, styles, strict=True)):
        cells[0].append(Text(label if cell_len(label) <= widths[0] else "", style))
        for own, column in zip(cells[1:], columns[1:], strict=True):
            text = printable(column.texts[index])
            own.append(Text(text, _COLOURS.get(text.rpartition(" ")[2], style)))
    # A dummy last line keeps rich from dropping the empty lines before it.
    joined = [Text("\n").join([*own, Text(".")]) for own in cells]
    titles, *body, _ = _table(
        list(zip(joined, widths, [c.right for c in columns], strict=True)), gap
    )
    yield from wrapped(grid.title, width, "bold")
    yield from (line for line in (*_table(groups, gap), titles) if line.plain)
    for label, style, line in zip(labels, styles, body, strict=True):
        if cell_len(label) > widths[0]:
            yield Text(label, style)
        yield line
    yield from wrapped(grid.note, width, "dim")


def wrapped(text: str, width: int, style: str = "", indent: str = "") -> Iterator[Text]:
    """Wrap a paragraph into styled lines, with `indent` before each line but the first."""
    # A number stays on one line with its unit.
    glued = re.sub(r"(?<=\d) (?=[mµn]?s\b)", "\xa0", printable(text))
    for line in textwrap.wrap(glued, width, subsequent_indent=indent, break_on_hyphens=False):
        yield Text(line.replace("\xa0", " "), style)
