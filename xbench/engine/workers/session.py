"""A worker's side of the protocol: it holds one case at a time, and answers requests about it."""

import gc
import platform
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, singledispatchmethod
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from xbench.engine.workers import accelerator
from xbench.engine.workers import messages as m
from xbench.engine.workers.arrays import save_arrays
from xbench.engine.workers.channel import Channel
from xbench.engine.workers.concurrency import ConcurrentTimer
from xbench.engine.workers.host_profile import profile_calls
from xbench.engine.workers.kernels import list_kernels
from xbench.engine.workers.memory import host_peak_bytes, release_free_memory
from xbench.engine.workers.timing import BLOCK_SECONDS, SLOW_CALL_SECONDS, Timer, wait_and_read
from xbench.engine.workers.usage import Usage, resident_bytes
from xbench.errors import InputError, Unsupported, one_line
from xbench.graph.codec import Json, Ops
from xbench.graph.device import Device
from xbench.graph.values import Draw
from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.lowering.faults import Fault, NoKernel
from xbench.lowering.observation import ReadOnlyGuard, checksum, finished, observe, prepare
from xbench.lowering.runnable import Runnable
from xbench.lowering.sharing import check_feed
from xbench.lowering.varying import Varying
from xbench.lowering.work import Work, WrongTensor
from xbench.ops.base import Array
from xbench.plugin.adapter import DeviceState
from xbench.plugin.settings import Settings
from xbench.stats.percentiles import histogram
from xbench.stats.samples import TimedBlock
from xbench.verify.tolerance import rms

_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|resource_?exhausted|bad_alloc|can(no|')t allocate memory|MemoryError",
    re.IGNORECASE,
)
# Memory is returned to the system after a side run that made the worker grow by this much.
_TRIMMED_BYTES = 2**28


def serve(channel: Channel, backend: Backend, new_session: Callable[[], "Session"]) -> None:
    """Answer requests until the channel closes. An exception becomes a `Failed` reply."""
    session = None
    while True:
        try:
            request = m.decode(channel.receive())
        except EOFError:
            return
        try:
            session = session or new_session()
            with backend.gaps_as_unsupported():
                reply = session.answer(request)
        except Exception as error:
            reply = _failed(error, session.described if session else one_line)
        channel.send(m.encode(reply))


def _failed(error: Exception, described: Callable[[Exception], str]) -> m.Failed:
    """Return the reply that reports an exception, with the row status that fits its kind."""
    fault = error.fault if isinstance(error, WrongTensor | NoKernel) else None
    if isinstance(error, Unsupported):
        return m.Failed(status="unsupported", message=str(error), fault=fault)
    failed = partial(m.Failed, fault=fault, traceback="".join(traceback.format_exception(error)))
    if isinstance(error, WrongTensor):
        return failed(status="mismatch", message=str(error))
    if isinstance(error, InputError):
        return failed(status="error", message=str(error), fault=Fault.INPUT)
    if _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
        return failed(status="out_of_memory", message=f"{one_line(error)}; use a smaller --batch")
    return failed(status="error", message=described(error), fault=Fault.RAISED)


