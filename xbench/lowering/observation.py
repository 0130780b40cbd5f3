"""Run a case in this process, and read what it computed."""

import zlib
from collections.abc import Iterable

import numpy as np

from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.lowering.runnable import Runnable
from xbench.lowering.varying import Varying
from xbench.lowering.work import Call, Work, WrongTensor
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter


def prepare(backend: Backend, adapter: Adapter, case: Case) -> Work:
    """Put the case's tensors on the adapter's device, ready for its call to be built. Raises
    Unsupported if the case is known not to run."""
    for one in case.apart or [case]:
        backend.require_support(one, adapter.settings)
    kind = Varying if case.varied else Runnable
    return kind(case, adapter, backend.kernels, backend.variant_kernels(case.graph))


def checksum(arrays: Iterable[Array]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(array.ravel("K").view(np.uint8).data, total)
    return total


class ReadOnlyGuard:
    """Checks, by comparing checksums, that calls do not write to their inputs and weights."""

    def __init__(self, runnable: Work) -> None:
        self._runnable = runnable
        self._checksums = self._read()

    def _read(self) -> dict[str, int]:
        to_host = self._runnable.adapter.to_host
        return {name: checksum([to_host(t)]) for name, t in self._runnable.read_only.items()}

    def require(self, call: int) -> None:
        """Raise WrongTensor if a read-only tensor has changed. `call` is the number of calls so
        far."""
        for name, found in self._read().items():
            if found != self._checksums[name]:
                raise WrongTensor(f"it writes to {name}, which it may only read (by call {call:,})")


def finished(runnable: Work, call: Call) -> object:
    """Make the call, wait until its results are computed, and return them."""
    results = call()
    runnable.sync(results)
    return results


def observe(runnable: Work, calls: int = 1, call: Call | None = None) -> dict[str, Array]:
    """Make the call `calls` times, and return the last call's results as host arrays."""
    call = call or runnable.build()
    for _ in range(calls - 1):
        finished(runnable, call)
        runnable.before_call()
    return runnable.read(finished(runnable, call))
