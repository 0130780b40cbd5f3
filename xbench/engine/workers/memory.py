"""Measure how much of the host's memory one call holds at its peak."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Event, Thread
from typing import Any

from xbench.engine.workers.environment import allocator_settings

_LIBC = ctypes.CDLL(None)
_WATCH_SECONDS = 0.0002
_LARGE_BLOCK_BYTES = 2**14
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


class _MallocCounts(ctypes.Structure):
    """The allocator's counters, laid out as glibc's `struct mallinfo2`."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]

    @property
    def in_use(self) -> int:
        mapped, in_heaps = self.counts[4], self.counts[7]
        return int(mapped + in_heaps)

    @property
    def free(self) -> int:
        return int(self.counts[8])


_malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", _LIBC))
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", _LIBC))
_malloc_counts: Any = getattr(_LIBC, "mallinfo2", None)
if _malloc_counts:
    _malloc_counts.restype = _MallocCounts


def release_free_memory() -> None:
    """Return to the system the free memory that malloc keeps for reuse, if the C library can."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def host_peak_bytes(call: Callable[[], Any], watched: bool) -> int | None:
    """Run `call` once, and return its peak memory. Return None without Linux and glibc 2.33.

    Each of two counts can read too low, so the higher stands. Resident memory misses what a
    thread's heap had kept from earlier calls. malloc misses other allocators, and what comes and
    goes between two readings. Unless `watched`, nothing slows the call, and malloc is read only
    before and after it.
    """
    if not (_malloc_counts and _reset_resident_peak()):
        call()
        return None
    with _blocks_mapped_singly() if watched else nullcontext():
        return _highest_count(call, watched)


def _highest_count(call: Callable[[], Any], watched: bool) -> int:
    """Run `call`, and return the larger of the rises in resident memory and in malloc's count."""
    release_free_memory()
    _reset_resident_peak()
    before = _status_bytes()
    readings = [_malloc_counts().in_use]
    with _watching_malloc(readings) if watched else nullcontext():
        results = call()
    readings.append(_malloc_counts().in_use)
    after = _status_bytes()
    del results
    library_code = after.get("RssFile", 0) - before.get("RssFile", 0)
    return max(after["VmHWM"] - before["VmRSS"] - library_code, max(readings) - readings[0])


@contextmanager
def _blocks_mapped_singly() -> Iterator[None]:
    """Make malloc get each large block from the system, and return it when it is freed.

    In the heap, a freed block stays resident and is reused only by chance. That moves the resident
    peak of the same call by up to a half from one process to the next.
    """
    _LIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
    _LIBC.mallopt(_M_TOP_PAD, 0)
    # malloc maps a block only if no free part of the heap can hold it, so those are filled first.
    fillers = []
    size = 2**30
    while size >= _LARGE_BLOCK_BYTES:
        before = _malloc_counts()
        block = _malloc(size)
        if _malloc_counts().free <= before.free - size:
            fillers.append(block)
        else:
            _free(block)
            size //= 2
    try:
        yield
    finally:
        settings = allocator_settings()
        _LIBC.mallopt(_M_MMAP_THRESHOLD, int(settings["MALLOC_MMAP_THRESHOLD_"]))
        _LIBC.mallopt(_M_TOP_PAD, int(settings["MALLOC_TOP_PAD_"]))
        for block in fillers:
            _free(block)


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
    """Keep appending the bytes that malloc has handed out to `readings`, from another thread."""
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
