"""The one timing loop, for every framework."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count as count_from
from itertools import repeat
from time import perf_counter
from typing import Any

from xbench.runtime.usage import resident_bytes

WARM_UP_SECONDS = 0.005
SLICE_SECONDS = 0.010
# A call this long is a slice by itself, and needs no more warm-up than one before it.
LONG_SECONDS = 0.05
_LONGEST_WARM_UP_SECONDS = 0.15
# A training step's pool of memory can take this many calls to fill, however long they are.
_PATIENT_BLOCKS = 4
_SETTLED_BLOCKS = 2
_FAULTED_BYTES_PER_SECOND = 1e9
_NOTICEABLE = 0.05
_SAMPLES_PER_SLICE = 5
_CLOCK_RESOLUTION = 1e-9


def was_cold(grown_bytes: int, seconds: float) -> bool:
    """Whether faulting in memory that then stayed could have taken a noticeable part of a call."""
    return grown_bytes / _FAULTED_BYTES_PER_SECOND > _NOTICEABLE * seconds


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
    resident_bytes: Callable[[], int] = resident_bytes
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
        """Call until times can be trusted, and return the last time per call.

        An allocator may take a dozen calls to stop growing, and until then each call pays for
        fresh pages: several times the work of a ReLU. Memory that is freed and taken again on
        every call is part of the work, so only a new high counts as growth.
        """
        start, count, settled, resident = self.clock(), 1, 0, self.resident_bytes()
        with _without_collection():
            for attempt in count_from(1):
                self.estimate = self.seconds_per_call(count)
                before, resident = resident, max(resident, self.resident_bytes())
                settled = 0 if was_cold(resident - before, self.estimate * count) else settled + 1
                spent = self.clock() - start
                enough = settled >= (1 if self.estimate > LONG_SECONDS else _SETTLED_BLOCKS)
                give_up = attempt >= _PATIENT_BLOCKS and spent > _LONGEST_WARM_UP_SECONDS
                if give_up or (enough and spent >= WARM_UP_SECONDS):
                    break
                count = min(2 * count, self._block_size())
        return self.estimate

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
            if self.estimate < SLICE_SECONDS:
                self.seconds_per_call(max(1, count // 2))
            deadline = self.clock() + SLICE_SECONDS
            samples = [self.seconds_per_call(count)]
            while self.clock() + samples[-1] * count / 2 < deadline:
                samples.append(self.seconds_per_call(count))
        return samples


def waited_and_late(timer: Timer, read: Callable[[Any], Any]) -> tuple[float, float]:
    """The seconds of one call with its sync, and of the work that reading its results then
    still waited for. Reading them a second time shows what the copy alone costs."""
    start = timer.clock()
    timer.sync(results := timer.call())
    synced = timer.clock()
    read(results)
    read_once = timer.clock()
    read(results)
    return synced - start, max((read_once - synced) - (timer.clock() - read_once), 0.0)
