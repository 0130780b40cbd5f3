"""Chart axes whose tick labels carry units and never overlap."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, log10
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from xbench.report.charts.lettering import inches
from xbench.stats.intervals import Estimate

Direction = Literal["x", "y"]
# An interval from two rounds can span twenty decades; it then runs off the chart.
_WIDEST_INTERVAL = 10.0
# The least distance between y ticks, and the least space between x labels, in inches.
_LINE_HEIGHT = 0.24
_SPACE = 0.12

_SECONDS = EngFormatter("s", useMathText=False, usetex=False)


def _seconds(value: float) -> str:
    """Format a tick in seconds, with an SI prefix only below 1 s, as nobody reads kiloseconds."""
    if not value:
        return "0"
    if abs(value) >= 1:
        return f"{value:g} s".replace("-", "−")
    return _SECONDS(value)


def _prefixed(unit: str) -> Callable[[float], str]:
    formatter = EngFormatter(unit, useMathText=False, usetex=False)
    return lambda value: formatter(value) if value else "0"


@dataclass(frozen=True)
class Scale:
    """A kind of chart axis: logarithmic or linear, with a function that labels its ticks."""

    text: Callable[[float], str]
    log: bool = True

    def apply(
        self, axes: Axes, direction: Direction, values: Iterable[Estimate]
    ) -> tuple[float, float]:
        """Fit the axis to the values, and return its limits."""
        low, high = self._limits(list(values))
        box = axes.bbox
        length = (box.width if direction == "x" else box.height) / axes.figure.dpi
        place = log10 if self.log else float
        per_unit = length / (place(high) - place(low))

        def roomy(ticks: Sequence[float]) -> bool:
            room = max(inches(self.text(tick)) for tick in ticks) + _SPACE
            gap = min(place(b) - place(a) for a, b in pairwise(ticks)) * per_unit
            return gap >= (room if direction == "x" else _LINE_HEIGHT)

        inside = ([t for t in ticks if low <= t <= high] for ticks in self._choices(low, high))
        usable = [ticks for ticks in inside if len(ticks) > 1]
        ticks = next(filter(roomy, usable), usable[-1][:1])
        _set(axes, direction, self.log, (low, high), ticks, self.text)
        return low, high

    def _limits(self, values: Sequence[Estimate]) -> tuple[float, float]:
        if not self.log:
            low, high = (pick([0, *(v.value for v in values)]) for pick in (min, max))
            margin = (high - low) * 0.04 or 1.0
            return (low - margin if low < 0 else low), high + margin
        low = min(max(v.low or v.value, v.value / _WIDEST_INTERVAL) for v in values)
        high = max(min(v.high or v.value, v.value * _WIDEST_INTERVAL) for v in values)
        margin = max((high / low) ** 0.05, 1.05)
        return low / margin, high * margin

    def _choices(self, low: float, high: float) -> Iterable[Sequence[float]]:
        """Yield candidate sets of ticks for an axis from `low` to `high`, the best first."""
        if self.log and high / low > 6:
            decades = ceil(log10(high / low))
            for leads in ((1, 2, 5), (1, 3)):
                yield list(LogLocator(subs=leads, numticks=decades + 3).tick_values(low, high))
            for count in range(decades + 2, 1, -1):
                yield list(LogLocator(numticks=count).tick_values(low, high))
        for bins in (6, 5, 4, 3, 2):
            ticks = MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(low, high)
            yield [float(f"{tick:.10g}") for tick in ticks]


SECONDS = Scale(_seconds)
ERROR = Scale(lambda value: f"{100 * value:g}%" if value >= 1e-3 else f"{value:.0e}")
RATIO = Scale(lambda value: f"{value:g}×")
NUMBER = Scale(lambda value: f"{value:g}")
FLOPS = Scale(_prefixed(""))
BYTES = Scale(_prefixed("B"), log=False)


def set_value_ticks(axes: Axes, values: Sequence[float], text: Callable[[float], str]) -> None:
    """Set up an x axis with a tick at each of the sorted values that has room for its label."""
    log = values[0] > 0 and _is_geometric(values)
    place = log10 if log else float
    margin = (place(values[-1]) - place(values[0])) * 0.05 or 0.5
    low, high = place(values[0]) - margin, place(values[-1]) + margin
    per_unit = axes.bbox.width / axes.figure.dpi / (high - low)
    room = max(inches(text(value)) for value in values) + 2 * _SPACE
    ticks = [values[0]]
    for value in values:
        if (place(value) - place(ticks[-1])) * per_unit >= room:
            ticks.append(value)
    _set(axes, "x", log, (10**low, 10**high) if log else (low, high), ticks, text)


def _is_geometric(values: Sequence[float]) -> bool:
    """Return whether the sorted values grow fast enough to need a logarithmic axis."""
    steps = [b - a for a, b in pairwise(values)]
    return bool(steps) and values[-1] >= 8 * values[0] and steps[-1] > 2 * steps[0]


def _set(
    axes: Axes,
    direction: Direction,
    log: bool,
    limits: tuple[float, float],
    ticks: Sequence[float],
    text: Callable[[float], str],
) -> None:
    axes.set(**{f"{direction}scale": "log" if log else "linear"})
    axis = axes.xaxis if direction == "x" else axes.yaxis
    axis.set_minor_locator(NullLocator())
    axis.set_ticks(ticks, [text(tick) for tick in ticks])
    axes.set(**{f"{direction}lim": limits})
    axis.grid(True)
