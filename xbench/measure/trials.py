"""Short comparisons between targets that come and go, for a search or an experiment."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from math import inf
from pathlib import Path

from xbench.lowering.case import Case
from xbench.measure.checking import SuiteChecker
from xbench.measure.effort import Effort
from xbench.measure.executor import WorkerExecutor
from xbench.measure.records import Findings, Measurement, Record, Side, Use, live
from xbench.measure.scheduler import Allowance, Scheduler
from xbench.plugin.discovery import Plugins
from xbench.runtime.client import Client, Failure, start_workers
from xbench.runtime.messages import Build, Call, Start
from xbench.spec.targets import Target

_LEAST_START_SECONDS = 30.0
# Each holds a framework's memory.
_MOST_IDLE = 10
_GLANCED_CALLS, _GLANCE_SECONDS = 3, 0.2


class _Unchecked(SuiteChecker):
    def after_timing(self, sides: Sequence[Side]) -> None:
        pass


class Trials:
    def __init__(
        self, plugins: Plugins, folder: Path, timeout: float, echo: Callable[[str], None] | None
    ) -> None:
        self._plugins, self._folder, self._timeout, self._echo = plugins, folder, timeout, echo
        self.clients: dict[str, Client] = {}
        self._idle: list[Client] = []
        self.findings = Findings()
        # What each new target's workers are asked first.
        self.opening = Start()
        self._numbers = count()

    def start(self, targets: Iterable[Target], limit: float | None = None) -> dict[str, Failure]:
        """Those that are not running yet. Returns why any did not start, by its id.

        With a `limit`, no request to them may take longer from now on."""
        new = []
        for target in targets:
            if target.id not in self.clients:
                new.append(self._client_for(target))
                self.clients[target.id], new[-1].start = new[-1], self.opening
            if limit:
                client = self.clients[target.id]
                client.timeout = min(limit, self._timeout)
                client.start_timeout = max(client.timeout, _LEAST_START_SECONDS)
        failures = start_workers(new)
        for name, failure in failures.items():
            if failure.status == "unsupported":  # its worker refused, and its server is sound
                self.release([name])
            else:
                self.clients.pop(name).close()
        return failures

    def lift_limit(self, target: Target) -> None:
        if target.id in self.clients:
            self.clients[target.id].timeout = self._timeout

    def _client_for(self, target: Target) -> Client:
        for client in (client for client in self._idle if client.can_serve(target)):
            self._idle.remove(client)
            client.target = target
            return client
        folder = self._folder / f"trial{next(self._numbers)}"
        return Client(target, self._plugins, folder, self._timeout, self._echo)

    def release(self, ids: Iterable[str]) -> None:
        """Their servers may then serve other targets."""
        for name in [name for name in ids if name in self.clients]:
            self._idle.append(self.clients.pop(name))
            self._idle[-1].end_worker()
        while len(self._idle) > _MOST_IDLE:
            self._idle.pop(0).close()

    def close(self) -> None:
        for client in (*self.clients.values(), *self._idle):
            client.close()

    def glance(self, m: Measurement) -> dict[str, float]:
        """The time of one call on each target: rough, unchecked, and for no user to see."""
        sides = m.sides([self.clients[name].target for name in m.live])
        checker = _Unchecked([self.clients[name] for name in m.live])
        built = checker.together({side: Build(case=side.case.encode()) for side in sides})
        # A first call may compile, which the targets can do at once.
        checker.together({side: Call() for side in built if not built[side].ready})
        found = {}
        for side in live(sides):
            with side.failing_alone():
                client = self.clients[side.target.id]
                times = [client.ask(Call()).usage.seconds]
                while len(times) < _GLANCED_CALLS and sum(times) < _GLANCE_SECONDS:
                    times.append(client.ask(Call()).usage.seconds)
                found[side.target.id] = min(times)
        return found

    def take_round(
        self, cases: Sequence[Measurement], before_case: Callable[[str], None], check: bool = True
    ) -> None:
        """One more for each, on fresh workers. A time that is not checked is for no user to see."""
        ids = dict.fromkeys(target for m in cases for target in m.live)
        if not (clients := [self.clients[name] for name in ids]):
            return
        for m in cases:
            m.checked |= not check
        checker = (SuiteChecker if check else _Unchecked)(clients)
        executor = WorkerExecutor(clients, checker, self.findings, start_seconds=inf)
        Scheduler(executor, [cases], Effort(), Allowance(), before_case).add_round()


def measurement(case: Case, name: str, targets: Iterable[Target]) -> Measurement:
    use = Use(name, name, is_answer=True, is_part=False)
    return Measurement(case, name, {target.id: Record() for target in targets}, [use])
