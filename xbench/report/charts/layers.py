"""Dot charts of times and ratios, with a row for each layer."""

from collections.abc import Iterator, Sequence

from xbench.graph.phase import Phase
from xbench.report.charts.canvas import Chart, target_keys
from xbench.report.charts.frames import dot_chart
from xbench.report.charts.scales import RATIO, SECONDS
from xbench.report.grid import DOUBT_MARK, DOUBTFUL_FLAGS
from xbench.report.view import Cell, Line, View

_MISSING_MARK = "†"
_MEANINGS = {
    _MISSING_MARK: "marks a target without a valid time.",
    DOUBT_MARK: "marks a time that a warning puts in doubt.",
}


def costliest(lines: Sequence[Line], most: int) -> list[Line]:
    """Return the `most` table lines that take the longest, in their original order."""
    costs = [max(map(line.seconds, line.rows), default=0) for line in lines]
    kept = sorted(range(len(lines)), key=lambda index: -costs[index])[:most]
    return [lines[index] for index in sorted(kept)]


def _marks(cells: Sequence[Cell | None]) -> str:
    """Return the marks for a chart row's label, which flag a missing or a doubtful time."""
    missing = not all(cell and cell.time for cell in cells)
    doubted = any(
        f in DOUBTFUL_FLAGS for cell in cells if cell for r in cell.rows for f in r["flags"]
    )
    return (_MISSING_MARK if missing else "") + (DOUBT_MARK if doubted else "")


def layer_charts(view: View, title: str, lines: Sequence[Line], most: int) -> list[Chart]:
    """Return a chart of times for each phase, and then a chart of ratios for each phase.

    Only the `most` costliest lines are drawn.
    """
    shown = costliest(lines, most)
    which = f"The {most} costliest of {len(lines)}. " if len(shown) < len(lines) else ""
    charts = [
        chart
        for phase in Phase
        for chart in _of_phase(view, title, which, [x for x in shown if phase in x.phases], phase)
    ]
    return sorted(charts, key=lambda chart: chart.kind == "ratios")


def _of_phase(
    view: View, title: str, which: str, lines: Sequence[Line], phase: str
) -> Iterator[Chart]:
    keys = target_keys(view)
    cells = {target: [line.cell(target, phase) for line in lines] for target in view.targets}
    marks = [_marks(across) for across in zip(*cells.values(), strict=True)]
    labels = [f"{line.label} {mark}".rstrip() for line, mark in zip(lines, marks, strict=True)]
    notes = "".join(f" {mark} {text}" for mark, text in _MEANINGS.items() if mark in "".join(marks))
    bounded = any(c and c.time and c.time.low for column in cells.values() for c in column)
    how = "lines are 95% intervals" if bounded else "one round gives no intervals"
    times = {keys[t]: [cell.time if cell else None for cell in cells[t]] for t in view.targets}
    caption = f"{which}Time per call, on a log axis; {how}.{notes}"
    yield from dot_chart("times", f"{title}: {phase} time", caption, labels, times, SECONDS)
    ratios = {keys[t]: [cell.ratio if cell else None for cell in cells[t]] for t in view.rivals}
    caption = f"{which}Right of 1 is slower, and the band is within 5%; {how}.{notes}"
    title = f"{title}: {phase} time ÷ {view.title(view.baseline)}"
    yield from dot_chart("ratios", title, caption, labels, ratios, RATIO)
