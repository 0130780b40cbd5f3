"""What the scheduler needs done, done by real workers: start, build, check, time and release."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Literal

from xbench.errors import one_line
from xbench.host.load import LoadMeter
from xbench.host.machine import available_bytes, usable_cpus
from xbench.host.probe import drift_probe
from xbench.lowering.case import Case
from xbench.measure.footprint import host_bytes
from xbench.measure.records import Findings, Record, Side, live
from xbench.plugin.adapter import Unsupported
from xbench.runtime import messages as m
from xbench.runtime.arrays import take_arrays
from xbench.runtime.client import Client, Failure, start_workers
from xbench.runtime.timing import LONG_SECONDS
from xbench.verify.base import Check, Observation
from xbench.verify.choice import check_for, combined
from xbench.verify.tolerance import Outcome
from xbench.verify.wiring import WiringCheck, disagreements

_LARGE_BYTES = 2**30
# A plugin's op brings its own reference, which may be at fault.
_REFERENCE_ERRORS = (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError)


class WorkerExecutor:
    def __init__(self, clients: Sequence[Client], findings: Findings) -> None:
        self._clients = {client.target.id: client for client in clients}
        self.targets = [client.target for client in clients]
        self._findings = findings
        self._threads = max(target.threads for target in self.targets)
        self._cpus = usable_cpus()[: self._threads]
        self._outcomes: dict[tuple[str, str], Outcome | None] = {}

    def now(self) -> float:
        return monotonic()

    def load_meter(self) -> LoadMeter:
        return LoadMeter(self._cpus)

    @contextmanager
    def fresh_workers(self) -> Iterator[None]:
        for name, seconds in drift_probe(self._threads).items():
            self._findings.probe[name].append(float(f"{seconds:.4g}"))
        start_workers(list(self._clients.values()))
        yield
        for client in self._clients.values():
            client.end_worker()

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
        self.prepare(sides, check)
        yield
        for side in live(sides):
            with side.failing_alone():
                if side.unweighed:
                    reply = self._clients[side.target.id].ask(m.Call(weigh=True))
                    side.record.readings |= reply.readings
        for side in sides:
            with suppress(Failure):
                self._clients[side.target.id].ask(m.Release(thoroughly=needed > _LARGE_BYTES))

    def prepare(self, sides: Sequence[Side], check: bool) -> None:
        """Build each side's case and call it once. With `check`, judge what it gives."""
        checks = {side.case.dtype: check_for(side.case) for side in sides} if check else {}
        summaries: dict[str, Observation] = {}
        for side in sides:
            with side.failing_alone():
                try:
                    summaries[side.target.id] = self._prepare(side, checks.get(side.case.dtype))
                except MemoryError:
                    message = "its reference does not fit; use a smaller --batch"
                    raise Failure("out_of_memory", message) from None
                except _REFERENCE_ERRORS as error:
                    raise Failure("error", f"its reference failed: {one_line(error)}") from None
        float32 = checks.get("float32")
        if isinstance(float32, WiringCheck) and float32.comparable_across_targets:
            alike = {
                side.target.id: side
                for side in live(sides)
                if side.case.dtype == "float32" and not side.target.tf32
            }
            for target, message in disagreements({t: summaries[t] for t in alike}).items():
                alike[target].record.fail(Failure("mismatch", message))

    def _prepare(self, side: Side, check: Check | None) -> Observation:
        """Returns the first call's summary, if the check takes one."""
        client, record = self._clients[side.target.id], side.record
        before = self._before(check, client) if check else None
        if before:
            _record_check(record, before)
        built = client.ask(m.Build(case=side.case.encode(), checked=bool(check)))
        show: Literal["summary", "arrays"] | None = None
        if check:
            show = "summary" if check.summarized else "arrays"
        first = client.ask(m.Call(show=show, weigh=bool(check) and built.ready))
        representative = built.ready and first.timed.usage.seconds > 2 * LONG_SECONDS
        side.unweighed = bool(check) and not representative
        if representative and not first.cold:
            side.taken, side.done = [first.timed], True
        if not check:
            return {}
        replies = [first, *(client.ask(m.Call(show=show)) for _ in range(check.calls - 1))]
        observed = [take_arrays(reply.arrays) for reply in replies]
        _record_check(record, combined(before, check.judge(observed, side.target.tf32)))
        record.readings |= first.readings
        record.readings.setdefault("first_call_seconds", built.seconds + first.timed.usage.seconds)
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


def _record_check(record: Record, outcome: Outcome) -> None:
    record.check, record.check_error = outcome.check, outcome.error
    if outcome.failure:
        raise Failure("mismatch", outcome.failure)
