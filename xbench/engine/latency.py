"""Time single calls, for percentiles. Unlike in a round, no slow call is set aside."""

from collections.abc import Callable, Sequence
from math import ceil

from xbench.engine.records import Measurement, Side, live
from xbench.engine.sampler import RECOMPILED, Executor
from xbench.engine.workers.client import Failure
from xbench.engine.workers.messages import SingleCalls, WarmUp
from xbench.stats.percentiles import histogram

# The calls are spread over this many fresh processes, which differ a little in speed.
_WORKERS = 3
# Targets alternate this often, so that a disturbance falls on all of them.
_STRETCH_SECONDS = 0.05
# Each stretch starts with untimed calls, as the worker was suspended. Long calls do not need them.
_WAKE_SECONDS = 0.001
_NO_WAKE_UP_ABOVE_SECONDS = 0.1


def time_single_calls(
    executor: Executor,
    measurements: Sequence[Measurement],
    calls: int,
    on_progress: Callable[[str], None],
) -> None:
    """Time `calls` single calls of each case on each target, spread over a few fresh workers."""
    for worker in range(1, _WORKERS + 1):
        goal = ceil(calls * worker / _WORKERS)
        pending = [m for m in measurements if _unfinished(m.sides(executor.targets), goal)]
        if not pending:
            continue
        with executor.fresh_workers(0.0):
            for m in pending:
                on_progress(f"single calls of {m.name}")
                sides = m.sides(executor.targets)
                with executor.built(sides, check=not m.checked):
                    _alternate(executor, sides, goal)
                m.checked = True


def _unfinished(sides: Sequence[Side], goal: int) -> list[Side]:
    """Return the sides that have not failed, and have timed fewer than `goal` single calls."""
    return [side for side in live(sides) if side.record.latencies.total() < goal]


def _alternate(executor: Executor, sides: Sequence[Side], goal: int) -> None:
    """Warm up each target, then alternate between them until each has timed `goal` calls."""
    for side in live(sides):
        with side.catching_failure():
            executor.time(side, WarmUp())
    while waiting := _unfinished(sides, goal):
        for side in waiting:
            with side.catching_failure():
                _time_stretch(executor, side, goal)


def _time_stretch(executor: Executor, side: Side, goal: int) -> None:
    """Time a short stretch of single calls on one target, and add them to its histogram."""
    record = side.record
    per_call = (record.seconds or _STRETCH_SECONDS) / side.case.shapes
    calls = min(ceil(_STRETCH_SECONDS / per_call), goal - record.latencies.total())
    untimed = ceil(_WAKE_SECONDS / per_call) if per_call < _NO_WAKE_UP_ABOVE_SECONDS else 0
    # Round up to whole passes over the shapes, or the same shapes might always be the untimed ones.
    untimed = ceil(untimed / side.case.shapes) * side.case.shapes
    reply = executor.time(side, SingleCalls(calls=calls, untimed=untimed))
    if reply.recompiled:
        raise Failure("error", RECOMPILED)
    record.latencies += histogram(block.seconds for block in reply.blocks)
