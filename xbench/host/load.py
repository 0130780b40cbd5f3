"""Measure how much CPU time other programs take during a run. That changes ratios, not only
times."""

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
    """The CPU time that others took over one stretch of time, or over several added up."""

    seconds: float = 0.0
    # CPU time of other programs here, and what a virtual machine's host gave to others.
    other_seconds: float = 0.0
    stolen_seconds: float = 0.0
    # How many per-CPU counters were read. Each is good to one tick.
    readings: int = 0
    # The CPU time that was available: the wall time times the number of CPUs.
    cpu_seconds: float = 0.0

    def __add__(self, other: "Load") -> "Load":
        return Load(**{key: value + getattr(other, key) for key, value in vars(self).items()})

    def _too_much(self, taken: float) -> bool:
        """Return whether `taken` CPU seconds are more than is tolerated, beyond the counters'
        error."""
        tolerated = max(_TOLERATED_CORES * self.seconds, _TOLERATED_SHARE * self.cpu_seconds)
        return taken - _TICK_SECONDS * sqrt(self.readings) > tolerated

    @property
    def busy(self) -> bool:
        """Whether other programs on this machine took enough CPU time to disturb the
        measurement."""
        return self._too_much(self.other_seconds)

    @property
    def has_steal(self) -> bool:
        """Whether a virtual machine's host stole enough CPU time to disturb the measurement."""
        return self._too_much(self.stolen_seconds)


class LoadMeter:
    """Measures the load that others put on some CPUs, from the moment at which it is created."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus = cpus
        self._idle, self._stolen = self._idle_and_stolen()
        self._own = process_time()
        self._start = perf_counter()

    def _idle_and_stolen(self) -> tuple[float, float]:
        ours = [t for cpu, t in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus]
        idle = sum(times.idle + getattr(times, "iowait", 0.0) for times in ours)
        return idle, sum(getattr(times, "steal", 0.0) for times in ours)

    def read(self, worker_seconds: float = 0.0) -> Load:
        """Return the load so far, without this process's CPU time and the workers'
        `worker_seconds`."""
        wall = perf_counter() - self._start
        cpus = len(self._cpus)
        idle, stolen = self._idle_and_stolen()
        if not idle:  # gVisor counts nothing
            return Load(wall, cpu_seconds=wall * cpus)
        idle -= self._idle
        stolen -= self._stolen
        ours = worker_seconds + process_time() - self._own
        return Load(wall, wall * cpus - idle - stolen - ours, stolen, cpus, wall * cpus)
