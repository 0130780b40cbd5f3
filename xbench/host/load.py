"""Notice other work on the CPUs. It changes ratios, not only times."""

from collections.abc import Sequence
from time import perf_counter, process_time

import psutil

# The kernel reports each CPU's time in steps of this size.
_TICK_SECONDS = 0.01
_TOLERATED_CORES = 0.25
_TOLERATED_SHARE = 0.1


class LoadMeter:
    """Counts from its creation."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus = cpus
        self._idle, self._own, self._start = self._idle_seconds(), process_time(), perf_counter()

    def _idle_seconds(self) -> float:
        times = psutil.cpu_times(percpu=True)
        return sum(
            times[cpu].idle + getattr(times[cpu], "iowait", 0.0)
            for cpu in self._cpus
            if cpu < len(times)
        )

    def other_cores(self, worker_seconds: float = 0.0) -> float:
        """How many cores others have kept busy for certain. A hypervisor's share counts too."""
        wall, cpus = perf_counter() - self._start, len(self._cpus)
        busy = wall * cpus - (self._idle_seconds() - self._idle)
        ours = worker_seconds + process_time() - self._own
        return max(busy - ours - _TICK_SECONDS * cpus**0.5, 0.0) / wall

    def disturbed(self, worker_seconds: float = 0.0) -> bool:
        tolerated = max(_TOLERATED_CORES, _TOLERATED_SHARE * len(self._cpus))
        return self.other_cores(worker_seconds) > tolerated
