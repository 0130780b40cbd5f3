"""A row's time by source line, as a table."""

import re
from pathlib import PurePath

from xbench.errors import first_names
from xbench.report.grid import Column, Grid
from xbench.report.numbers import duration
from xbench.results.schema import Row, SourceLine

_MOST_LINES, _MOST_KERNELS, _LONGEST_TEXT = 8, 2, 120
# A line that takes less of its row than this is not shown, nor such a kernel of its line.
_LEAST_SHARE, _LEAST_KERNEL_SHARE = 0.02, 0.15
_HEADINGS = ("calls", "forward", "backward", "total", "share")


def short_path(file: str, folder: str) -> str:
    """As seen from `folder`; or for an installed package, from where packages are."""
    in_package = re.split(r"[\\/](?:site|dist)-packages[\\/]", file)[-1]
    if in_package == file and PurePath(file).is_relative_to(folder):
        return str(PurePath(file).relative_to(folder))
    return in_package


def _count(calls: float | None) -> str:
    return f"{calls:,.0f}" if calls else ""


def _time(seconds: float, whole: float) -> str:
    return duration(seconds) if seconds > 1e-3 * whole else ""


def _table_lines(line: SourceLine, row_seconds: float, folder: str) -> list[tuple[int, list[str]]]:
    """The source line, and its kernels below it: each with its depth, its label and its cells."""
    seconds, backward = line["seconds"], line.get("backward_seconds", 0.0)
    label = (
        f"{short_path(line['file'], folder)}:{line['line']}  {line.get('text', '')[:_LONGEST_TEXT]}"
    )
    times = [_time(seconds - backward, seconds), _time(backward, seconds), duration(seconds)]
    found = [
        (0, [label.strip(), _count(line.get("calls")), *times, f"{seconds / row_seconds:.0%}"])
    ]
    for kernel in line.get("kernels", [])[:_MOST_KERNELS]:
        if kernel["seconds"] >= _LEAST_KERNEL_SHARE * seconds:
            cells = [_count(kernel["calls"]), "", "", duration(kernel["seconds"]), ""]
            found.append((1, [kernel["name"], *cells]))
    if fused := line.get("fused_with"):
        others = [f"{PurePath(other['file']).name}:{other['line']}" for other in fused]
        found.append((1, [f"fused with {first_names(others)}", *[""] * len(_HEADINGS)]))
    return found


def lines_grid(row: Row, folder: str) -> Grid:
    """`folder` is the one in which the race ran."""
    lines, seconds = row.get("lines") or [], row["seconds"] or 1.0
    shown = [line for line in lines[:_MOST_LINES] if line["seconds"] >= _LEAST_SHARE * seconds]
    table = [one for line in shown for one in _table_lines(line, seconds, folder)]
    if rest := lines[len(shown) :]:
        total = sum(line["seconds"] for line in rest)
        label = f"{len(rest)} more line{'s' if rest[1:] else ''}"
        table.append((0, [label, "", "", "", duration(total), f"{total / seconds:.0%}"]))
    labels, *cells = zip(*(texts for _, texts in table), strict=True)
    columns = [Column("", title, texts) for title, texts in zip(_HEADINGS, cells, strict=True)]
    return Grid(
        f"{row['target']}: {duration(seconds)} a call",
        [Column("", "line", labels, right=False), *(c for c in columns if any(c.texts))],
        [depth for depth, _ in table],
    )
