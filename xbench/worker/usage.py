"""What the operating system counts about this process."""

import resource
from dataclasses import dataclass
from typing import Any

import psutil


@dataclass(frozen=True)
class Usage:
    user_seconds: float
    system_seconds: float
    page_faults: int

    @classmethod
    def now(cls) -> "Usage":
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return cls(usage.ru_utime, usage.ru_stime, usage.ru_minflt + usage.ru_majflt)

    def since(self) -> dict[str, Any]:
        return {key: value - getattr(self, key) for key, value in vars(Usage.now()).items()}


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
