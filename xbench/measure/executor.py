"""What the scheduler needs done, done by real workers: start, build, check, time and release."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf
from time import monotonic
from traceback import format_exc

from xbench.errors import one_line
from xbench.host.load import Load, LoadMeter
from xbench.host.machine import available_bytes, usable_cpus
from xbench.host.probe import drift_probe
from xbench.lowering.case import Case
from xbench.measure.footprint import host_bytes
from xbench.measure.records import Findings, Record, Side, live
from xbench.plugin.adapter import Unsupported
from xbench.runtime import messages as m
from xbench.runtime.arrays import take_arrays
from xbench.runtime.client import Client, Failure, ask_together, start_workers
from xbench.runtime.timing import DEAR_SECONDS
from xbench.verify.base import Check, Observation
from xbench.verify.choice import check_for, combined
from xbench.verify.tolerance import Outcome
from xbench.verify.wiring import WiringCheck, disagreements

_SMALL_BYTES, _LARGE_BYTES = 2**26, 2**30
# In multiples of the time that servers take to start.
_SERVER_LIFE = 30
# A plugin's op brings its own reference, which may be at fault.
_REFERENCE_ERRORS = (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError)


class WorkerExecutor:
    def __init__(
        self, clients: Sequence[Client], findings: Findings, start_seconds: float = inf
    ) -> None:
        """`start_seconds` is how long their servers took to start."""
        self._start_seconds, self._servers_started, self._generation = start_seconds, monotonic(), 0
        self._clients = {client.target.id: client for client in clients}
        self.targets = [client.target for client in clients]
        self._findings = findings
        self._threads = max(target.threads for target in self.targets)
        self._cpus = usable_cpus()[: self._threads]
        self._outcomes: dict[tuple[str, str], Outcome | None] = {}

    def now(self) -> float:
        return monotonic()

    def load_meter(self) -> Callable[[float], Load]:
        return LoadMeter(self._cpus).read

    @contextmanager
    def fresh_workers(self, seconds_left: float) -> Iterator[int]:
        clients, now = list(self._clients.values()), monotonic()
        for client in clients:
            client.end_worker()
        for name, seconds in drift_probe(self._threads).items():
            self._findings.probe[name].append(float(f"{seconds:.4g}"))
        # Workers share their server's luck, so a long run has several, at a small part of its time.
        worthwhile = _SERVER_LIFE * self._start_seconds
        if min(now - self._servers_started, 2 * seconds_left) > worthwhile:
            self._generation, self._servers_started = self._generation + 1, now
            for client in clients:
                client.renew_server()
        start_workers(clients)
        yield self._generation

    def time(self, side: Side, request: m.Request[m.Timed]) -> m.Timed:
        return self._clients[side.target.id].ask(request)

    @contextmanager
    def built(self, sides: Sequence[Side], check: bool) -> Iterator[None]:
        needed = host_bytes([side.case for side in sides], [side.target.device for side in sides])
        if check and needed > available_bytes():
            sizes = f"{needed / 1e9:,.1f} GB and {available_bytes() / 1e9:,.1f} GB are free"
            for side in sides:
                message = f"needs at least {sizes}; use a smaller --batch"
                side.record.fail(Failure("out_of_memory", message))
            yield
            return
        (self.check if check else self._rebuild)(sides)
        yield
        for side in live(sides):
            with side.failing_alone():
                if side.unweighed:
                    reply = self._clients[side.target.id].ask(m.Call(weigh=True))
                    side.record.readings |= reply.readings
        release = m.Release(collect=check or needed > _SMALL_BYTES, trim=needed > _LARGE_BYTES)
        ask_together({self._clients[side.target.id]: release for side in sides})

    def _together(self, asked: Mapping[Side, m.Request[m.Reply]]) -> dict[Side, m.Reply]:
        """The replies of the sides that did not fail."""
        replies = ask_together({self._clients[s.target.id]: r for s, r in asked.items()})
        found = {}
        for side in asked:
            reply = replies[self._clients[side.target.id]]
            if isinstance(reply, Failure):
                side.record.fail(reply)
            else:
                found[side] = reply
        return found

    def _rebuild(self, sides: Sequence[Side]) -> None:
        """Build cases that have passed their check, and call each once."""
        built = self._together({side: m.Build(case=side.case.encode()) for side in sides})
        alone = [s for s in built if built[s].ready and (s.record.seconds or 0) > DEAR_SECONDS]
        self._together({side: m.Call() for side in built if side not in alone})
        for side in alone:
            with side.failing_alone():
                side.first = self._clients[side.target.id].ask(m.Call()).usage

    def check(self, sides: Sequence[Side]) -> None:
        """Build each side's case, and hold what its first calls give against the reference."""
        checks = {side.case.dtype: check_for(side.case) for side in sides}
        summaries: dict[str, Observation] = {}
        for side in sides:
            with side.failing_alone():
                try:
                    summaries[side.target.id] = self._check(side, checks[side.case.dtype])
                except MemoryError:
                    message = "its reference does not fit; use a smaller --batch"
                    raise Failure("out_of_memory", message) from None
                except _REFERENCE_ERRORS as error:
                    message, details = f"its reference failed: {one_line(error)}", format_exc()
                    raise self._clients[side.target.id].failure(
                        "error", message, None, details
                    ) from None
        float32 = checks.get("float32")
        if isinstance(float32, WiringCheck) and float32.comparable_across_targets:
            alike = {
                side.target.id: side
                for side in live(sides)
                if side.case.dtype == "float32" and not side.target.tf32
            }
            for target, message in disagreements({t: summaries[t] for t in alike}).items():
                alike[target].record.fail(self._clients[target].failure("mismatch", message))

    def _check(self, side: Side, check: Check) -> Observation:
        """Returns the first call's summary, if the check takes one."""
        client, record = self._clients[side.target.id], side.record
        before = self._before(check, client)
        if before:
            _record_check(client, record, before)
        built = client.ask(m.Build(case=side.case.encode(), checked=True))
        call = m.Call(show="summary" if check.summarized else "arrays")
        first = client.ask(m.Call(show=call.show, weigh=built.ready))
        replies = [first, *(client.ask(call) for _ in range(check.calls - 1))]
        observed = [take_arrays(reply.arrays) for reply in replies]
        _record_check(client, record, combined(before, check.judge(observed, side.target.tf32)))
        side.first = first.usage if built.ready else None
        side.unweighed = not (built.ready and first.usage.seconds > DEAR_SECONDS)
        record.readings |= first.readings
        record.readings.setdefault("first_call_seconds", built.seconds + first.usage.seconds)
        return observed[0] if check.summarized else {}

    def _before(self, check: Check, client: Client) -> Outcome | None:
        key = (client.target.id, check.before_key)
        if key not in self._outcomes:
            try:
                self._outcomes[key] = check.before(partial(_side_run, client), client.target.tf32)
            except Unsupported as reason:
                failure = reason.__cause__
                raise failure if isinstance(failure, Failure) else reason from None
        return self._outcomes[key]


def _side_run(client: Client, case: Case, calls: int) -> Observation:
    try:
        return take_arrays(client.ask(m.SideRun(case=case.encode(), calls=calls)).arrays)
    except Failure as failure:
        if failure.status == "unsupported":
            raise Unsupported(str(failure)) from failure
        raise


def _record_check(client: Client, record: Record, outcome: Outcome) -> None:
    record.check, record.check_error = outcome.check, outcome.error
    if outcome.failure:
        raise client.failure("mismatch", outcome.failure)
