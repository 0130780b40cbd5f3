"""Turn what `xbench explain` added to a result into passages of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xbench.report.grid import Grid
from xbench.report.numbers import duration
from xbench.report.source_lines import lines_grid
from xbench.report.view import View
from xbench.results.schema import Kernel, Row, row_name

PASTE_PROMPT = "To get this in your own program, paste:"
_MAX_KERNELS = 4
# A kernel with less than this share of its row's kernel time is not named.
_MIN_SHARE = 0.02


@dataclass(frozen=True)
class Passage:
    """A titled list of points in a report, which may end with a command, code or tables."""

    title: str
    points: list[str]
    command: str = ""
    # Lines of Python to copy.
    program: Sequence[str] = ()
    grids: Sequence[Grid] = ()


def explanations(view: View) -> Iterator[tuple[Row, Passage]]:
    """Yield each row that has findings, with a passage of its findings, kernels and source
    lines."""
    rows = view.document["rows"]
    several = len(view.benchmarks) > 1
    profiled: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        if row.get("kernels") or row.get("lines"):
            profiled.setdefault((row["benchmark"], row["layer"], row["phase"]), []).append(row)
    folder = view.document["options"].get("race", {}).get("folder", "")
    for row in rows:
        if not row.get("findings"):
            continue
        beside = profiled.get((row["benchmark"], row["layer"], row["phase"]), ())
        sides = [other for other in beside if other is row or not other.get("findings")]
        points = [f"Cause: {f['text']}" if f["cause"] else f["text"] for f in row["findings"] or ()]
        points += [
            f"Kernels in {side['target']}: {_listed(side['kernels'] or [])}."
            for side in sides
            if side.get("kernels") and not _lines_show_kernels(side)
        ]
        sides.sort(key=lambda side: -(side["seconds"] or 0))
        grids = [lines_grid(side, folder) for side in sides if side.get("lines")]
        yield row, Passage(f"{row_name(row, several)} in {row['target']}", points, grids=grids)


def _lines_show_kernels(row: Row) -> bool:
    return any(line.get("kernels") for line in row.get("lines") or ())


def distinct_explanations(view: View) -> list[Passage]:
    """Return the passages that explain rows, costliest row first. Equal layers share one
    passage."""
    found: dict[tuple[str, str], Passage] = {}
    for row, passage in sorted(explanations(view), key=lambda pair: -(pair[0]["seconds"] or 0)):
        if (row["key"], row["target"]) not in found:
            # Several contenders may be held against one baseline, whose lines are shown once.
            shown = [grid for other in found.values() for grid in other.grids]
            grids = [grid for grid in passage.grids if grid not in shown]
            found[row["key"], row["target"]] = replace(passage, grids=grids)
    return list(found.values())


def _listed(kernels: list[Kernel]) -> str:
    """List the costliest kernels with their times, and sum up the rest."""
    least = _MIN_SHARE * sum(kernel["seconds"] for kernel in kernels)
    named = [kernel for kernel in kernels[:_MAX_KERNELS] if kernel["seconds"] >= least]
    texts = []
    for kernel in named:
        count = f" ×{kernel['calls']:g}" if kernel["calls"] != 1 else ""
        texts.append(f"{kernel['name']}{count} {duration(kernel['seconds'])}")
    if rest := kernels[len(named) :]:
        texts.append(f"{len(rest)} more {duration(sum(kernel['seconds'] for kernel in rest))}")
    return "; ".join(texts)
