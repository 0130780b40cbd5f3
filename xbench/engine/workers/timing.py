"""The one timing loop, for every framework."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count as count_from
from itertools import repeat
from time import perf_counter
from typing import Any

from xbench.engine.workers.usage import NOTICEABLE, resident_bytes
from xbench.stats.samples import LONG_SECONDS, TimedBlock

WARM_UP_SECONDS = 0.003
# A call this long is not made again only to warm up, or to watch its memory.
DEAR_SECONDS = 0.1
# Shorter calls are timed in blocks of this length, so that reading the clock costs them nothing.
BLOCK_SECONDS = 0.0001
_LONGEST_WARM_UP_SECONDS = 0.15
# A training step's pool of memory can take this many calls to fill, however long they are.
PATIENT_BLOCKS = 4
_SETTLED_BLOCKS = 2
_FAULTED_BYTES_PER_SECOND = 2.5e9
_CLOCK_RESOLUTION = 1e-9


def _was_cold(grown_bytes: int, seconds: float) -> bool:
    """Whether faulting in memory that then stayed could have taken a noticeable part of a call."""
    return grown_bytes / _FAULTED_BYTES_PER_SECOND > NOTICEABLE * seconds


def block_calls(seconds_per_call: float, block_seconds: float = BLOCK_SECONDS) -> int:
    return max(1, int(block_seconds / seconds_per_call))


@contextmanager
def without_collection() -> Iterator[None]:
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
    calls: int = 0
    # What the prelude took before the last call of the warm-up.
    prelude_seconds: float = 0.0
    # On an accelerator a block's calls are queued, as layers are in a network. With None, only the
    # last call's results are kept and waited for.
    calls_per_sync: int | None = 1
    block_seconds: float = BLOCK_SECONDS

    def loop(self, blocks: int, calls: int) -> list[float]:
        """The seconds of each of so many blocks, of so many calls each."""
        with without_collection():
            return [self._block(calls) for _ in range(blocks)]

    def single_calls(self, calls: int, untimed: int) -> list[float]:
        """The seconds of each of so many calls, after some that are not timed."""
        return self.loop(untimed + calls, 1)[untimed:]

    def take_latencies(self) -> list[float]:
        """The seconds of each call since this was last asked, if they are timed one by one."""
        return []

    def _block(self, calls: int) -> float:
        self.calls += calls
        if self.prelude is None:
            return self._clocked(calls)
        total = 0.0
        for _ in range(calls):
            self.prelude()
            total += self._clocked(1)
        return total

    def _clocked(self, calls: int) -> float:
        call, sync, clock = self.call, self.sync, self.clock
        start = clock()
        if self.calls_per_sync == 1:
            for _ in repeat(None, calls):
                sync(call())
        else:
            sync(self.queue(calls))
        return max(clock() - start, _CLOCK_RESOLUTION)

    def queue(self, calls: int) -> Any:
        """Make the calls, and give the results that have yet to be waited for."""
        call, most = self.call, self.calls_per_sync
        if most is None:
            for _ in repeat(None, calls - 1):
                call()
            return call()
        while calls > most:
            self.sync(tuple([call() for _ in range(most)]))
            calls -= most
        return tuple([call() for _ in range(calls)])

    def warm_up(self) -> list[TimedBlock]:
        """Call until times can be trusted. Returns the blocks since memory last grew.

        An allocator may take a dozen calls to stop growing, and until then each call pays for
        fresh pages: several times the work of a ReLU. Memory that is freed and taken again on
        every call is part of the work, so only a new high counts as growth.
        """
        start, calls, resident = self.clock(), 1, self.resident_bytes()
        settled: list[TimedBlock] = []
        for attempt in count_from(1):
            begun = self.clock()
            block = TimedBlock(calls, *self.loop(1, calls))
            if self.prelude:
                self.prelude_seconds = self.clock() - begun - block.seconds
            before, resident = resident, max(resident, self.resident_bytes())
            settled = [] if _was_cold(resident - before, block.seconds) else [*settled, block]
            spent = self.clock() - start
            full = 1 if self.prelude else block_calls(block.per_call, self.block_seconds)
            enough = len(settled) >= (1 if block.per_call > LONG_SECONDS else _SETTLED_BLOCKS)
            # In a short block, the sync would pass for the cost of the calls.
            enough &= self.calls_per_sync == 1 or 2 * calls >= full
            give_up = attempt >= PATIENT_BLOCKS and spent > _LONGEST_WARM_UP_SECONDS
            if give_up or (enough and spent >= WARM_UP_SECONDS):
                break
            calls = min(2 * calls, full)
        return (settled if self.calls_per_sync == 1 else settled[-_SETTLED_BLOCKS:]) or [block]


def wait_and_read(timer: Timer, read: Callable[[Any], Any]) -> tuple[float, float, float]:
    """The seconds of one call with its sync, of reading its results, and of reading them again."""
    start = timer.clock()
    timer.sync(results := timer.call())
    synced = timer.clock()
    read(results)
    read_once = timer.clock()
    read(results)
    return synced - start, read_once - synced, timer.clock() - read_once
