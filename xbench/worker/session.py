"""A worker: it holds one case at a time, and does what the main process asks of it."""

import gc
import platform
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from xbench.errors import one_line
from xbench.graph.codec import Ops
from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.lowering.runnable import Runnable, WrongTensor
from xbench.plugin.adapter import Unsupported
from xbench.plugin.framework import Settings
from xbench.verify.observation import finished, observe, prepare, side_run
from xbench.verify.sharing import check_feed
from xbench.worker.host_profile import profile_calls
from xbench.worker.memory import host_peak_bytes, release_free_memory
from xbench.worker.protocol import Channel, Message, save_arrays
from xbench.worker.timing import Timer, waited_and_late, was_cold
from xbench.worker.usage import Usage, resident_bytes

_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|resource_?exhausted|bad_alloc|can(no|')t allocate memory|MemoryError",
    re.IGNORECASE,
)


def serve(channel: Channel, backend: Backend, settings: Settings, ops: Ops, folder: Path) -> None:
    session = None
    while True:
        try:
            request = channel.receive()
        except EOFError:
            return
        try:
            session = session or Session(backend, settings, ops, folder)
            with backend.known_refusals():
                reply = getattr(session, request.pop("do"))(**request)
        except Exception as error:
            reply = _failure(error)
        channel.send(reply)


def _failure(error: Exception) -> Message:
    if isinstance(error, Unsupported):
        return {"failure": "unsupported", "message": str(error)}
    if isinstance(error, WrongTensor):
        return {"failure": "mismatch", "message": str(error)}
    exhausted = _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}")
    if exhausted:
        return {"failure": "out_of_memory", "message": f"{one_line(error)}; use a smaller --batch"}
    return {"failure": "error", "message": one_line(error)}


class Session:
    """Each public method answers the request of its name."""

    _runnable: Runnable
    _timer: Timer

    def __init__(self, backend: Backend, settings: Settings, ops: Ops, folder: Path) -> None:
        self._backend, self._ops, self._folder = backend, ops, folder
        self._adapter = backend.adapter_class(settings)
        self._flush: Callable[[], Any] | None = None

    def describe(self) -> Message:
        description = self._adapter.describe()
        shared = {"python": platform.python_version(), "numpy": np.__version__}
        libraries = {**shared, **description.get("libraries", {})}
        return {"description": {**description, "libraries": libraries}}

    def use_cache_flush(self, case: Message) -> Message:
        """Run this case before every timed call from now on."""
        runnable = prepare(self._backend, self._adapter, Case.decode(case, self._ops))
        self._flush = partial(finished, runnable, runnable.build())
        return {}

    def side_run(self, case: Message, calls: int) -> Message:
        arrays = side_run(self._backend, self._adapter, Case.decode(case, self._ops), calls)
        return {"arrays": save_arrays(arrays, self._folder)}

    def build(self, case: Message, checked: bool) -> Message:
        self._runnable = prepare(self._backend, self._adapter, Case.decode(case, self._ops))
        if checked:
            check_feed(self._runnable)
        start = perf_counter()
        call = self._runnable.build()
        seconds = perf_counter() - start
        self._timer = Timer(call, self._adapter.sync, prelude=self._prelude())
        return {"seconds": seconds, "ready": self._adapter.compiles_ahead and not self._flush}

    def _prelude(self) -> Callable[[], Any] | None:
        record, flush = self._runnable.prelude, self._flush
        return (lambda: (record(), flush())) if record and flush else record or flush

    def call(self, show: str | None = None, weigh: bool = False) -> Message:
        """One call by itself. `show` is "arrays" or "summary"; `weigh` asks for peak memory."""
        reply: Message = {}
        results = None

        def timed() -> Any:
            nonlocal results
            resident, usage, start = resident_bytes(), Usage.now(), perf_counter()
            results = finished(self._runnable, self._timer.call)
            reply.update(seconds=perf_counter() - start, usage=usage.since(), calls=1)
            reply["cold"] = was_cold(resident_bytes() - resident, reply["seconds"])
            return results

        self._runnable.before_call()
        if weigh:
            reply["peak_bytes"] = self._weighed(timed)
        else:
            timed()
        if show:
            arrays = observe(self._runnable, results, summarized=show == "summary")
            reply["arrays"] = save_arrays(arrays, self._folder)
        return reply

    def _weighed(self, call: Callable[[], Any]) -> int | None:
        if self._adapter.settings.device != "cpu":
            return self._adapter.peak_bytes(call)
        # A first call may also be a sample, so nothing may run beside it.
        watched = self._timer.calls > 0
        # Memory from a framework's own pool is resident already, so only the framework sees it.
        pooled = []
        risen = host_peak_bytes(lambda: pooled.append(self._adapter.peak_bytes(call)), watched)
        if risen is None or (pooled[0] is None and self._adapter.pools_memory):
            return None
        return max(risen, pooled[0] or 0)

    def warm_up(self) -> Message:
        return self._metered(lambda: [self._timer.warm_up()])

    def slice(self) -> Message:
        return self._metered(self._timer.slice)

    def _metered(self, measure: Callable[[], list[float]]) -> Message:
        compilations, calls = self._adapter.compilations(), self._timer.calls
        usage, start = Usage.now(), perf_counter()
        return {
            "samples": measure(),
            "seconds": perf_counter() - start,
            "usage": usage.since(),
            "calls": self._timer.calls - calls,
            "recompiled": self._adapter.compilations() > compilations,
        }

    def wait_and_read(self) -> Message:
        self._runnable.before_call()
        waited, late = waited_and_late(self._timer, self._runnable.read)
        return {"waited": waited, "late": late}

    def profile(self, file: str) -> Message:
        return {"profile": profile_calls(self._timer, file)}

    def release(self, thoroughly: bool) -> Message:
        vars(self).pop("_runnable", None)
        vars(self).pop("_timer", None)
        gc.collect()
        if thoroughly:
            release_free_memory()
        return {}
