"""Lay a grid out in columns of terminal cells. Nothing in it is read as markup."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.text import Text

from xbench.report.grid import Grid
from xbench.report.numbers import printable

# Labels may be squeezed to this; one that is longer then gets a line of its own.
_NARROWEST_LABEL = 14
_COLOURS = {
    "slower": "red",
    "faster": "green",
    "same": "dim",
    "unclear": "yellow",
    "unsupported": "dim",
    **dict.fromkeys(("mismatch", "error", "timeout", "out_of_memory"), "bold red"),
}


def _labels(grid: Grid) -> list[str]:
    depths = grid.depths or [0] * len(grid.columns[0].texts)
    return [
        "  " * d + printable(text) for d, text in zip(depths, grid.columns[0].texts, strict=True)
    ]


def _spans(grid: Grid) -> Iterator[tuple[str, list[int]]]:
    for group, indices in groupby(range(len(grid.columns)), lambda i: grid.columns[i].group):
        yield printable(group), list(indices)


def _widths(grid: Grid, width: int, gap: int) -> list[int]:
    widths = [max(map(cell_len, map(printable, [c.title, *c.texts]))) for c in grid.columns]
    widths[0] = max(map(cell_len, [printable(grid.columns[0].title), *_labels(grid)]))
    for group, indices in _spans(grid):
        spanned = sum(widths[i] + gap for i in indices) - gap
        widths[indices[0]] += max(cell_len(group) - spanned, 0)
    excess = sum(widths) + gap * (len(widths) - 1) - width
    widths[0] = min(widths[0], max(widths[0] - excess, _NARROWEST_LABEL))
    return widths


def fits(grid: Grid, width: int, squeezed: bool = True, gap: int = 1) -> bool:
    widths = _widths(grid, width if squeezed else 10**6, gap)
    return sum(widths) + gap * (len(widths) - 1) <= width


def _joined(cells: Sequence[tuple[str, int, bool, str]], gap: int) -> Text:
    """Each cell is its text, its width, whether it is aligned right, and its style."""
    line = Text()
    for text, width, right, style in cells:
        padding = " " * (width - cell_len(text))
        line.append(padding * right).append(text, style).append(padding * (not right) + " " * gap)
    line.rstrip()
    return line


def laid_out(grid: Grid, width: int) -> Iterator[Text]:
    gap = 2 if fits(grid, width, squeezed=False, gap=2) else 1
    columns, widths = grid.columns, _widths(grid, width, gap)
    yield from wrapped(grid.title, width, "bold")
    groups = [
        (group, sum(widths[i] + gap for i in indices) - gap, columns[indices[0]].right, "bold")
        for group, indices in _spans(grid)
    ]
    titles = [(printable(c.title), w, c.right, "dim") for c, w in zip(columns, widths, strict=True)]
    yield from (line for line in (_joined(groups, gap), _joined(titles, gap)) if line.plain)
    for index, label in enumerate(_labels(grid)):
        style = "bold" if index in grid.strong else ""
        if cell_len(label) > widths[0]:
            yield Text(label, style)
            label = ""
        cells = [(label, widths[0], False, style)]
        for column, column_width in zip(columns[1:], widths[1:], strict=True):
            text = printable(column.texts[index])
            cells.append(
                (text, column_width, column.right, _COLOURS.get(text.rpartition(" ")[2], style))
            )
        yield _joined(cells, gap)
    yield from wrapped(grid.note, width, "dim")


def wrapped(text: str, width: int, style: str = "", indent: str = "") -> Iterator[Text]:
    # A number stays on one line with its unit.
    glued = re.sub(r"(?<=\d) (?=[mµn]?s\b)", "\xa0", printable(text))
    for line in textwrap.wrap(glued, width, subsequent_indent=indent, break_on_hyphens=False):
        yield Text(line.replace("\xa0", " "), style)
