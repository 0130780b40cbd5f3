"""Wait for a moment at which the CPUs run at their full speed.

On a shared machine, a neighbour on the other hardware thread of a core can halve that core's speed
for a second at a time. The system does not report it, but a short, fixed loop shows it.
"""

from bisect import insort
from collections.abc import Callable, Sequence
from math import inf
from time import monotonic, sleep
from timeit import repeat

from xbench.host.probe import on_each_cpu

# The machine is at its full speed while the loop takes under this many times a low quantile of its
# times. Its best would not do: a processor can be faster for a moment than it ever is under load.
_SLOWED_FACTOR = 1.25
_QUANTILE = 0.1
_PAUSE_SECONDS = 0.005
_LONGEST_WAIT_SECONDS = 0.5
_MOST_SHARE_OF_THE_RUN = 0.2


def loop_seconds(threads: int) -> float:
    """Time a short, fixed loop on the workers' CPUs. Return the slowest CPU's time, since a call's
    threads wait for each other."""
    return max(on_each_cpu(threads, _best_loop))


def _best_loop() -> float:
    return min(repeat(lambda: sum(i * i for i in range(1000)), number=1, repeat=3))


def full_speed_limit(ordered_seconds: Sequence[float]) -> float:
    """Return the longest that the fixed loop takes at full speed, given all its times, sorted."""
    if not ordered_seconds:
        return inf
    return _SLOWED_FACTOR * ordered_seconds[int(_QUANTILE * len(ordered_seconds))]


class QuietWaiter:
    """Waits out a machine's slow spells, which it detects by timing a fixed loop again and
    again."""

    def __init__(
        self,
        read: Callable[[], float],
        now: Callable[[], float] = monotonic,
        pause: Callable[[float], None] = sleep,
    ) -> None:
        """Take `read`, which times the fixed loop. Tests replace the clock and the pause."""
        self._read = read
        self._now = now
        self._pause = pause
        self._readings: list[float] = []
        self._created = now()
        self._waited = 0.0

    def wait(self) -> float:
        """Wait until the fixed loop runs at full speed, or until waiting would cost the run too
        much. Return the loop's latest time."""
        seconds = self._read()
        start = self._now()
        insort(self._readings, seconds)
        limit = full_speed_limit(self._readings)
        spare = _MOST_SHARE_OF_THE_RUN * (start - self._created) - self._waited
        while seconds > limit and self._now() - start < min(spare, _LONGEST_WAIT_SECONDS):
            self._pause(_PAUSE_SECONDS)
            seconds = self._read()
        self._waited += self._now() - start
        return seconds
