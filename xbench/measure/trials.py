"""Short comparisons between targets that come and go, for a search or an experiment."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from math import inf
from pathlib import Path

from xbench.lowering.case import Case
from xbench.measure.checking import SuiteChecker
from xbench.measure.effort import Effort
from xbench.measure.executor import WorkerExecutor
from xbench.measure.records import Findings, Measurement, Record, Side, Use
from xbench.measure.scheduler import Allowance, Scheduler
from xbench.plugin.discovery import Plugins
from xbench.runtime.client import Client, Failure, start_workers
from xbench.runtime.messages import Start
from xbench.spec.targets import Target

_LEAST_START_SECONDS = 30.0


class _Unchecked(SuiteChecker):
    def after_timing(self, sides: Sequence[Side]) -> None:
        pass


class Trials:
    def __init__(
        self, plugins: Plugins, folder: Path, timeout: float, echo: Callable[[str], None] | None
    ) -> None:
        self._plugins, self._folder, self._timeout, self._echo = plugins, folder, timeout, echo
        self.clients: dict[str, Client] = {}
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
                folder = self._folder / f"trial{next(self._numbers)}"
                new.append(Client(target, self._plugins, folder, self._timeout, self._echo))
                self.clients[target.id], new[-1].start = new[-1], self.opening
            if limit:
                client = self.clients[target.id]
                client.timeout = min(limit, self._timeout)
                client.start_timeout = max(client.timeout, _LEAST_START_SECONDS)
        failures = start_workers(new)
        self.stop(failures)
        return failures

    def stop(self, ids: Iterable[str]) -> None:
        for name in [name for name in ids if name in self.clients]:
            self.clients.pop(name).close()

    def close(self) -> None:
        self.stop(self.clients)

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
