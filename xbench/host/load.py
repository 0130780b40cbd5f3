"""Notice who else has the CPUs. That changes ratios, not only times."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from time import perf_counter, process_time

import psutil

# The kernel reports each CPU's time in steps of this size.
_TICK_SECONDS = 0.01
_TOLERATED_CORES = 0.25
_TOLERATED_SHARE = 0.1


@dataclass(frozen=True)
class Load:
    """Over one stretch of time, or the sum of several."""

    seconds: float = 0.0
    # CPU time of other programs here, and what a virtual machine's host gave to others.
    other_seconds: float = 0.0
    stolen_seconds: float = 0.0
    # How many counts were read, each good to one tick; and the CPU time that there was.
    readings: int = 0
    cpu_seconds: float = 0.0

    def __add__(self, other: "Load") -> "Load":
        return Load(**{key: value + getattr(other, key) for key, value in vars(self).items()})

    def _too_much(self, taken: float) -> bool:
        tolerated = max(_TOLERATED_CORES * self.seconds, _TOLERATED_SHARE * self.cpu_seconds)
        return taken - _TICK_SECONDS * sqrt(self.readings) > tolerated

    @property
    def busy(self) -> bool:
        return self._too_much(self.other_seconds)

    @property
    def robbed(self) -> bool:
        return self._too_much(self.stolen_seconds)


class LoadMeter:
    """Counts from its creation."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus = cpus
        self._idle, self._stolen = self._idle_and_stolen()
        self._own, self._start = process_time(), perf_counter()

    def _idle_and_stolen(self) -> tuple[float, float]:
        ours = [t for cpu, t in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus]
        idle = sum(times.idle + getattr(times, "iowait", 0.0) for times in ours)
        return idle, sum(getattr(times, "steal", 0.0) for times in ours)

    def read(self, worker_seconds: float = 0.0) -> Load:
        wall, cpus = perf_counter() - self._start, len(self._cpus)
        idle, stolen = self._idle_and_stolen()
        if not idle:  # gVisor counts nothing
            return Load(wall, cpu_seconds=wall * cpus)
        idle, stolen = idle - self._idle, stolen - self._stolen
        ours = worker_seconds + process_time() - self._own
        return Load(wall, wall * cpus - idle - stolen - ours, stolen, cpus, wall * cpus)
