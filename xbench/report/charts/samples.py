"""Charts of the raw samples behind a benchmark's main time, round by round."""

from collections.abc import Iterator

from xbench.report.answer import headline
from xbench.report.charts.canvas import Area, Chart, target_keys
from xbench.report.charts.frames import PLANE_HEIGHT, plane_axes
from xbench.report.charts.scales import SECONDS, set_value_ticks
from xbench.report.view import BenchmarkView, Line, View
from xbench.results.schema import row_name
from xbench.stats.intervals import Estimate


def sample_charts(view: View, benchmark: BenchmarkView) -> Iterator[Chart]:
    line = headline(benchmark)[1]
    for phase in reversed(line.phases):
        yield from _chart(view, line, phase)


def _chart(view: View, line: Line, phase: str) -> Iterator[Chart]:
    keys = target_keys(view)
    # A sum of rows has no samples of its own.
    rows = [
        cell.rows[0]
        for target in view.targets
        if (cell := line.cell(target, phase)) and cell.time and len(cell.rows) == 1
    ]

    def plot(area: Area) -> None:
        axes = plane_axes(area, "round")
        count = max(len(row["samples"]) for row in rows)
        set_value_ticks(axes, range(1, count + 1), str)
        axes.set_xlim(0.5, count + 0.5)
        every = (Estimate(sample) for row in rows for one in row["samples"] for sample in one)
        SECONDS.apply(axes, "y", every)
        for number, row in enumerate(rows):
            key = keys[row["target"]]
            shift = ((number + 0.5) / len(rows) - 0.5) * 0.5
            dots = [(i + shift, x) for i, one in enumerate(row["samples"], 1) for x in one]
            axes.plot(*zip(*dots, strict=True), alpha=0.7, ms=3.5, **key.style)
            axes.axhline(row["seconds"] or 0, color=key.colour, lw=0.8, ls="--")

    if rows:
        title = f"{row_name(rows[0], True)}: every sample"
        caption = "Each round is a fresh process. The dashed line is the reported time."
        legend = [keys[row["target"]] for row in rows]
        yield Chart("samples", title, caption, legend, PLANE_HEIGHT, plot)
