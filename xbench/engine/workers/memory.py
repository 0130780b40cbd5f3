"""How much of the host's memory one call holds."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Event, Thread
from typing import Any

_LIBC = ctypes.CDLL(None)
_WATCH_SECONDS = 0.0002


class _MallocCounts(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]

    @property
    def in_use(self) -> int:
        mapped, in_heaps = self.counts[4], self.counts[7]
        return int(mapped + in_heaps)


_malloc_counts: Any = getattr(_LIBC, "mallinfo2", None)
if _malloc_counts:
    _malloc_counts.restype = _MallocCounts


def release_free_memory() -> None:
    """Hand back what the allocator keeps for reuse, where the C library can."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def host_peak_bytes(call: Callable[[], Any], watched: bool) -> int | None:
    """Run `call` once. None without Linux and glibc 2.33.

    Each of two counts can read too low, so the higher stands. Resident memory misses what a
    thread's heap had kept from earlier calls. malloc misses other allocators, and what comes and
    goes between two readings. Unless `watched`, it is read only before and after the call.
    """
    release_free_memory()
    if not (_malloc_counts and _reset_resident_peak()):
        call()
        return None
    before = _status_bytes()
    readings = [_malloc_counts().in_use]
    with _watching_malloc(readings) if watched else nullcontext():
        results = call()
    readings.append(_malloc_counts().in_use)
    after = _status_bytes()
    del results
    library_code = after.get("RssFile", 0) - before.get("RssFile", 0)
    return max(after["VmHWM"] - before["VmRSS"] - library_code, max(readings) - readings[0])


def _reset_resident_peak() -> bool:
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def _status_bytes() -> dict[str, int]:
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


@contextmanager
def _watching_malloc(readings: list[int]) -> Iterator[None]:
    done = Event()

    def watch() -> None:
        while not done.wait(_WATCH_SECONDS):
            readings.append(_malloc_counts().in_use)

    watcher = Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
