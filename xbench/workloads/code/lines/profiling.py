"""Make a few calls in a worker under both profilers: Python's tracing and the framework's own."""

from collections.abc import Mapping
from functools import partial
from inspect import isroutine, unwrap
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from xbench.engine.workers.timing import Timer, gc_disabled
from xbench.plugin.source_lines import Frame, LineProfiler
from xbench.workloads.code.lines.following import (
    SourceFilter,
    TraceEvent,
    count_runs,
    following_lines,
)
from xbench.workloads.code.lines.ledger import Ledger, Location
from xbench.workloads.code.lines.messages import LineProfile
from xbench.workloads.code.lines.timeline import CallTimeline

_PROFILE_SECONDS = 0.2
_MAX_CALLS = 8
_NOTES = ("graph break", "recompile")


class _ProfiledCall(NamedTuple):
    """The start and end times of one profiled call, and the lines that it ran."""

    start: float
    end: float
    events: list[TraceEvent]


def definition_of(function: Any) -> Frame | None:
    """Return the line that defines a function, behind any wrappers. Return None for a function that
    is not written in Python."""
    while isinstance(function := unwrap(function), partial):
        function = function.func
    code = getattr(function if isroutine(function) else type(function).__call__, "__code__", None)
    return Frame(code.co_filename, code.co_firstlineno, code.co_name) if code else None


def profile_lines(
    timer: Timer,
    profiler: LineProfiler,
    traced: Mapping[Location, tuple[int, int]],
    entry: Frame | None,
) -> LineProfile:
    """Profile a few of the timer's calls, and return their time by source line.

    `traced` says how often each line ran while a compiler traced the code, and `entry` is the line
    that defines the function which is called.
    """
    source = SourceFilter(profiler)
    if entry and not source.shown((entry,)):
        entry = None
    count = max(1, min(int(_PROFILE_SECONDS / timer.warm_up()[-1].per_call), _MAX_CALLS))
    # Slow spells of the machine only ever add time, so the faster half of the calls counts.
    kept = (count + 1) // 2
    plain_seconds = fmean(sorted(timer.loop(count, 1))[:kept])
    calls: list[_ProfiledCall] = []

    def make_calls() -> None:
        # A profiler's first call also sets it up, so there is one more unless calls are slow.
        for _ in range(count + 1 if count > 1 else 1):
            if timer.prelude:
                timer.prelude()
            with following_lines(source) as events:
                start = perf_counter()
                timer.sync(timer.call())
                end = perf_counter()
            calls.append(_ProfiledCall(start, end, events))

    with gc_disabled():
        activities = list(profiler.record(make_calls))
    ledger = Ledger(kept)
    for start, end, events in sorted(calls, key=lambda call: call.end - call.start)[:kept]:
        inside = [one for one in activities if start <= one.start < end]
        for charge in CallTimeline(start, end, events, inside, source).charges():
            # Without a record of the kernels, the time outside all lines may be any work.
            if entry and inside and not (charge.owner or charge.activity):
                ledger.add_dispatch(charge, entry)
            else:
                ledger.add(charge)
    for note in activities:
        if note.kind in _NOTES and (stack := source.shown(note.origins[0].stack)):
            ledger.note(stack[-1], note)
    return ledger.profile(plain_seconds, {**traced, **count_runs(calls[-1].events)})
