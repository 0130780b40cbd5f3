"""Short comparisons between targets that come and go, for a search or an experiment."""

from collections.abc import Callable, Iterable, Sequence
from math import inf

from xbench.engine.cases import TimedCase
from xbench.engine.checking import Checker
from xbench.engine.effort import Effort
from xbench.engine.executor import WorkerExecutor
from xbench.engine.records import Findings, Measurement, Record, RowRole, Side, live
from xbench.engine.scheduler import Allowance, Scheduler
from xbench.engine.workers.client import Client
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workers.messages import Build, Call
from xbench.spec.targets import Target

NewChecker = Callable[[Sequence[Client]], Checker]
_GLANCED_CALLS = 3
_GLANCE_SECONDS = 0.2


class _Unchecked(Checker):
    """A checker that checks nothing, so that a round only builds and times its cases."""

    def host_bytes(self, sides: Sequence[Side]) -> int:
        return sum(side.case.bytes for side in sides)

    def after_timing(self, sides: Sequence[Side]) -> None:
        pass

    def after_release(self, sides: Sequence[Side], first_round: bool) -> None:
        pass


class Trials:
    """Times cases one round at a time on a fleet's targets, for `tune` and `explain`."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.findings = Findings()

    def glance(self, m: Measurement) -> dict[str, float]:
        """Return a rough time of one call, by target id. It is unchecked, so no user may see it."""
        sides = m.sides([self.fleet.by_id[name].target for name in m.live])
        checker = _Unchecked([self.fleet.by_id[name] for name in m.live])
        built = checker.together({side: Build(case=side.case.encode()) for side in sides})
        # A first call may compile, which the targets can do at once.
        checker.together({side: Call() for side in built if not built[side].ready})
        found = {}
        for side in live(sides):
            with side.catching_failure():
                client = self.fleet.by_id[side.target.id]
                times = [client.ask(Call()).usage.seconds]
                while len(times) < _GLANCED_CALLS and sum(times) < _GLANCE_SECONDS:
                    times.append(client.ask(Call()).usage.seconds)
                found[side.target.id] = min(times)
        return found

    def take_round(
        self,
        cases: Sequence[Measurement],
        before_case: Callable[[str], None],
        new_checker: NewChecker | None,
    ) -> None:
        """Run one more round of each case, on fresh workers. Without `new_checker` the results are
        not checked, so no user may see the times."""
        ids = dict.fromkeys(target for m in cases for target in m.live)
        if not (clients := [self.fleet.by_id[name] for name in ids]):
            return
        if new_checker is None:
            for m in cases:
                m.checked = True
        checker = (new_checker or _Unchecked)(clients)
        executor = WorkerExecutor(clients, checker, self.findings, start_seconds=inf)
        Scheduler(executor, [cases], Effort(), Allowance(), before_case).add_round()


def measurement(case: TimedCase, name: str, targets: Iterable[Target]) -> Measurement:
    """Return an empty measurement of a case on these targets, to be sampled like a main row."""
    use = RowRole(name, name, is_main=True, is_part=False)
    return Measurement(case, name, {target.id: Record() for target in targets}, [use])