class Session:
    """A worker's state: its adapter and its current case, with a method for each kind of
    request."""

    _runnable: Work
    _timer: Timer

    def __init__(self, backend: Backend, settings: Settings, ops: Ops, folder: Path) -> None:
        self._backend = backend
        self._ops = ops
        self._folder = folder
        start = perf_counter()
        self._adapter = backend.adapter_class(settings)
        self._start_seconds = perf_counter() - start
        self._on_host = Device(settings.device).is_host
        self._block_seconds = BLOCK_SECONDS
        # On an accelerator: a call that runs one tiny kernel.
        self._empty_call: Timer | None = None
        # An untimed case with `vary` stays built, as it is asked for one shape after another.
        self._side: tuple[Json, Work] | None = None
        self._flush: Callable[[], Any] | None = None
        self._untouched: ReadOnlyGuard | None = None
        self._draw: Draw = "usual"
        self._single_calls = 0
        # The latest results and their draw, if calls are too long to make another for the check.
        self._kept: list[tuple[Any, Draw]] = []

    def described(self, error: Exception) -> str:
        """Return a one-line message for an unexpected exception."""
        return one_line(error)

    def _prepared(self, case: Json) -> Work:
        """Decode a case and make its tensors, without building its call yet."""
        return prepare(self._backend, self._adapter, Case.decode(case, self._ops))

    def _observed(self, case: Json, calls: int) -> dict[str, Array]:
        """Build an untimed case, call it `calls` times, and return its results."""
        return observe(self._prepared(case), calls)

    @singledispatchmethod
    def answer(self, request: m.Message) -> m.Message:
        """Carry out a request, through the method that is registered for its type."""
        raise NotImplementedError(type(request).__name__)

    @answer.register
    def _start(self, request: m.Start) -> m.Started:
        description = self._adapter.describe()
        shared = {"python": platform.python_version(), "numpy": np.__version__}
        libraries = {**shared, **description.get("libraries", {})}
        for number, case in enumerate(request.warm_up_cases):
            with suppress(Exception):  # a target that cannot run it may still run the rows
                runnable = self._prepared(case)
                call = runnable.build()
                finished(runnable, call)
                if number == 0 and not self._on_host:
                    self._empty_call = Timer(call, self._adapter.sync)
                    self._block_seconds = accelerator.block_seconds(self._empty_call)
        if request.flush:
            runnable = self._prepared(request.flush)
            self._flush = partial(finished, runnable, runnable.build())
        description = {**description, "libraries": libraries}
        return m.Started(description=description, seconds=self._start_seconds)

    @answer.register
    def _side_run(self, request: m.SideRun) -> m.Observed:
        case = request.case
        held = self._side
        self._side = None
        resident = resident_bytes()
        if not case.get("varied"):
            arrays = self._observed(case, request.calls)
        else:
            whole = {**case, "graph": None, "index": None}
            if not held or held[0] != whole:
                held = whole, self._prepared(case)
                held[1].build()
            arrays = observe(held[1], request.calls, held[1].single_calls()[case["index"]])
            self._side = held if case["index"] >= 0 else None
        saved = save_arrays(arrays, self._folder)
        del arrays
        # A network in float64 would stay resident beside the timed one.
        if resident_bytes() - resident > _TRIMMED_BYTES:
            gc.collect()
            release_free_memory()
        return m.Observed(arrays=saved)

    @answer.register
    def _build(self, request: m.Build) -> m.Built:
        start = perf_counter()
        self._side = None
        work = self._runnable = self._prepared(request.case)
        prepare_seconds = perf_counter() - start
        self._draw = "usual"
        self._single_calls = 0
        self._kept = []
        self._shapes_called: set[int | None] = set()
        for part in work.parts if isinstance(work, Varying) else [work]:
            if request.checked and isinstance(part, Runnable):
                check_feed(part)
        self._untouched = ReadOnlyGuard(work) if request.checked else None
        start = perf_counter()
        self._compilations = self._adapter.compilations()
        call = work.build()
        seconds = perf_counter() - start
        self._timer = Timer(call, work.sync, prelude=self._prelude())
        if work.callers:
            self._timer = ConcurrentTimer(call, work)
        elif not (self._on_host or self._timer.prelude) and work.calls_per_sync() != 1:
            self._timer.calls_per_sync = work.calls_per_sync()
            self._timer.block_seconds = self._block_seconds
        ready = work.compiles_ahead and not (self._flush or work.single_calls() or work.callers)
        return m.Built(seconds=seconds, ready=ready, prepare_seconds=prepare_seconds)

    def _prelude(self) -> Callable[[], Any] | None:
        """Return the untimed work before each call, if any: the case's own, then a cache flush."""
        record, flush = self._runnable.prelude, self._flush
        if record and flush:
            return lambda: (record(), flush())
        return record or flush

    @answer.register
    def _call(self, request: m.Call) -> m.Called:
        results = None
        usage = Usage()
        self._kept.clear()
        self._single_calls += 1
        shape = request.shape
        call = self._timer.call if shape is None else self._runnable.single_calls()[shape]
        first = self._calls == 1 if shape is None else shape not in self._shapes_called
        self._shapes_called.add(shape)

        def once() -> Any:
            nonlocal results, usage
            before = Usage.now(0)
            results = finished(self._runnable, call)
            usage = Usage.now(1) - before
            return results

        self._runnable.before_call()
        readings = {}
        if request.measure_memory:
            readings["peak_bytes"] = self._peak_bytes(once)
        else:
            once()
        if request.keep and usage.seconds > SLOW_CALL_SECONDS / 2:
            self._kept.append((results, self._draw))
        reply = m.Called(
            usage=usage,
            number=self._calls,
            draw=self._draw,
            readings=readings,
            compilations=self._adapter.compilations() - self._compilations,
        )
        return self._with_results(reply, results, request.show, first) if request.show else reply

    @property
    def _calls(self) -> int:
        """The number of calls that the current case has had in this worker, timed or not."""
        return self._single_calls + self._timer.calls

    def _with_results(
        self, reply: m.Called, results: Any, show: m.Shown, first: bool, known: int | None = None
    ) -> m.Called:
        """Return the reply with the call's results added, unless their checksum is `known`. Running
        statistics change with every call, so they are sent only for the `first`."""
        if self._untouched:
            self._untouched.require(reply.number)
        arrays = self._runnable.read(results)
        statistics = self._runnable.statistics
        repeatable = {label: array for label, array in arrays.items() if label not in statistics}
        found = checksum(repeatable.values())
        if found == known:
            arrays = {}
        elif not first:
            arrays = repeatable
        if show == "summary":
            arrays = {label: np.array(rms(array)) for label, array in arrays.items()}
        saved = save_arrays(arrays, self._folder)
        view = self._runnable.gives_view(results)
        flags = sorted(self._runnable.flags()) if reply.number == 1 else []
        shown = {"checksum": found, "arrays": saved, "view": view, "flags": flags}
        return reply.model_copy(update=shown)

    @answer.register
    def _refill(self, request: m.Refill) -> m.Done:
        self._timer.call = self._runnable.refill(request.draw)
        self._draw = request.draw
        if self._untouched:
            self._untouched = ReadOnlyGuard(self._runnable)
        return m.Done()

    @answer.register
    def _recheck(self, request: m.Recheck) -> m.Called:
        if self._kept and self._kept[0][1] == self._draw:
            results, _ = self._kept.pop()
        else:
            if self._untouched:
                self._untouched.require(self._calls)
            self._untouched = None
            self._refill(m.Refill(draw=request.draw))
            self._single_calls += 1
            self._runnable.before_call()
            results = finished(self._runnable, self._timer.call)
        reply = m.Called(usage=Usage(), number=self._calls, draw=self._draw)
        return self._with_results(
            reply, results, request.show, False, request.known.get(self._draw)
        )

    def _peak_bytes(self, call: Callable[[], Any]) -> int | None:
        """Run the call once, and return its peak memory, or None if that cannot be read."""
        if not self._on_host:
            return self._adapter.peak_bytes(call)
        # A first call may also be a sample, so nothing may run beside it.
        watched = self._timer.calls > 0
        # Memory from a framework's own pool is resident already, so only the framework sees it.
        pooled = []
        risen = host_peak_bytes(lambda: pooled.append(self._adapter.peak_bytes(call)), watched)
        if risen is None or (pooled[0] is None and self._adapter.pools_memory):
            return None
        return max(risen, pooled[0] or 0)

    @answer.register
    def _warm_up(self, request: m.WarmUp) -> m.Timed:
        return self._metered(self._timer.warm_up)

    @answer.register
    def _loop(self, request: m.Loop) -> m.Timed:
        loop, calls = self._timer.loop, request.calls
        return self._metered(lambda: [TimedBlock(calls, s) for s in loop(request.blocks, calls)])

    @answer.register
    def _time_singly(self, request: m.SingleCalls) -> m.Timed:
        self._kept.clear()
        whole = self._timer.call
        shapes = self._runnable.single_calls()
        if shapes:
            call_numbers = count(self._timer.calls)
            self._timer.call = lambda: shapes[next(call_numbers) % len(shapes)]()
        try:
            loop = partial(self._timer.single_calls, request.calls, request.untimed)
            return self._metered(lambda: [TimedBlock(1, seconds) for seconds in loop()])
        finally:
            self._timer.call = whole

    @answer.register
    def _on_device(self, request: m.OnDevice) -> m.Timed:
        timer = self._timer
        seconds = request.seconds
        before = self._device_state()
        readings = {"device_seconds": accelerator.device_seconds(self._adapter, timer, seconds)}
        if readings["device_seconds"] == 0 and not self._timer_sees_kernels():
            readings["device_seconds"] = None
        if request.energy:
            readings["joules"] = accelerator.joules(self._device_state, timer, seconds)
        device = accelerator.combined_state(before, self._device_state())
        return m.Timed(blocks=[], usage=Usage(), device=device, readings=readings)

    def _timer_sees_kernels(self) -> bool:
        """Return whether the device's timer sees a kernel that is known to run there. A profiler
        that lacks its device's library sees none."""
        empty = self._empty_call
        return bool(empty and accelerator.device_seconds(self._adapter, empty, BLOCK_SECONDS))

    def _device_state(self) -> DeviceState | None:
        return None if self._on_host else self._adapter.device_state()

    def _metered(self, measure: Callable[[], list[TimedBlock]]) -> m.Timed:
        """Run `measure`, which times groups of calls. Return those times together with the CPU and
        memory used, the device's state, and whether the framework compiled meanwhile."""
        state = self._device_state()
        self._runnable.take_readings()
        compilations = self._adapter.compilations()
        before = Usage.now(self._timer.calls)
        with self._keeping_results():
            blocks = measure()
        after = Usage.now(self._timer.calls)
        if blocks[-1].per_call < SLOW_CALL_SECONDS / 2:
            self._kept.clear()
        return m.Timed(
            blocks=blocks,
            usage=after - before,
            process_seconds=after.cpu_seconds,
            prelude_seconds=self._timer.prelude_seconds,
            recompiled=self._adapter.compilations() > compilations,
            block_seconds=self._timer.block_seconds,
            device=accelerator.combined_state(state, self._device_state()),
            readings=self._runnable.take_readings(),
            latencies=list(histogram(self._timer.take_latencies()).items()),
        )

    @contextmanager
    def _keeping_results(self) -> Iterator[None]:
        """If a slow call's results are being kept for the check, make each timed call replace
        them."""
        call, kept = self._timer.call, self._kept

        def keeping() -> Any:
            kept.clear()  # freeing results is part of a call's cost
            kept.append((call(), self._draw))
            return kept[0][0]

        self._timer.call = keeping if kept else call
        yield
        self._timer.call = call

    @answer.register
    def _wait_and_read(self, request: m.WaitAndRead) -> m.Waited:
        self._runnable.before_call()
        waited, read, reread = wait_and_read(self._timer, self._runnable.read)
        return m.Waited(seconds=waited, read_seconds=read, reread_seconds=reread)

    @answer.register
    def _profile(self, request: m.ProfileHost) -> m.Profiled:
        return m.Profiled(profile=profile_calls(self._timer, request.file))

    @answer.register
    def _list_kernels(self, request: m.ListKernels) -> m.Listed:
        return list_kernels(self._adapter, self._timer, request.seconds)

    @answer.register
    def _release(self, request: m.Release) -> m.Done:
        vars(self).pop("_runnable", None)
        vars(self).pop("_timer", None)
        self._untouched = None
        self._side = None
        self._kept = []
        if request.collect:
            gc.collect()
        if request.trim:
            release_free_memory()
        return m.Done()
