"""The real `Executor`: it starts workers, and builds, checks, times and releases cases in them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import monotonic, sleep

from xbench.engine.checking import Checker
from xbench.engine.records import Findings, Side, live
from xbench.engine.workers import messages as m
from xbench.engine.workers.client import Client, Failure, ask_together, start_workers
from xbench.engine.workers.timing import SLOW_CALL_SECONDS
from xbench.host.load import Load, LoadMeter
from xbench.host.machine import available_bytes, usable_cpus
from xbench.host.probe import drift_probe
from xbench.host.quiet import QuietWaiter, loop_seconds

# After a case that needs this much memory, workers collect garbage, and return free memory.
_COLLECT_ABOVE_BYTES = 2**26
_TRIM_ABOVE_BYTES = 2**30
# Servers are restarted once they have run for this many times as long as they took to start.
_SERVER_LIFETIME_IN_STARTS = 30
# When more than this share of a device's memory is in use, the worker is ended after its case.
_MAX_DEVICE_MEMORY_USED = 0.5
# A row's peak memory is read repeatedly for this long, or for longer under a gate on memory.
_MEMORY_SECONDS = 0.01
_GATED_MEMORY_SECONDS = 1.0
_MOST_MEMORY_READINGS = 30


class WorkerExecutor:
    """Carries out the scheduler's rounds in worker processes. `sampler.Executor` describes its
    methods."""

    def __init__(
        self,
        clients: Sequence[Client],
        checker: Checker,
        findings: Findings,
        start_seconds: float,
        gates_memory: bool = False,
    ) -> None:
        """Take a client for each target. `start_seconds` is how long their servers took to
        start."""
        self._start_seconds = start_seconds
        self._servers_started = monotonic()
        self._generation = 0
        self._clients = {client.target.id: client for client in clients}
        self.targets = [client.target for client in clients]
        self._findings = findings
        self._threads = max(target.threads for target in self.targets)
        self._cpus = usable_cpus()[: self._threads]
        self._checker = checker
        self._quiet = QuietWaiter(partial(loop_seconds, self._threads))
        self._gates_memory = gates_memory
        # Targets on a device whose memory is running out.
        self._low_on_memory: set[str] = set()

    def now(self) -> float:
        return monotonic()

    def pause(self, seconds: float) -> None:
        sleep(seconds)

    def probe(self, wait: bool) -> float | None:
        if not any(target.device.is_host for target in self.targets):
            return None
        return self._quiet.wait() if wait else loop_seconds(self._threads)

    def load_meter(self) -> Callable[[float], Load]:
        return LoadMeter(self._cpus).read

    @contextmanager
    def fresh_workers(self, seconds_left: float) -> Iterator[int]:
        clients = list(self._clients.values())
        now = monotonic()
        for client in clients:
            client.end_worker()
        if len(self.targets) == 1:  # Its samples wait for a quiet machine, so this probe must too.
            self.probe(wait=True)
        for name, seconds in drift_probe(self._threads).items():
            self._findings.probe[name].append(float(f"{seconds:.4g}"))
        # Workers share their server's bias, so a long run restarts its servers when that is cheap.
        lifetime = _SERVER_LIFETIME_IN_STARTS * self._start_seconds
        if min(now - self._servers_started, 2 * seconds_left) > lifetime:
            self._generation += 1
            self._servers_started = now
            for client in clients:
                client.renew_server()
        start_workers(clients)
        yield self._generation

    def time(self, side: Side, request: m.Request[m.Timed]) -> m.Timed:
        reply = self._clients[side.target.id].ask(request)
        if reply.device and (reply.device.memory_used or 0) > _MAX_DEVICE_MEMORY_USED:
            self._low_on_memory.add(side.target.id)
        return reply

    @contextmanager
    def built(self, sides: Sequence[Side], check: bool) -> Iterator[None]:
        needed = self._checker.host_bytes(sides)
        if check and needed > available_bytes():
            sizes = f"{needed / 1e9:,.1f} GB and {available_bytes() / 1e9:,.1f} GB are free"
            for side in sides:
                message = f"needs at least {sizes}; use a smaller --batch"
                side.record.fail(Failure("out_of_memory", message))
            yield
            return
        if check:
            self._checker.before_timing(sides)
        else:
            self._rebuild(sides)
        yield
        if check:
            # The check replaces the inputs next, and JAX may free the old ones during a later call.
            self._measure_memory(sides)
        self._checker.after_timing(sides)
        release = m.Release(
            collect=check or needed > _COLLECT_ABOVE_BYTES, trim=needed > _TRIM_ABOVE_BYTES
        )
        ask_together({self._clients[side.target.id]: release for side in sides})
        self._checker.after_release(sides, check)
        # A suspended worker keeps its pool of device memory, and only its end frees that.
        while self._low_on_memory:
            self._clients[self._low_on_memory.pop()].end_worker()

    def _measure_memory(self, sides: Sequence[Side]) -> None:
        for side in live(sides):
            # A slow program that was compiled ahead keeps the reading of its first call.
            if side.first and side.first.seconds > SLOW_CALL_SECONDS and not self._gates_memory:
                continue
            with side.catching_failure():
                side.record.readings["peak_bytes"] = self._peak_bytes(side)

    def _peak_bytes(self, side: Side) -> float | None:
        """Return the peak memory of a call, or None if it cannot be read. Take several readings,
        since one is low when the call's threads happen not to overlap."""
        readings: list[float] = []
        end = monotonic() + (_GATED_MEMORY_SECONDS if self._gates_memory else _MEMORY_SECONDS)
        while not readings or (monotonic() < end and len(readings) < _MOST_MEMORY_READINGS):
            reply = self._clients[side.target.id].ask(m.Call(measure_memory=True, keep=True))
            if (peak := reply.readings["peak_bytes"]) is None:
                return None
            readings.append(peak)
        # The highest of many readings may include something that a library allocates only once.
        return sorted(readings)[-2 if len(readings) > 3 else -1]

    def _rebuild(self, sides: Sequence[Side]) -> None:
        """Build a case that has already passed its check, and call it once on each target."""
        together = self._checker.together
        built = together({side: m.Build(case=side.case.encode()) for side in sides})
        calls = {
            side: m.Call(keep=(side.record.seconds or 0) > SLOW_CALL_SECONDS) for side in built
        }
        # A slow first call may serve as a sample, so it needs the machine to itself.
        alone = [side for side in built if built[side].ready and calls[side].keep]
        together({side: call for side, call in calls.items() if side not in alone})
        for side in alone:
            with side.catching_failure():
                side.first = self._clients[side.target.id].ask(calls[side]).usage
