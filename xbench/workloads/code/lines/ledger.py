"""Add up the time of a few profiled calls, line by line."""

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
_MAX_OVERHEAD_SECONDS = 3e-6
_MIN_SHARE_KEPT = 0.1
DISPATCH = "(dispatch)"


def _sums() -> dict[Any, float]:
    return defaultdict(float)


class Ledger:
    """Running totals of the time that each source line and kernel takes, averaged per call."""

    def __init__(self, calls: int) -> None:
        """Start with empty totals. `calls` is the number of calls whose time will be added."""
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
        """Split one slice of a call's time among the lines that own it, by their weights."""
        seconds = charge.seconds / self._calls
        interruptions = charge.interruptions / self._calls
        if charge.activity and charge.activity.kind != "compile":
            self._kernels[charge.activity.name].seconds += seconds
            self._kernels[charge.activity.name].calls += interruptions
        if not charge.owner:
            self._outside += seconds
            self._interruptions[None] += interruptions
        total = sum(origin.weight for origin in charge.owner)
        frames = {origin.stack[-1][:2]: origin.stack[-1] for origin in charge.owner}
        for origin in charge.owner:
            share = origin.weight / total
            location = origin.stack[-1][:2]
            self._add_to(origin, share * seconds, charge.activity)
            self._lines[location].overlapped_seconds += (
                share * charge.overlapped_seconds / self._calls
            )
            self._interruptions[location] += share * interruptions
        if not charge.activity:
            return
        for location, frame in frames.items():
            self._count(self._line(frame), charge.activity)
            for place, other in frames.items():
                if place != location:
                    self._fused[location][other] += seconds

    def _add_to(self, origin: Origin, seconds: float, activity: Activity | None) -> None:
        """Add time to the innermost line of a stack, and to that line's tallies for the
        activity."""
        # The outer frames get entries too, although the time goes only to the innermost.
        *_, line = map(self._line, origin.stack)
        if origin.backward:
            line.backward_seconds += seconds
        else:
            line.forward_seconds += seconds
        self._callers[line.frame[:2]][origin.stack[:-1]] += seconds
        for tally in _tallies(line, activity):
            tally.seconds += seconds

    def _count(self, line: LineCost, activity: Activity) -> None:
        """Count one run of an activity on a line, unless it only resumes an earlier run."""
        if activity.resumed:
            return
        for tally in _tallies(line, activity):
            tally.calls += 1 / self._calls

    def add_dispatch(self, charge: Charge, entry: Frame) -> None:
        """Charge host time outside all lines to `entry`, as the cost of calling that function."""
        seconds = charge.seconds / self._calls
        line = self._line(entry)
        line.forward_seconds += seconds
        line.kernels.setdefault(DISPATCH, Tally()).seconds += seconds
        self._interruptions[entry[:2]] += charge.interruptions / self._calls

    def note(self, frame: Frame, activity: Activity) -> None:
        """Attach a compiler's note, such as the reason for a graph break, to a line."""
        self._line(frame).reasons.setdefault(activity.kind, []).append(activity.name)

    def profile(
        self, plain_seconds: float, runs: Mapping[Location, tuple[int, int]]
    ) -> LineProfile:
        """Return the finished profile. `plain_seconds` is the time of a call without the profilers,
        and `runs` says how often each line ran and its function was called."""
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
        """Remove the profilers' own cost from each line. That cost is about the same for each
        event, and so inflates lines of small ops most."""
        excess = max(self._seconds - plain_seconds, 0.0)
        each = min(excess / (sum(self._interruptions.values()) or 1), _MAX_OVERHEAD_SECONDS)
        self._outside = max(self._outside - each * self._interruptions[None], 0.0)
        for location, line in self._lines.items():
            if line.seconds:
                overhead = each * self._interruptions[location]
                scale(line, max(1 - overhead / line.seconds, _MIN_SHARE_KEPT))


def _tallies(line: LineCost, activity: Activity | None) -> Iterable[Tally]:
    """Yield the tallies of a line that an activity counts towards: by kind, and by kernel name."""
    if activity and activity.kind != "kernel":
        yield line.kinds.setdefault(activity.kind, Tally())
    if activity and activity.kind != "compile":
        yield line.kernels.setdefault(activity.name, Tally())


def _by_time(seconds: Mapping[Key, float]) -> list[Key]:
    """Return the keys, those with the most time first."""
    return sorted(seconds, key=lambda key: -seconds[key])


def scale(line: LineCost, factor: float) -> None:
    """Multiply all of a line's times by `factor`, in place."""
    line.forward_seconds *= factor
    line.backward_seconds *= factor
    line.overlapped_seconds *= factor
    for tally in (*line.kernels.values(), *line.kinds.values()):
        tally.seconds *= factor
