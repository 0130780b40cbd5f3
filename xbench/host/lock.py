"""A lock that allows one run at a time on a machine, since two would spoil each other's times."""

import fcntl
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xbench.errors import InputError
from xbench.host import scratch

# The path is fixed, as the temporary folder differs between users and jobs.
_DEFAULT_LOCK = "/tmp/xbench.lock"


def _open(path: str) -> int:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except PermissionError:  # another user made it, and reading is enough to lock it
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    return descriptor


@contextmanager
def exclusive_use(say: Callable[[str], None]) -> Iterator[Path]:
    """Wait for the machine's lock, and hold it. Yield an empty scratch folder, removed on exit."""
    path = os.environ.get("XBENCH_LOCK") or _DEFAULT_LOCK
    try:
        descriptor = _open(path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot take the machine's lock ({error.strerror}); "
            "set XBENCH_LOCK to a file that all runs here can open"
        ) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(descriptor, 20, 0).strip()
            who = f" (process {int(holder)})" if holder.isdigit() else ""
            say(f"Waiting for another xbench run{who} on this machine to finish.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        with suppress(OSError):
            os.pwrite(descriptor, f"{os.getpid():<20}".encode(), 0)
        # Whatever has this prefix while the lock is held was left by a run that was killed.
        prefix = f"xbench-scratch-{os.getuid()}-{zlib.crc32(path.encode()):08x}-"
        for stale in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(stale, ignore_errors=True)
        with scratch.folder(prefix) as folder:
            yield folder
    finally:
        os.close(descriptor)
