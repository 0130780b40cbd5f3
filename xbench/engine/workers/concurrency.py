"""Time a call that several threads make at once, each calling again as soon as it has a result."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from threading import Barrier
from typing import Any

from xbench.engine.workers.timing import Timer
from xbench.lowering.work import Call, Work

# A block must be long beside the waking of its threads, and beside the 5 ms for which one thread
# may keep Python's lock.
_BLOCK_SECONDS = 0.04
# Callers start together but stop at different times, so each makes a few calls to even that out.
# They make fewer if those would take over a second.
_LEAST_CALLS = 4
_LONGEST_FORCED_SECONDS = 1.0


class ConcurrentTimer(Timer):
    """A timer for a call that several threads make at once.

    A block of N calls is N for each caller. So its time per call is what a caller waits on average,
    and the number of callers divided by that time is the calls per second.
    """

    def __init__(self, call: Call, work: Work) -> None:
        super().__init__(call, work.sync, calls_per_sync=None, block_seconds=_BLOCK_SECONDS)
        self._work = work
        self._seconds_per_call = _LONGEST_FORCED_SECONDS
        self._threads = ThreadPoolExecutor(work.callers, initializer=work.begin_caller)
        # The time of each call since these were last taken, and each caller's latest results.
        self._latencies: list[float] = []
        self.latest_results: list[Any] = []

    def _clocked(self, calls: int) -> float:
        least = min(_LEAST_CALLS, int(_LONGEST_FORCED_SECONDS / self._seconds_per_call))
        made = max(calls, least)
        self._seconds_per_call = self._run_callers(self._work.calls_of_callers(), made) / made
        return self._seconds_per_call * calls

    def _run_callers(self, callers: Sequence[Call], calls_each: int) -> float:
        """Run all callers at once, and return the seconds until the last has finished. They draw on
        one shared count of calls, so that all stay busy until it is used up."""
        clock, sync, tickets, total = self.clock, self.sync, count(), calls_each * len(callers)
        starts: list[float] = []
        barrier = Barrier(len(callers), lambda: starts.append(clock()))

        def call_until_done(call: Callable[[], Any]) -> tuple[list[float], list[Any]]:
            barrier.wait()
            ends, results = [starts[0]], []
            while next(tickets) < total:
                results = [call()]
                sync(results[0])
                ends.append(clock())
            return ends, results

        running = [self._threads.submit(call_until_done, call) for call in callers]
        finished = [one.result() for one in running]
        for ends, _ in finished:
            self._latencies += [end - start for start, end in pairwise(ends)]
        self.latest_results = [one for _, results in finished for one in results]
        return max(ends[-1] for ends, _ in finished) - starts[0]

    def take_latencies(self) -> list[float]:
        taken = self._latencies
        self._latencies = []
        return taken

    def single_calls(self, calls: int, untimed: int) -> list[float]:
        self._block(max(untimed, 1))
        self.take_latencies()
        self._block(calls)
        return self.take_latencies()[:calls]
