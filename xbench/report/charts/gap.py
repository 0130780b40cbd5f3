"""Waterfall charts that show where the time difference between two targets comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from xbench.report.charts.canvas import INK, MUTED, PAPER, WIDTH, Area, Chart, Key, target_keys
from xbench.report.charts.frames import TICKS_HEIGHT, row_axes
from xbench.report.charts.scales import SECONDS
from xbench.report.findings.gap import GapPart, TimeGap, find_gap
from xbench.report.numbers import duration
from xbench.report.view import BenchmarkView, View
from xbench.stats.intervals import Estimate

_MAX_BARS = 12
_ROW_HEIGHT = 0.21


def gap_charts(view: View, benchmark: BenchmarkView) -> Iterator[Chart]:
    """Yield two waterfall charts, by layer and by op, for each target against the baseline."""
    keys = target_keys(view)
    unfinished = "" if view.document["complete"] else " Rows not yet measured have no bar."
    for rival in view.rivals:
        gap = find_gap(benchmark, view.baseline, rival, _MAX_BARS)
        # A chart of one layer alone would only repeat that layer's row.
        if not gap or (len(gap.by_layer) == 1 and gap.unexplained is None):
            continue
        pair = f"{view.title(rival)} minus {view.title(view.baseline)}"
        sides = [
            Key(f"longer in {target}", keys[target].colour, "s")
            for target in (rival, view.baseline)
        ]
        for noun, parts in (("layer", gap.by_layer), ("op", gap.by_op)):
            chart = _waterfall(f"{benchmark.name}: {pair}, by {noun}", gap, parts, sides)
            yield replace(chart, caption=chart.caption + unfinished)


def _caption(gap: TimeGap) -> str:
    text = "The bars add up to the last. A hollow bar is not shown to differ from zero."
    if gap.unexplained is None:
        return f"{text} There is no valid time of the whole network to set against them."
    text += " “Not in the layers” is the rest: fusion, overhead, any optimizer, and noise."
    if gap.left_out:
        layers = "1 layer" if gap.left_out == 1 else f"{gap.left_out} layers"
        text += f" It includes {layers} without a valid time in both targets."
    return text


def _signed(seconds: float) -> str:
    if not seconds:
        return duration(0.0)
    sign = "+" if seconds > 0 else "−"
    return sign + duration(abs(seconds))


def _waterfall(title: str, gap: TimeGap, parts: Sequence[GapPart], sides: Sequence[Key]) -> Chart:
    rest = [] if gap.unexplained is None else [GapPart("not in the layers", gap.unexplained)]
    bars = [*parts, *rest, gap.whole]
    edges = list(accumulate((part.seconds for part in bars[:-1]), initial=0.0))
    starts = [*edges[:-1], 0.0]
    rival_key, baseline_key = sides

    def plot(area: Area) -> None:
        axes = row_axes(area, [bar.label for bar in bars], _ROW_HEIGHT, right=0.68)
        replace(SECONDS, log=False).apply(axes, "x", map(Estimate, edges))
        axes.axvline(0, color=INK, lw=0.7)
        axes.axhline(len(bars) - 1.5, color=MUTED, lw=0.7)
        for index, (bar, start) in enumerate(zip(bars, starts, strict=True)):
            is_rest = bool(rest) and bar is rest[0]
            slower = baseline_key if bar.seconds < 0 else rival_key
            colour = MUTED if is_rest else slower.colour
            fill = colour if bar.clear else PAPER
            hatch = "/////" if is_rest else None
            axes.barh(index, bar.seconds, 0.62, start, fc=fill, ec=colour, lw=0.8, hatch=hatch)
            weight = "bold" if bar is gap.whole else "normal"
            y = (index + 0.5) * _ROW_HEIGHT
            area.text(WIDTH - 0.02, y, _signed(bar.seconds), ha="right", weight=weight)

    return Chart("gap", title, _caption(gap), sides, len(bars) * _ROW_HEIGHT + TICKS_HEIGHT, plot)
