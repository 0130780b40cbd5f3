"""Attribute each moment of one profiled call to the source lines for which the host or a kernel was
working."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xbench.plugin.source_lines import Activity, Frame, Origin
from xbench.workloads.code.lines.following import SourceFilter, TraceEvent

# An owner is the lines that share some work. It is empty for work outside all lines.
Owner = tuple[Origin, ...]


class Charge(NamedTuple):
    """A slice of one call's time, with the source lines that are responsible for it."""

    owner: Owner
    seconds: float
    # None for time on the host.
    activity: Activity | None = None
    # How often the profilers interrupted the call for it.
    interruptions: int = 0
    # The part of `seconds` in which other kernels ran too.
    overlapped_seconds: float = 0.0


@dataclass(eq=False)
class _Level:
    """A running Python function or framework region, with the lines that its time goes to."""

    owner: Owner
    backward: bool
    # For a function: the frames that called it.
    callers: tuple[Frame, ...] = ()


class CallTimeline:
    """One profiled call, which merges Python's line events with the framework's kernels and regions
    to tell which lines its time belongs to."""

    def __init__(
        self,
        start: float,
        end: float,
        events: Sequence[TraceEvent],
        activities: Sequence[Activity],
        source: SourceFilter,
    ) -> None:
        """Build the timeline from the events and activities that began between `start` and
        `end`."""
        self._start = start
        self._end = end
        self._events = events
        self._source = source
        self._kernels = [one for one in activities if one.kind != "region"]
        # From `_times[i]` on, the host worked for `_levels[i]`.
        self._times = [start]
        self._levels = [_Level((), False)]
        self._follow_host([one for one in activities if one.kind == "region"])

    def _level_at(self, time: float) -> _Level:
        return self._levels[max(bisect_right(self._times, time) - 1, 0)]

    def _owner_of(self, activity: Activity, backward: bool) -> Owner:
        """Return the lines responsible for an activity: those that the framework names, or else the
        line that the host was running at the time."""
        origins = activity.origins
        if not origins:
            moment = activity.caused_at or (activity.start + activity.end) / 2
            origins = self._level_at(moment).owner
        shown = (
            Origin(self._source.shown(one.stack), one.backward or backward, one.weight)
            for one in origins
        )
        return tuple(origin for origin in shown if origin.stack)

    def _follow_host(self, regions: Sequence[Activity]) -> None:
        """Record which function or region the host works for over time: the innermost running
        one."""
        changes: list[tuple[float, TraceEvent | Activity]] = [(e.time, e) for e in self._events]
        changes += [(time, region) for region in regions for time in (region.start, region.end)]
        running = list(self._levels)
        functions: list[_Level] = []
        open_regions: dict[int, _Level] = {}
        generated: Activity | None = None
        for time, change in sorted(changes, key=lambda pair: pair[0]):
            inner = running[-1]
            if isinstance(change, Activity):
                if level := open_regions.pop(id(change), None):
                    running.remove(level)
                else:
                    backward = inner.backward or change.backward
                    running.append(_Level(self._owner_of(change, backward), backward))
                    open_regions[id(change)] = running[-1]
            else:
                if generated:
                    self._kernels.append(replace(generated, end=time))
                    generated = None
                if change.enters:
                    callers = inner.owner[0].stack if inner.owner else ()
                    functions.append(_Level(inner.owner, inner.backward, callers))
                    running.append(functions[-1])
                elif change.leaves:
                    running.remove(functions.pop())
                else:
                    generated = self._start_line(functions[-1], change)
            self._times.append(time)
            self._levels.append(replace(running[-1]))

    def _start_line(self, function: _Level, event: TraceEvent) -> Activity | None:
        """Move a function on to the event's line. If that is a line of generated code which runs a
        kernel, return the kernel."""
        if self._source.role(event.code.co_filename, event.code.co_name) != "generated":
            stack = self._source.shown((*function.callers, event.frame))
            function.owner = (Origin(stack, function.backward),)
        elif activity := self._source.generated(event):
            function.owner = self._owner_of(replace(activity, start=event.time), function.backward)
            if activity.kind == "kernel":
                return replace(activity, start=event.time, origins=function.owner)
        return None

    def charges(self) -> Iterator[Charge]:
        """Yield slices of time that add up to the whole call. Time goes to the host only while no
        kernel runs, and kernels that overlap share their time equally."""
        owners = [
            self._owner_of(one, self._level_at(one.caused_at or one.start).backward)
            for one in self._kernels
        ]
        seconds, overlapped = [0.0] * len(owners), [0.0] * len(owners)
        on_host: dict[Owner, float] = defaultdict(float)
        # An edge is a time at which the kernel of that index starts or ends, or -1 for the host.
        edges = [(time, -1) for time in (*self._times, self._end)]
        for index, kernel in enumerate(self._kernels):
            if kernel.end > kernel.start:
                edges += [(kernel.start, index), (min(kernel.end, self._end), index)]
        running: set[int] = set()
        before = self._start
        unclaimed = 0.0
        in_backward: bool | None = None
        for time, index in sorted(edges):
            for kernel_index in running:
                share = (time - before) / len(running)
                seconds[kernel_index] += share
                if len(running) > 1:
                    overlapped[kernel_index] += share
            if not running:
                if owner := self._level_at(before).owner:
                    on_host[owner] += time - before
                else:
                    unclaimed += time - before
            if index >= 0:
                # Between two kernels of one pass, a run-time gets the second one ready.
                if index not in running and (owner := owners[index]):
                    on_host[owner if owner[0].backward == in_backward else ()] += unclaimed
                    unclaimed = 0.0
                    in_backward = owner[0].backward
                running ^= {index}
            before = time
        on_host[()] += unclaimed
        yield from (Charge(owner, taken) for owner, taken in on_host.items())
        for index, kernel in enumerate(self._kernels):
            count = int(not kernel.resumed)
            yield Charge(owners[index], seconds[index], kernel, count, overlapped[index])
        yield from self._interruptions()

    def _interruptions(self) -> Iterator[Charge]:
        """Return charges of no time that count how often the tracer interrupted each line."""
        counts: dict[Owner, int] = defaultdict(int)
        for event, following in zip(self._events, self._events[1:], strict=False):
            counts[self._level_at(event.time).owner] += (
                following.interruptions - event.interruptions
            )
        return (Charge(owner, 0.0, None, count) for owner, count in counts.items())
