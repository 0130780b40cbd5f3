"""The timing loop that every framework shares. It runs in the worker."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count as count_from
from itertools import repeat
from time import perf_counter
from typing import Any

from xbench.engine.workers.usage import NOTICEABLE_SHARE, resident_bytes
from xbench.stats.samples import LONG_SECONDS, TimedBlock

WARM_UP_SECONDS = 0.003
# A call this long is not made again only to warm up, or to watch its memory.
SLOW_CALL_SECONDS = 0.1
# Shorter calls are timed in blocks of this length, so that reading the clock costs them nothing.
BLOCK_SECONDS = 0.0001
_LONGEST_WARM_UP_SECONDS = 0.15
# A warm-up does not give up before this many blocks, however long they are: a training step's pool
# of memory can take that many calls to fill.
WARM_UP_ATTEMPTS = 4
# A warm-up of short calls ends after this many blocks in which memory did not grow.
_SETTLED_BLOCKS = 2
# The system faults fresh memory in at about this rate.
_FAULTED_BYTES_PER_SECOND = 2.5e9
_CLOCK_RESOLUTION = 1e-9


def _was_cold(grown_bytes: int, seconds: float) -> bool:
    """Return whether faulting in `grown_bytes` of new memory could have taken a noticeable part of
    `seconds`."""
    return grown_bytes / _FAULTED_BYTES_PER_SECOND > NOTICEABLE_SHARE * seconds


def block_calls(seconds_per_call: float, block_seconds: float = BLOCK_SECONDS) -> int:
    """Return how many calls fill one block, which is the span between two readings of the clock."""
    return max(1, int(block_seconds / seconds_per_call))


@contextmanager
def gc_disabled() -> Iterator[None]:
    """Turn Python's garbage collector off, as it would charge one call for the garbage of
    thousands."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class Timer:
    """Times a call in blocks, each of which ends when `sync` has waited for the results."""

    call: Callable[[], Any]
    sync: Callable[[Any], None]
    clock: Callable[[], float] = perf_counter
    resident_bytes: Callable[[], int] = resident_bytes
    # This runs before each call, outside the clock.
    prelude: Callable[[], Any] | None = None
    # How many calls have been timed so far.
    calls: int = 0
    # The seconds that the prelude took before the last call of the warm-up.
    prelude_seconds: float = 0.0
    # On an accelerator a block's calls are queued, as layers are in a network. With None, only the
    # last call's results are kept and waited for.
    calls_per_sync: int | None = 1
    block_seconds: float = BLOCK_SECONDS

    def loop(self, blocks: int, calls: int) -> list[float]:
        """Time `blocks` blocks of `calls` calls each, and return the seconds of each block."""
        with gc_disabled():
            return [self._block(calls) for _ in range(blocks)]

    def single_calls(self, calls: int, untimed: int) -> list[float]:
        """Return the seconds of each of `calls` calls, after `untimed` calls that do not count."""
        return self.loop(untimed + calls, 1)[untimed:]

    def take_latencies(self) -> list[float]:
        """Return and forget the seconds of each recent call. Only a timer with simultaneous callers
        keeps them."""
        return []

    def _block(self, calls: int) -> float:
        """Return the seconds of `calls` calls, without the time of their preludes."""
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
        """Make the calls, syncing after every `calls_per_sync` of them. Return the last results,
        which the caller must still wait for."""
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
        """Call until times can be trusted. Return the blocks since memory last grew.

        An allocator may take a dozen calls to stop growing, and until then each call pays for
        fresh pages: several times the work of a ReLU. Memory that is freed and taken again on
        every call is part of the work, so only a new high counts as growth.
        """
        start = self.clock()
        calls = 1
        resident = self.resident_bytes()
        settled: list[TimedBlock] = []
        for attempt in count_from(1):
            begun = self.clock()
            block = TimedBlock(calls, *self.loop(1, calls))
            if self.prelude:
                self.prelude_seconds = self.clock() - begun - block.seconds
            before = resident
            resident = max(resident, self.resident_bytes())
            settled = [] if _was_cold(resident - before, block.seconds) else [*settled, block]
            spent = self.clock() - start
            full_block_calls = (
                1 if self.prelude else block_calls(block.per_call, self.block_seconds)
            )
            enough = len(settled) >= (1 if block.per_call > LONG_SECONDS else _SETTLED_BLOCKS)
            # In a short block, the sync would pass for the cost of the calls.
            enough &= self.calls_per_sync == 1 or 2 * calls >= full_block_calls
            give_up = attempt >= WARM_UP_ATTEMPTS and spent > _LONGEST_WARM_UP_SECONDS
            if give_up or (enough and spent >= WARM_UP_SECONDS):
                break
            calls = min(2 * calls, full_block_calls)
        if self.calls_per_sync != 1:
            settled = settled[-_SETTLED_BLOCKS:]
        return settled or [block]


def wait_and_read(timer: Timer, read: Callable[[Any], Any]) -> tuple[float, float, float]:
    """Return the seconds of a call with its sync, of reading its results, and of a second read."""
    start = timer.clock()
    timer.sync(results := timer.call())
    synced = timer.clock()
    read(results)
    read_once = timer.clock()
    read(results)
    return synced - start, read_once - synced, timer.clock() - read_once
