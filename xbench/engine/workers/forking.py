"""What a process needs that imports libraries once, and then forks a child for each job."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

import psutil

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int) -> None:
    """A suspended process notices no closed socket, but SIGKILL still ends it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def import_for_children(libraries: Iterable[str]) -> bool:
    """Return whether forking is still safe. A library may start a thread as it loads, and a
    forked child would lack that thread."""
    if not (libraries := list(libraries)):
        return True
    before = _lasting_threads()
    for name in libraries:
        with suppress(Exception):  # It may need what the user's file does first.
            import_module(name)
    return _lasting_threads() <= before


def _lasting_threads() -> int:
    """A pool that is ready for a fork, such as OpenBLAS's, ends its threads at one."""
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return psutil.Process().num_threads()
