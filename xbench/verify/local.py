"""Check a case in this process, without timing it."""

from functools import partial

import numpy as np

from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.lowering.runnable import Call, Runnable, WrongTensor
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter, Unsupported
from xbench.verify.choice import check_for, combined
from xbench.verify.sharing import check_feed
from xbench.verify.tolerance import Outcome, rms


def prepare(backend: Backend, adapter: Adapter, case: Case) -> Runnable:
    gap = backend.gap(case, adapter.settings)
    if gap:
        raise Unsupported(gap)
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
        return observe(runnable, finished(runnable, call))


def check_here(backend: Backend, adapter: Adapter, case: Case) -> Outcome:
    """Raises Unsupported, or whatever the adapter raises."""
    check, tf32 = check_for(case), adapter.settings.tf32
    try:
        before = check.before(partial(side_run, backend, adapter), tf32)
        if before and before.failure:
            return before
        with backend.known_refusals():
            runnable = prepare(backend, adapter, case)
            check_feed(runnable)
            call = runnable.build()
            observed = []
            for _ in range(check.calls):
                arrays = observe(runnable, finished(runnable, call), check.summarized)
                observed.append({label: array.copy() for label, array in arrays.items()})
    except WrongTensor as error:
        return Outcome("exact", failure=str(error))
    return combined(before, check.judge(observed, tf32))
