"""Charts of sweeps: curves over a swept number, or dot charts if no swept key is a number."""

from collections.abc import Iterator
from dataclasses import replace
from math import nan

from xbench.report.answer import headline
from xbench.report.charts.canvas import RULE, Area, Chart, target_keys
from xbench.report.charts.frames import PLANE_HEIGHT, draw_intervals, plane_axes
from xbench.report.charts.layers import layer_charts
from xbench.report.charts.scales import SECONDS, set_value_ticks
from xbench.report.findings.sweeps import Curve, crossover_text, curves, families
from xbench.report.view import View

_MAX_POINT_ROWS = 40
_MAX_CROSSOVERS_NAMED = 4
_MAX_MARKERS = 40


def sweep_charts(view: View) -> Iterator[Chart]:
    for family, points in families(view).items():
        found = list(curves(family, points))
        for curve in found:
            yield from _curve_chart(view, curve)
        if found:
            continue
        labels = {point.name: point.name.removeprefix(family)[1:-1] for point in points}
        wholes = [(p, line) for p in points if (line := headline(p)[1]) is not p.feed]
        feeds = [(point, point.feed) for point in points if point.feed.phases]
        summed = any(line.kind == "sum" and p.record["is_network"] for p, line in wholes)
        name = f"{family}, sum of the timed layers" if summed else family
        for title, members in ((name, wholes), (f"{family}, feed", feeds)):
            lines = [replace(line, label=labels[point.name]) for point, line in members]
            for chart in layer_charts(view, title, lines, _MAX_POINT_ROWS):
                yield replace(chart, kind="sweeps")


def _curve_chart(view: View, curve: Curve) -> Iterator[Chart]:
    keys = {target: replace(key, line="-") for target, key in target_keys(view).items()}
    xs = [x for x, _ in curve.points]
    times = {
        target: [
            cell.time if (cell := line.cell(target, curve.phase)) else None
            for _, line in curve.points
        ]
        for target in view.targets
    }
    valid = [time for series in times.values() for time in series if time]
    crossovers = [found for rival in view.rivals for found in curve.crossovers(rival)]

    def plot(area: Area) -> None:
        axes = plane_axes(area, curve.key)
        set_value_ticks(axes, xs, lambda value: f"{value:.10g}")
        SECONDS.apply(axes, "y", valid)
        for crossover in crossovers:
            axes.axvspan(crossover.before, crossover.after, color=RULE, alpha=0.6, lw=0, zorder=0)
        for target, series in times.items():
            key = keys[target]
            points = [(x, time) for x, time in zip(xs, series, strict=True) if time]
            draw_intervals(axes, "y", points, key.colour)
            size = 4.5 if len(xs) <= _MAX_MARKERS else 2
            axes.plot(xs, [time.value if time else nan for time in series], ms=size, **key.style)

    if not any(time.low for time in valid):
        finding = "One round gives no intervals, so no crossover can be told."
    elif crossovers:
        named = [crossover_text(view, curve, c) for c in crossovers[:_MAX_CROSSOVERS_NAMED]]
        more = len(crossovers) - len(named)
        if more:
            named.append(f"and {more} more")
        finding = f"Crossover, shaded: {'; '.join(named)}."
    elif view.rivals:
        finding = f"No clear crossover with {view.title(view.baseline)}."
    else:
        finding = ""
    caption = f"Time per call, on a log axis. {finding}"
    if len(valid) < len(xs) * len(times):
        caption += " A missing point has no valid time."
    if valid:
        yield Chart("sweeps", curve.title, caption, list(keys.values()), PLANE_HEIGHT, plot)
