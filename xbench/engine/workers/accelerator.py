"""What a worker measures only on an accelerator: by its own timer, and by its sensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median

from xbench.engine.workers.timing import Timer, block_calls
from xbench.plugin.adapter import Adapter, DeviceState

# A block is so many times as long as a sync, which is then 2% of it.
_SYNCS_PER_BLOCK = 50
_SHORTEST_BLOCK_SECONDS, _LONGEST_BLOCK_SECONDS = 0.001, 0.025
_TRIES = 3
# NVML's count of energy moves only every 20 to 100 ms.
_ENERGY_SECONDS, _MOST_ENERGY_SECONDS = 0.3, 1.0


def block_seconds(empty: Timer) -> float:
    """Given the timer of a call that computes nothing."""
    wanted = _SYNCS_PER_BLOCK * min(empty.loop(_TRIES, 1))
    return min(max(wanted, _SHORTEST_BLOCK_SECONDS), _LONGEST_BLOCK_SECONDS)


def across(before: DeviceState | None, after: DeviceState | None) -> DeviceState | None:
    return after and before and replace(after, throttled=before.throttled or after.throttled)


def device_seconds(adapter: Adapter, timer: Timer, seconds: float) -> float | None:
    """Of one call, which takes about `seconds` by the host's clock."""
    calls = block_calls(seconds, timer.block_seconds)
    calls = min(calls, timer.calls_per_sync or calls)
    lead, found = min(2 * calls * seconds, 2 * _LONGEST_BLOCK_SECONDS), []
    for _ in range(_TRIES):
        if timer.prelude:
            timer.prelude()
        if (total := adapter.device_seconds(partial(timer.queue, calls), lead)) is None:
            return None
        found.append(total / calls)
    return median(found)


def joules(read: Callable[[], DeviceState | None], timer: Timer, seconds: float) -> float | None:
    """Of one call: counted from one step of the device's counter to a later one."""

    def count() -> float | None:
        return state.joules if (state := read()) else None

    if timer.prelude or (last := count()) is None:  # the prelude's energy would be in it
        return None
    start, steps = timer.clock(), list[tuple[int, float]]()
    while (spent := timer.clock() - start) < _ENERGY_SECONDS or len(steps) < _TRIES:
        if spent > _MOST_ENERGY_SECONDS + _TRIES * seconds:
            return None
        timer.loop(1, block_calls(seconds, _LONGEST_BLOCK_SECONDS))
        if (now := count() or 0.0) != last:
            steps.append((timer.calls, last := now))
    (first_calls, first), (calls, energy) = steps[0], steps[-1]
    return (energy - first) / (calls - first_calls)
