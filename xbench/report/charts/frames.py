"""The two layouts of a chart: a labelled row for each item, and x against y."""

from collections.abc import Mapping, Sequence
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from xbench.report.charts.canvas import INK, MUTED, RULE, STRIPE, WIDTH, Area, Chart, Key
from xbench.report.charts.lettering import inches
from xbench.report.charts.scales import RATIO, Scale
from xbench.stats.intervals import MARGIN, Estimate

TICKS_HEIGHT = 0.25
PLANE_HEIGHT = 2.2
_WIDEST_LABEL = 1.55
# A chart with more rows repeats its ticks at the top.
_TALL_CHART_ROWS = 24


def row_axes(area: Area, labels: Sequence[str], row_height: float, right: float = 0.25) -> Axes:
    """Add axes with a striped, labelled row for each label. Row i is at y = i, from the top."""
    room = min(max(inches(area.drawable(label)) for label in labels) + 0.01, _WIDEST_LABEL)
    left = max(room + 0.12, 0.4)
    count = len(labels)
    axes = area.axes(left, 0, WIDTH - right, count * row_height)
    axes.set(ylim=(count - 0.5, -0.5), yticks=[])
    stripes = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in range(0, count, 2)]
    axes.add_collection(
        PolyCollection(stripes, fc=STRIPE, lw=0, zorder=0, transform=axes.get_yaxis_transform()),
        autolim=False,
    )
    for index, label in enumerate(labels):
        area.text(left - 0.07, (index + 0.5) * row_height, label, room, ha="right")
    return axes


def plane_axes(area: Area, x_title: str) -> Axes:
    """Add axes for a plot of y against x, with a title under the x axis."""
    left, right = 0.62, WIDTH - 0.25
    area.text((left + right) / 2, PLANE_HEIGHT - 0.1, x_title, right - left, ha="center", c=MUTED)
    return area.axes(left, 0.06, right, PLANE_HEIGHT - 0.42)


def draw_intervals(
    axes: Axes, along: Literal["x", "y"], points: Sequence[tuple[float, Estimate]], colour: str
) -> None:
    """Draw the points' intervals as one broken line, which is far smaller in SVG than many
    lines."""
    gap = float("nan")
    bounded = [(at, e.low, e.high) for at, e in points if e.low is not None and e.high is not None]
    places = [place for at, _, _ in bounded for place in (at, at, gap)]
    bounds = [bound for _, low, high in bounded for bound in (low, high, gap)]
    axes.plot(*((bounds, places) if along == "x" else (places, bounds)), color=colour, lw=1)


def dot_chart(
    kind: str,
    title: str,
    caption: str,
    labels: Sequence[str],
    series: Mapping[Key, Sequence[Estimate | None]],
    scale: Scale,
) -> list[Chart]:
    """Build a chart with a row for each label, and in it a dot and an interval for each series.

    The returned list holds that chart, or is empty if there is no dot to draw.
    """
    series = {key: values for key, values in series.items() if any(values)}
    row_height = max(0.19, 0.07 + 0.07 * len(series))
    top = 0.18 if len(labels) > _TALL_CHART_ROWS else 0.0

    def plot(area: Area) -> None:
        axes = row_axes(area.moved(0, top), labels, row_height)
        axes.tick_params(axis="x", labeltop=bool(top))
        shown = [value for values in series.values() for value in values if value]
        if scale is RATIO:
            shown.append(Estimate(1, 1 - 2 * MARGIN, 1 + 2 * MARGIN))
            axes.axvspan(1 - MARGIN, 1 + MARGIN, color=RULE, lw=0, zorder=0.6)
            axes.axvline(1, color=INK, lw=0.7, zorder=1)
        scale.apply(axes, "x", shown)
        for number, (key, values) in enumerate(series.items()):
            shift = ((number + 0.5) / len(series) - 0.5) * 0.7
            points = [(index + shift, value) for index, value in enumerate(values) if value]
            if scale.log:
                draw_intervals(axes, "x", points, key.colour)
            else:  # a stem from zero, to be read as a bar
                stems = [(y, Estimate(e.value, 0, e.value)) for y, e in points]
                draw_intervals(axes, "x", stems, key.colour)
            xs, ys = [e.value for _, e in points], [y for y, _ in points]
            axes.plot(xs, ys, clip_on=False, **key.style)

    height = top + len(labels) * row_height + TICKS_HEIGHT
    return [Chart(kind, title, caption, list(series), height, plot)] if series else []
