"""Time tuning candidates against the best so far, check a winner, and note why the others lost.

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

# A candidate's timeout is at least this long, and allows at least this many of the longest call.
_MIN_TIMEOUT_SECONDS = 10.0
_MIN_CALLS_PER_TIMEOUT = 10
# This labels a candidate that is not a change of one single setting.
UNNAMED = ""
TIME_RAN_OUT = "the time ran out"


class OutOfTime(Exception):
    """Raised when a tuning search has used up its share of the time budget."""

    pass


@dataclass(frozen=True)
class Deadlines:
    """Holds the times by which a tuning search, and then the check of a winner, must end."""

    search_ends: float
    checks_end: float
    progress: Callable[[str], None]

    def tick(self, text: str, checking: bool = False) -> None:
        """Show `text` as progress, or raise OutOfTime if the deadline has passed."""
        if monotonic() > (self.checks_end if checking else self.search_ends):
            raise OutOfTime
        self.progress(text)


@dataclass
class WeightedCase:
    """Holds a case to time, and the factor by which its seconds count in a candidate's total. The
    factors make all benchmarks count equally."""

    case: Any
    name: str
    weight: float


class Referee:
    """The base class that starts and times the tuning candidates of one target, and checks
    winners."""

    def __init__(self, original: Target, trials: Trials, deadlines: Deadlines) -> None:
        self._original = original
        self._trials = trials
        self._deadlines = deadlines
        # These say why each candidate lost or failed, by its setting. Failed ones are not retried.
        self.dropped: dict[str, str] = {}
        self.failed: dict[str, str] = {}
        self.longest_call = 0.0
        self._started_ids = {original.id}

    def rough_time(self, case: TimedCase, name: str) -> float | None:
        """Return the rough time of a case on the untuned target, or None if the case fails."""
        self._deadlines.tick(f"{self._original.id}: {name}")
        return self._trials.glance(measurement(case, name, [self._original])).get(self._original.id)

    def _without_failed(self, rivals: Mapping[str, Target]) -> dict[str, Target]:
        return {k: rival for k, rival in rivals.items() if k == UNNAMED or k not in self.failed}

    def checked_winner(
        self, parts: Sequence[WeightedCase], incumbent: Target, rivals: Mapping[str, Target]
    ) -> Generator[None, None, tuple[Target, Contest] | None]:
        """Return the fastest rival that beats the incumbent and passes the check, with its contest,
        or None. `rivals` are keyed by the text of their settings."""
        rivals = self._without_failed(rivals)
        while rivals:
            contest = yield from self.contest(parts, incumbent, rivals)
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
        self, parts: Sequence[WeightedCase], incumbent: Target, rivals: Mapping[str, Target]
    ) -> Generator[None, None, Contest]:
        """Time the rivals against the incumbent, unchecked, until the contest is decided."""
        if not (rivals := self._without_failed(rivals)):
            return Contest(incumbent.id)
        labels = {rival.id: label for label, rival in rivals.items()}
        targets = [incumbent, *rivals.values()]
        self._deadlines.tick(f"{self._original.id}: starting candidates")
        self._prepare_targets(parts, targets)
        failures = {name: _reason(f.status, str(f)) for name, f in self._start(targets).items()}
        contest = Contest(incumbent.id, running=[t.id for t in targets if t.id not in failures])
        cases = [measurement(part.case, part.name, targets) for part in parts]

        def weighted_sum(seconds: Sequence[float]) -> float:
            return sum(part.weight * taken for part, taken in zip(parts, seconds, strict=True))

        def drop_failed() -> None:
            """Drop failed candidates at once, or one that hangs would hang on every case."""
            for m in cases:
                for name, record in m.records.items():
                    if record.status != "ok":
                        failures[name] = _reason(record.status, record.message)
            for m in cases:
                m.records = {n: m.records[n] for n in contest.running if n not in failures}

        def before_case(name: str) -> None:
            self._deadlines.tick(
                f"{self._original.id}: {len(contest.running)} candidates on {name}"
            )
            drop_failed()

        try:
            rough = []
            for m in cases:
                before_case(m.name)
                rough.append(self._trials.glance(m))
                yield
            drop_failed()
            contest.screen(
                {name: weighted_sum([one[name] for one in rough]) for name in cases[0].records}
            )
            while contest.running:
                drop_failed()
                self._trials.take_round(cases, before_case, None)
                drop_failed()
                times = {
                    n: [median(m.records[n].samples[-1]) for m in cases] for n in cases[0].records
                }
                contest.add_round({name: weighted_sum(own) for name, own in times.items()})
                yield
        finally:
            for name, label in labels.items():
                if name in failures:
                    self.failed[label] = failures[name]
                elif not (name in contest.running and label in self.dropped):
                    self.dropped[label] = _reason_for_loss(contest, name)
        return contest

    def _prepare_targets(self, parts: Sequence[WeightedCase], targets: Sequence[Target]) -> None:
        """Prepare for the targets to run the given cases, before the targets are started."""

    def _check(
        self, parts: Sequence[WeightedCase], target: Target
    ) -> Generator[None, None, Record | None]:
        """Return the record of the first case that fails on the target, which is running."""
        raise NotImplementedError

    def _start(self, targets: Sequence[Target]) -> dict[str, Failure]:
        """Start the targets in place of the previous ones, and return any failures by id. The first
        target is the best so far, and keeps the run's usual timeout."""
        self.release()
        self._started_ids.update(target.id for target in targets)
        # One candidate that hangs must leave time for the others.
        half = (self._deadlines.search_ends - monotonic()) / 2
        limit = max(half, _MIN_TIMEOUT_SECONDS, _MIN_CALLS_PER_TIMEOUT * self.longest_call)
        failures = self._trials.fleet.start(targets, round(limit))
        self._trials.fleet.lift_limit(targets[0])
        return failures

    def release(self) -> None:
        """Release the worker processes of the targets that are being timed for this search."""
        self._trials.fleet.release(sorted(self._started_ids))
        self._started_ids.clear()


def _reason(status: str, message: str | None) -> str:
    if status == "timeout":
        return f"timeout: {(message or '').partition(';')[0]}; a larger --budget gives it longer"
    return f"{status}: {message}"


def _reason_for_loss(contest: Contest, name: str) -> str:
    """Say why a candidate did not win. The text has no figure, as its times were not checked."""
    if name in contest.running or contest.incumbent not in contest.rough:
        return TIME_RAN_OUT if contest.running else "the target itself fails here"
    if contest.winner and contest.ratio(name) < 1 - MARGIN:
        return "another candidate was faster"
    return "slower" if contest.ratio(name) > 1 + MARGIN else "no clear gain"
