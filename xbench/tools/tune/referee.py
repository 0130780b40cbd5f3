"""Time candidates against the best so far, check a winner, and note why the others are out.

Candidates are timed unchecked, since most of them lose.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from time import monotonic
from typing import Any

from xbench.engine.cases import TimedCase
from xbench.engine.records import Record
from xbench.engine.trials import Trials, measurement
from xbench.engine.workers.client import Failure
from xbench.spec.targets import Target
from xbench.stats.intervals import MARGIN
from xbench.tools.tune.contest import Contest

_LEAST_LIMIT_SECONDS, _CALLS_IN_A_LIMIT = 10.0, 10
# In place of a setting, for a candidate that is no single change.
UNNAMED = ""
NO_TIME = "the time ran out"


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Clock:
    """When timing must end, and when a winner's check must."""

    search_ends: float
    checks_end: float
    progress: Callable[[str], None]

    def tick(self, text: str, checking: bool = False) -> None:
        if monotonic() > (self.checks_end if checking else self.search_ends):
            raise OutOfTime
        self.progress(text)


@dataclass
class WeightedCase:
    """A case, and what a second of it weighs. All benchmarks weigh the same."""

    case: Any
    name: str
    weight: float


class Referee:
    def __init__(self, stock: Target, trials: Trials, clock: Clock) -> None:
        self._stock, self._trials, self._clock = stock, trials, clock
        # Why each was dropped, by its setting. Those that failed are not tried again.
        self.dropped: dict[str, str] = {}
        self.failed: dict[str, str] = {}
        self.longest_call = 0.0
        self._mine = {stock.id}

    def glance(self, case: TimedCase, name: str) -> float | None:
        """A rough time of the target as written, before any contest. None if it fails."""
        self._clock.tick(f"{self._stock.id}: {name}")
        return self._trials.glance(measurement(case, name, [self._stock])).get(self._stock.id)

    def _unfailed(self, rivals: Mapping[str, Target]) -> dict[str, Target]:
        return {k: rival for k, rival in rivals.items() if k == UNNAMED or k not in self.failed}

    def checked_winner(
        self, parts: Sequence[WeightedCase], holder: Target, rivals: Mapping[str, Target]
    ) -> Generator[None, None, tuple[Target, Contest] | None]:
        """`rivals` are by their settings."""
        rivals = self._unfailed(rivals)
        while rivals:
            contest = yield from self.contest(parts, holder, rivals)
            label = next((k for k, rival in rivals.items() if rival.id == contest.winner), None)
            if label is None:
                break
            self.dropped[label] = "it was faster, but the time ran out before it was checked"
            if not (failed := (yield from self._check(parts, rivals[label]))):
                self.dropped[label] = "a later change did better without it"
                return rivals[label], contest
            self.failed[label] = _reason(failed.status, failed.message)
            del rivals[label]
            rivals = {
                label: rival
                for label, rival in rivals.items()
                if label not in self.failed and contest.ratio(rival.id) < 1
            }
        return None

    def contest(
        self, parts: Sequence[WeightedCase], holder: Target, rivals: Mapping[str, Target]
    ) -> Generator[None, None, Contest]:
        if not (rivals := self._unfailed(rivals)):
            return Contest(holder.id)
        labels, targets = {rival.id: k for k, rival in rivals.items()}, [holder, *rivals.values()]
        self._clock.tick(f"{self._stock.id}: starting candidates")
        self._admit(parts, targets)
        failures = {name: _reason(f.status, str(f)) for name, f in self._start(targets).items()}
        contest = Contest(holder.id, running=[t.id for t in targets if t.id not in failures])
        cases = [measurement(part.case, part.name, targets) for part in parts]

        def weighed(seconds: Sequence[float]) -> float:
            return sum(part.weight * taken for part, taken in zip(parts, seconds, strict=True))

        def drop_failed() -> None:
            """At once, or one that hangs would hang on every case."""
            for m in cases:
                for name, record in m.records.items():
                    if record.status != "ok":
                        failures[name] = _reason(record.status, record.message)
            for m in cases:
                m.records = {n: m.records[n] for n in contest.running if n not in failures}

        def before_case(name: str) -> None:
            self._clock.tick(f"{self._stock.id}: {len(contest.running)} candidates on {name}")
            drop_failed()

        try:
            rough = []
            for m in cases:
                before_case(m.name)
                rough.append(self._trials.glance(m))
                yield
            drop_failed()
            contest.screen(
                {name: weighed([one[name] for one in rough]) for name in cases[0].records}
            )
            while contest.running:
                drop_failed()
                self._trials.take_round(cases, before_case, None)
                drop_failed()
                times = {
                    n: [median(m.records[n].samples[-1]) for m in cases] for n in cases[0].records
                }
                contest.add_round({name: weighed(own) for name, own in times.items()})
                yield
        finally:
            for name, label in labels.items():
                if name in failures:
                    self.failed[label] = failures[name]
                elif not (name in contest.running and label in self.dropped):
                    self.dropped[label] = _loss(contest, name)
        return contest

    def _admit(self, parts: Sequence[WeightedCase], targets: Sequence[Target]) -> None:
        """Get ready for these targets to run the parts, before they are started."""

    def _check(
        self, parts: Sequence[WeightedCase], target: Target
    ) -> Generator[None, None, Record | None]:
        """Return the record of the first case that fails on the target, which is running."""
        raise NotImplementedError

    def _start(self, targets: Sequence[Target]) -> dict[str, Failure]:
        """The first is the holder."""
        self.release()
        self._mine.update(target.id for target in targets)
        # One candidate that hangs must leave time for the others.
        half = (self._clock.search_ends - monotonic()) / 2
        limit = max(half, _LEAST_LIMIT_SECONDS, _CALLS_IN_A_LIMIT * self.longest_call)
        failures = self._trials.fleet.start(targets, round(limit))
        self._trials.fleet.lift_limit(targets[0])
        return failures

    def release(self) -> None:
        self._trials.fleet.release(sorted(self._mine))
        self._mine.clear()


def _reason(status: str, message: str | None) -> str:
    if status == "timeout":
        return f"timeout: {(message or '').partition(';')[0]}; a larger --budget gives it longer"
    return f"{status}: {message}"


def _loss(contest: Contest, name: str) -> str:
    """Without a figure, as its times were not checked."""
    if name in contest.running or contest.holder not in contest.rough:
        return NO_TIME if contest.running else "the target itself fails here"
    if contest.winner and contest.ratio(name) < 1 - MARGIN:
        return "another candidate was faster"
    return "slower" if contest.ratio(name) > 1 + MARGIN else "no clear gain"
