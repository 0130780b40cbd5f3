"""What the operating system counts about this process."""

import resource
from dataclasses import dataclass
from time import perf_counter

import psutil


@dataclass(frozen=True)
class Usage:
    """Of some calls; or, from `now`, of the process so far."""

    calls: int = 0
    seconds: float = 0.0
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    page_faults: float = 0

    @classmethod
    def now(cls, calls: int) -> "Usage":
        usage = resource.getrusage(resource.RUSAGE_SELF)
        faults = usage.ru_minflt + usage.ru_majflt
        return cls(calls, perf_counter(), usage.ru_utime, usage.ru_stime, faults)

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{key: value + getattr(other, key) for key, value in vars(self).items()})

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{key: value - getattr(other, key) for key, value in vars(self).items()})


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
