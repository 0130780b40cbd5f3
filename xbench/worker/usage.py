"""What the operating system counts about this process."""

import ctypes
import os
import resource
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

# By their numbers for mallopt.
_KEEPING_MEMORY = {-1: "MALLOC_TRIM_THRESHOLD_", -2: "MALLOC_TOP_PAD_"}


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


def _status_bytes() -> dict[str, int]:
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


def release_free_memory() -> bool:
    """Hand back what the allocator keeps for reuse. False where the C library cannot."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim:
        trim(0)
    return trim is not None


def release_thread_heaps(call: Callable[[], Any]) -> None:
    """Other threads' heaps shrink only when those threads free something, so have them do it."""
    tune = getattr(ctypes.CDLL(None), "mallopt", None)
    values = {number: os.environ.get(name, "") for number, name in _KEEPING_MEMORY.items()}
    if not tune or not all(value.isdigit() for value in values.values()):
        return
    for number in values:
        tune(number, 0)
    try:
        call()
    finally:
        for number, value in values.items():
            tune(number, min(int(value), 2**31 - 1))


def host_peak_bytes(call: Callable[[], Any]) -> int | None:
    """Run `call` once. Return how far it raised resident memory; None off Linux with glibc."""
    try:
        measurable = release_free_memory()
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _status_bytes()
    except OSError:
        measurable = False
    results = call()
    if not measurable:
        return None
    after = _status_bytes()
    del results
    library_code = after.get("RssFile", 0) - before.get("RssFile", 0)
    return max(after["VmHWM"] - before["VmRSS"] - library_code, 0)
