"""Helpers for a process that imports libraries once, and then forks a child for each job."""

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
    """Have Linux kill this process when its parent dies, and exit now if the parent is gone. A
    suspended process would not notice a closed socket, but SIGKILL still ends it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def import_for_children(libraries: Iterable[str]) -> bool:
    """Import the libraries, and return whether forking is still safe. It is not if a library starts
    a thread as it loads, since a forked child would lack that thread."""
    if not (libraries := list(libraries)):
        return True
    before = _lasting_threads()
    for name in libraries:
        with suppress(Exception):  # It may need what the user's file does first.
            import_module(name)
    return _lasting_threads() <= before


def _lasting_threads() -> int:
    """Count this process's threads after a trial fork. A thread pool that is safe to fork, such as
    OpenBLAS's, ends its threads then, and so is not counted."""
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return psutil.Process().num_threads()
