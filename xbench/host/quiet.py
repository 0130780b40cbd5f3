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
_SLOWED, _QUANTILE = 1.25, 0.1
_PAUSE_SECONDS, _LONGEST_WAIT_SECONDS = 0.005, 0.5
_MOST_SHARE_OF_THE_RUN = 0.2


def loop_seconds(threads: int) -> float:
    """On the slowest of the workers' CPUs, since a call's threads wait for each other."""
    return max(on_each_cpu(threads, _best_loop))


def _best_loop() -> float:
    return min(repeat(lambda: sum(i * i for i in range(1000)), number=1, repeat=3))


def full_speed_limit(ordered_seconds: Sequence[float]) -> float:
    """The most that the loop takes at the machine's full speed, given all its times."""
    if not ordered_seconds:
        return inf
    return _SLOWED * ordered_seconds[int(_QUANTILE * len(ordered_seconds))]


class QuietWaiter:
    def __init__(
        self,
        read: Callable[[], float],
        now: Callable[[], float] = monotonic,
        pause: Callable[[float], None] = sleep,
    ) -> None:
        """`read` gives the seconds of the fixed loop."""
        self._read, self._now, self._pause = read, now, pause
        self._readings: list[float] = []
        self._created, self._waited = now(), 0.0

    def wait(self) -> float:
        """Return the loop's time once it is usual, or once waiting would cost the run too much."""
        seconds, start = self._read(), self._now()
        insort(self._readings, seconds)
        limit = full_speed_limit(self._readings)
        spare = _MOST_SHARE_OF_THE_RUN * (start - self._created) - self._waited
        while seconds > limit and self._now() - start < min(spare, _LONGEST_WAIT_SECONDS):
            self._pause(_PAUSE_SECONDS)
            seconds = self._read()
        self._waited += self._now() - start
        return seconds
