"""Measurements that a worker takes only on an accelerator, from the device's timer and sensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median

from xbench.engine.workers.timing import Timer, block_calls
from xbench.plugin.adapter import Adapter, DeviceState

# A block lasts this many times as long as a sync, so that the sync is 2% of its time.
_SYNCS_PER_BLOCK = 50
_SHORTEST_BLOCK_SECONDS = 0.001
_LONGEST_BLOCK_SECONDS = 0.025
_TRIES = 3
# NVML's count of energy moves only every 20 to 100 ms.
_ENERGY_SECONDS = 0.3
_MOST_ENERGY_SECONDS = 1.0


def block_seconds(empty: Timer) -> float:
    """Return how long a block of queued calls should last, given the timer of an empty call."""
    wanted = _SYNCS_PER_BLOCK * min(empty.loop(_TRIES, 1))
    return min(max(wanted, _SHORTEST_BLOCK_SECONDS), _LONGEST_BLOCK_SECONDS)


def combined_state(before: DeviceState | None, after: DeviceState | None) -> DeviceState | None:
    """Return the device's state after some calls, marked as throttled if it was so before or
    after."""
    if before is None or after is None:
        return None
    return replace(after, throttled=before.throttled or after.throttled)


def device_seconds(adapter: Adapter, timer: Timer, seconds: float) -> float | None:
    """Return the time of one call by the device's own timer, or None if it has none. The call takes
    about `seconds` by the host's clock."""
    calls = block_calls(seconds, timer.block_seconds)
    calls = min(calls, timer.calls_per_sync or calls)
    lead = min(2 * calls * seconds, 2 * _LONGEST_BLOCK_SECONDS)
    found = []
    for _ in range(_TRIES):
        if timer.prelude:
            timer.prelude()
        if (total := adapter.device_seconds(partial(timer.queue, calls), lead)) is None:
            return None
        found.append(total / calls)
    return median(found)


def joules(read: Callable[[], DeviceState | None], timer: Timer, seconds: float) -> float | None:
    """Return the energy of one call, or None if it cannot be read. The device's counter moves in
    steps, so the calls are counted from one step to a later one."""

    def count() -> float | None:
        return state.joules if (state := read()) else None

    if timer.prelude or (last := count()) is None:  # the prelude's energy would be in it
        return None
    start = timer.clock()
    steps = list[tuple[int, float]]()
    while (spent := timer.clock() - start) < _ENERGY_SECONDS or len(steps) < _TRIES:
        if spent > _MOST_ENERGY_SECONDS + _TRIES * seconds:
            return None
        timer.loop(1, block_calls(seconds, _LONGEST_BLOCK_SECONDS))
        if (now := count() or 0.0) != last:
            last = now
            steps.append((timer.calls, now))
    (first_calls, first), (calls, energy) = steps[0], steps[-1]
    return (energy - first) / (calls - first_calls)
