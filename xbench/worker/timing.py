"""The one timing loop, for every framework."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from time import perf_counter
from typing import Any

WARM_UP_SECONDS = 0.010
SLICE_SECONDS = 0.010
_SAMPLES_PER_SLICE = 5
_CLOCK_RESOLUTION = 1e-9


@contextmanager
def _without_collection() -> Iterator[None]:
    """A collection would charge one call for the garbage of thousands."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class Timer:
    call: Callable[[], Any]
    sync: Callable[[Any], None]
    clock: Callable[[], float] = perf_counter
    # Runs before each call, outside the clock.
    prelude: Callable[[], Any] | None = None
    # The latest time per call, and how many calls were made.
    estimate: float = 0.0
    calls: int = 0

    def seconds_per_call(self, count: int) -> float:
        self.calls += count
        if self.prelude is None:
            return self._block(count)
        total = 0.0
        for _ in range(count):
            self.prelude()
            total += self._block(1)
        return total / count

    def _block(self, count: int) -> float:
        call, sync, clock = self.call, self.sync, self.clock
        start = clock()
        for _ in repeat(None, count):
            sync(call())
        return max((clock() - start) / count, _CLOCK_RESOLUTION)

    def warm_up(self) -> float:
        """Call until the warm-up time is spent. Return the last time per call."""
        deadline, count = self.clock() + WARM_UP_SECONDS, 1
        with _without_collection():
            while True:
                self.estimate = self.seconds_per_call(count)
                if self.clock() >= deadline:
                    return self.estimate
                count = min(2 * count, self._block_size())

    def _block_size(self) -> int:
        """Short calls are timed in blocks, so that reading the clock costs them nothing."""
        if self.prelude:
            return 1
        return max(1, int(SLICE_SECONDS / _SAMPLES_PER_SLICE / self.estimate))

    def slice(self) -> list[float]:
        """One turn's samples, in seconds per call."""
        count = self._block_size()
        with _without_collection():
            # The other targets have had the caches, and this one's threads were asleep.
            if self.estimate < SLICE_SECONDS / 2:
                self.seconds_per_call(max(1, count // 2))
            deadline = self.clock() + SLICE_SECONDS
            samples = [self.seconds_per_call(count)]
            while self.clock() + samples[-1] * count / 2 < deadline:
                samples.append(self.seconds_per_call(count))
        return samples
