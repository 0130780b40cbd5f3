"""The time, page faults and memory that the operating system counts for this process."""

import resource
from dataclasses import dataclass
from math import inf
from time import perf_counter

import psutil

# Page faults matter once they take this share of a call's time.
NOTICEABLE_SHARE = 0.05


@dataclass(frozen=True)
class Usage:
    """The wall time, CPU time and page faults of some calls."""

    calls: int = 0
    seconds: float = 0.0
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    page_faults: float = 0

    @classmethod
    def now(cls, calls: int) -> "Usage":
        """Return the process's counters so far. Subtract two such readings to get the usage
        between."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        faults = usage.ru_minflt + usage.ru_majflt
        return cls(calls, perf_counter(), usage.ru_utime, usage.ru_stime, faults)

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds

    def was_cold(self, usual_faults: float) -> bool:
        """Return whether page faults beyond `usual_faults` per call took a noticeable part of the
        time. If `usual_faults` is infinite, and so unknown, every fault counts."""
        extra = self.page_faults - (usual_faults * self.calls if usual_faults < inf else 0)
        share = extra / self.page_faults if self.page_faults else 0.0
        return share * self.system_seconds > NOTICEABLE_SHARE * self.seconds

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{key: value + getattr(other, key) for key, value in vars(self).items()})

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{key: value - getattr(other, key) for key, value in vars(self).items()})


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
