"""Build the table that splits a row's time by source line."""

import re
from pathlib import PurePath

from xbench.errors import first_names
from xbench.report.grid import Column, Grid
from xbench.report.numbers import duration
from xbench.results.schema import Row, SourceLine

_MAX_LINES = 8
_MAX_KERNELS = 2
_LONGEST_TEXT = 120
# A source line with less than this share of its row's time is not shown.
_MIN_SHARE = 0.02
# A kernel with less than this share of its source line's time is not shown.
_MIN_KERNEL_SHARE = 0.15
_HEADINGS = ("calls", "forward", "backward", "total", "share")


def short_path(file: str, folder: str) -> str:
    """Return a file's path relative to site-packages if it is installed there, or else relative to
    `folder` if it lies inside."""
    in_package = re.split(r"[\\/](?:site|dist)-packages[\\/]", file)[-1]
    if in_package == file and PurePath(file).is_relative_to(folder):
        return str(PurePath(file).relative_to(folder))
    return in_package


def _count(calls: float | None) -> str:
    return f"{calls:,.0f}" if calls else ""


def _time(seconds: float, whole: float) -> str:
    """Format a time, or return "" if it is at most a thousandth of `whole`."""
    return duration(seconds) if seconds > 1e-3 * whole else ""


def _table_lines(line: SourceLine, row_seconds: float, folder: str) -> list[tuple[int, list[str]]]:
    """Return the table lines for a source line and for its kernels below it. Each is a depth, and a
    list of the label and the cells."""
    seconds, backward = line["seconds"], line.get("backward_seconds", 0.0)
    label = (
        f"{short_path(line['file'], folder)}:{line['line']}  {line.get('text', '')[:_LONGEST_TEXT]}"
    )
    times = [_time(seconds - backward, seconds), _time(backward, seconds), duration(seconds)]
    found = [
        (0, [label.strip(), _count(line.get("calls")), *times, f"{seconds / row_seconds:.0%}"])
    ]
    for kernel in line.get("kernels", [])[:_MAX_KERNELS]:
        if kernel["seconds"] >= _MIN_KERNEL_SHARE * seconds:
            cells = [_count(kernel["calls"]), "", "", duration(kernel["seconds"]), ""]
            found.append((1, [kernel["name"], *cells]))
    if fused := line.get("fused_with"):
        others = [f"{PurePath(other['file']).name}:{other['line']}" for other in fused]
        found.append((1, [f"fused with {first_names(others)}", *[""] * len(_HEADINGS)]))
    return found


def lines_grid(row: Row, folder: str) -> Grid:
    """Build the table of a row's costliest source lines. Paths are shown relative to `folder`, in
    which the race ran."""
    lines = row.get("lines") or []
    seconds = row["seconds"] or 1.0
    shown = [line for line in lines[:_MAX_LINES] if line["seconds"] >= _MIN_SHARE * seconds]
    table = [one for line in shown for one in _table_lines(line, seconds, folder)]
    if rest := lines[len(shown) :]:
        total = sum(line["seconds"] for line in rest)
        label = f"{len(rest)} more line{'s' if len(rest) > 1 else ''}"
        table.append((0, [label, "", "", "", duration(total), f"{total / seconds:.0%}"]))
    labels, *cells = zip(*(texts for _, texts in table), strict=True)
    columns = [Column("", title, texts) for title, texts in zip(_HEADINGS, cells, strict=True)]
    return Grid(
        f"{row['target']}: {duration(seconds)} a call",
        [Column("", "line", labels, right=False), *(c for c in columns if any(c.texts))],
        [depth for depth, _ in table],
    )
