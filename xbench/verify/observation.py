"""Run a case in this process, and read what it computed."""

import numpy as np

from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.lowering.runnable import Call, Runnable
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter
from xbench.verify.tolerance import rms


def prepare(backend: Backend, adapter: Adapter, case: Case) -> Runnable:
    backend.require_support(case, adapter.settings)
    return Runnable(case, adapter, backend.kernels)


def observe(runnable: Runnable, results: object, summarized: bool = False) -> dict[str, Array]:
    arrays = runnable.read(results)
    return {label: np.array(rms(a)) for label, a in arrays.items()} if summarized else arrays


def finished(runnable: Runnable, call: Call) -> object:
    results = call()
    runnable.adapter.sync(results)
    return results


def side_run(backend: Backend, adapter: Adapter, case: Case, calls: int) -> dict[str, Array]:
    with backend.known_refusals():
        runnable = prepare(backend, adapter, case)
        call = runnable.build()
        for _ in range(calls - 1):
            finished(runnable, call)
            runnable.before_call()
        return observe(runnable, finished(runnable, call))
