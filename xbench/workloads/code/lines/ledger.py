"""Add up the charges of a few profiled calls, line by line."""

import linecache
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from xbench.plugin.source_lines import Activity, Frame, Origin
from xbench.workloads.code.lines.messages import LineCost, LineProfile, Tally
from xbench.workloads.code.lines.timeline import Charge

# A file and a line in it.
Location = tuple[str, int]
Key = TypeVar("Key")
# More time than this for each interruption is the machine's noise, and not the profilers' cost.
_MOST_OVERHEAD_SECONDS = 3e-6
_LEAST_SHARE_KEPT = 0.1
DISPATCH = "(dispatch)"


def _sums() -> dict[Any, float]:
    return defaultdict(float)


class Ledger:
    def __init__(self, calls: int) -> None:
        """The charges will be those of so many calls."""
        self._calls = calls
        self._lines: dict[Location, LineCost] = {}
        self._outside = 0.0
        self._kernels: dict[str, Tally] = defaultdict(Tally)
        self._interruptions: dict[Location | None, float] = defaultdict(float)
        self._callers: dict[Location, dict[tuple[Frame, ...], float]] = defaultdict(_sums)
        self._fused: dict[Location, dict[Frame, float]] = defaultdict(_sums)

    def _line(self, frame: Frame) -> LineCost:
        if frame[:2] not in self._lines:
            text = linecache.getline(frame.file, frame.line).strip()
            self._lines[frame[:2]] = LineCost(frame=frame, text=text)
        return self._lines[frame[:2]]

    def add(self, charge: Charge) -> None:
        seconds, interruptions = charge.seconds / self._calls, charge.interruptions / self._calls
        if charge.activity and charge.activity.kind != "compile":
            self._kernels[charge.activity.name].seconds += seconds
            self._kernels[charge.activity.name].calls += interruptions
        if not charge.owner:
            self._outside += seconds
            self._interruptions[None] += interruptions
        total = sum(origin.weight for origin in charge.owner)
        frames = {origin.stack[-1][:2]: origin.stack[-1] for origin in charge.owner}
        for origin in charge.owner:
            share, location = origin.weight / total, origin.stack[-1][:2]
            self._add_to(origin, share * seconds, charge.activity)
            self._lines[location].overlapped_seconds += (
                share * charge.overlapped_seconds / self._calls
            )
            self._interruptions[location] += share * interruptions
        for location, frame in frames.items() if charge.activity else ():
            self._count(self._line(frame), charge.activity)
            for other in (other for place, other in frames.items() if place != location):
                self._fused[location][other] += seconds

    def _add_to(self, origin: Origin, seconds: float, activity: Activity | None) -> None:
        *_, line = map(self._line, origin.stack)
        if origin.backward:
            line.backward_seconds += seconds
        else:
            line.forward_seconds += seconds
        self._callers[line.frame[:2]][origin.stack[:-1]] += seconds
        for tally in _tallies(line, activity):
            tally.seconds += seconds

    def _count(self, line: LineCost, activity: Activity | None) -> None:
        for tally in _tallies(line, activity) if activity and not activity.resumed else ():
            tally.calls += 1 / self._calls

    def add_dispatch(self, charge: Charge, entry: Frame) -> None:
        """The host's time outside all lines is the cost of calling the function at `entry`."""
        seconds, line = charge.seconds / self._calls, self._line(entry)
        line.forward_seconds += seconds
        line.kernels.setdefault(DISPATCH, Tally()).seconds += seconds
        self._interruptions[entry[:2]] += charge.interruptions / self._calls

    def note(self, frame: Frame, activity: Activity) -> None:
        self._line(frame).reasons.setdefault(activity.kind, []).append(activity.name)

    def profile(
        self, plain_seconds: float, runs: Mapping[Location, tuple[int, int]]
    ) -> LineProfile:
        """`plain_seconds` is the time of a call without the profilers."""
        self._subtract_overhead(plain_seconds)
        for location, line in self._lines.items():
            line.runs, line.function_calls = runs.get(location, (0, 0))
            line.fused_with = _by_time(self._fused[location])
            line.callers = list(next(iter(_by_time(self._callers[location])), ()))
        lines = list(self._lines.values())
        return LineProfile(
            seconds=plain_seconds,
            profiled_seconds=self._seconds,
            lines=lines,
            kernels=self._kernels,
        )

    @property
    def _seconds(self) -> float:
        return self._outside + sum(line.seconds for line in self._lines.values())

    def _subtract_overhead(self, plain_seconds: float) -> None:
        """The profilers cost about the same for each event, which inflates lines of small ops."""
        excess = max(self._seconds - plain_seconds, 0.0)
        each = min(excess / (sum(self._interruptions.values()) or 1), _MOST_OVERHEAD_SECONDS)
        self._outside = max(self._outside - each * self._interruptions[None], 0.0)
        for location, line in self._lines.items():
            if line.seconds:
                overhead = each * self._interruptions[location]
                scale(line, max(1 - overhead / line.seconds, _LEAST_SHARE_KEPT))


def _tallies(line: LineCost, activity: Activity | None) -> Iterable[Tally]:
    if activity and activity.kind != "kernel":
        yield line.kinds.setdefault(activity.kind, Tally())
    if activity and activity.kind != "compile":
        yield line.kernels.setdefault(activity.name, Tally())


def _by_time(seconds: Mapping[Key, float]) -> list[Key]:
    return sorted(seconds, key=lambda key: -seconds[key])


def scale(line: LineCost, factor: float) -> None:
    """Multiply all of a line's times."""
    line.forward_seconds *= factor
    line.backward_seconds *= factor
    line.overlapped_seconds *= factor
    for tally in (*line.kernels.values(), *line.kinds.values()):
        tally.seconds *= factor
