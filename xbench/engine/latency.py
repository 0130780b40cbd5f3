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
# Untimed calls open each stretch, as the process was suspended. A longer call hides that.
_WAKE_SECONDS, _LONGEST_WOKEN = 0.001, 0.1


def time_single_calls(
    executor: Executor,
    measurements: Sequence[Measurement],
    calls: int,
    on_progress: Callable[[str], None],
) -> None:
    for worker in range(1, _WORKERS + 1):
        goal = ceil(calls * worker / _WORKERS)
        pending = [m for m in measurements if _lacking(m.sides(executor.targets), goal)]
        if not pending:
            continue
        with executor.fresh_workers(0.0):
            for m in pending:
                on_progress(f"single calls of {m.name}")
                with executor.built(sides := m.sides(executor.targets), check=not m.checked):
                    _alternate(executor, sides, goal)
                m.checked = True


def _lacking(sides: Sequence[Side], goal: int) -> list[Side]:
    return [side for side in live(sides) if side.record.latencies.total() < goal]


def _alternate(executor: Executor, sides: Sequence[Side], goal: int) -> None:
    for side in live(sides):
        with side.failing_alone():
            executor.time(side, WarmUp())
    while waiting := _lacking(sides, goal):
        for side in waiting:
            with side.failing_alone():
                _stretch(executor, side, goal)


def _stretch(executor: Executor, side: Side, goal: int) -> None:
    record = side.record
    each = (record.seconds or _STRETCH_SECONDS) / side.case.shapes
    calls = min(ceil(_STRETCH_SECONDS / each), goal - record.latencies.total())
    untimed = ceil(_WAKE_SECONDS / each) if each < _LONGEST_WOKEN else 0
    # Whole passes, or the same shapes might always be the untimed ones.
    untimed = ceil(untimed / side.case.shapes) * side.case.shapes
    reply = executor.time(side, SingleCalls(calls=calls, untimed=untimed))
    if reply.recompiled:
        raise Failure("error", RECOMPILED)
    record.latencies += histogram(block.seconds for block in reply.blocks)
