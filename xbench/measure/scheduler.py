"""The measuring loop: rounds of fresh workers, the cases in a round, and the targets' turns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from statistics import median
from typing import Protocol

from xbench.host.load import LoadMeter
from xbench.measure.effort import MOST_ROUNDS, Effort, affordable
from xbench.measure.records import Job, Measurement, Side, live
from xbench.runtime.client import Failure
from xbench.runtime.messages import Request, Timed, Turn, WarmUp
from xbench.runtime.timing import LONG_SECONDS, SLICE_SECONDS
from xbench.spec.targets import Target

_TINY_SECONDS = 0.0002
_RETAKES = 1
RECOMPILED = "recompiled inside the clock; the kernel must not change its program between calls"


class Executor(Protocol):
    """All that the loop needs of the world."""

    targets: list[Target]

    def now(self) -> float: ...

    def load_meter(self) -> LoadMeter: ...

    def fresh_workers(self) -> AbstractContextManager[None]:
        """One round's."""

    def built(self, sides: Sequence[Side], check: bool) -> AbstractContextManager[None]:
        """Within it, each side's worker holds its case, or the side's record has failed."""

    def time(self, side: Side, request: Request[Timed]) -> Timed:
        """Raises Failure."""


def slices_for(seconds_per_call: float, sampling_seconds: float) -> int:
    if seconds_per_call > LONG_SECONDS:  # its warm-up call was its first sample
        return int(2 * sampling_seconds / seconds_per_call)
    if seconds_per_call < _TINY_SECONDS:  # a slice holds hundreds of its calls
        sampling_seconds /= 2
    return 2 * max(1, round(sampling_seconds / max(seconds_per_call, SLICE_SECONDS) / 2))


def turn_order(slices: Sequence[int]) -> Iterator[int]:
    """A B B A, so that a steady drift falls on all alike."""
    for turn in range(max(slices, default=0)):
        waiting = [index for index, count in enumerate(slices) if count > turn]
        yield from reversed(waiting) if turn % 2 else waiting


class Scheduler:
    def __init__(
        self, executor: Executor, effort: Effort, on_progress: Callable[[str], None]
    ) -> None:
        """`on_progress` is called between cases, with the name of the next."""
        self._executor, self._effort, self._on_progress = executor, effort, on_progress
        self._measurements: list[Measurement] = []
        # Retaking is given up while the load stays, or it would only treble the run.
        self._load_stays = False
        # By id(): the rounds that the second stage has granted.
        self._granted: dict[int, int] = {}
        self._start = self._executor.now()
        self._round_overhead = 0.0

    def run(self, jobs: Sequence[Job], elapsed: float = 0.0) -> None:
        """`elapsed` is the part of the budget that is spent already."""
        self._start = self._executor.now() - elapsed
        self._measurements = [measurement for job in jobs for measurement in job]
        rows = len(self._measurements) * len(self._executor.targets)
        self._sampling_seconds = self._effort.sampling_seconds(rows)
        for job in jobs:
            self._complete(job)
        if not self._effort.adaptive:
            return
        for measurement in self._measurements:
            measurement.pilot = measurement.pilot or measurement.rounds or None
        seconds = self._effort.second_stage_seconds(self._elapsed)
        self._grant(jobs, seconds)
        deadline = self._executor.now() + seconds
        for job in jobs:
            self._complete(job, deadline)

    @property
    def _elapsed(self) -> float:
        return self._executor.now() - self._start

    def _wanted(self, measurement: Measurement) -> int:
        """The rounds that it still lacks."""
        if not measurement.live:
            return 0
        if measurement.pilot is None:
            goal = self._effort.first_stage(measurement, self._elapsed)
        else:
            goal = self._granted.get(id(measurement), 0)
        return max(goal - measurement.rounds, 0)

    def seconds_left(self) -> float | None:
        known = [m.cost for m in self._measurements if m.cost is not None]
        if not known:
            return None
        usual = median(known)
        left = sum(self._wanted(m) * (m.cost or usual) for m in self._measurements)
        if self._effort.adaptive and not self._granted and self._effort.interval is None:
            left += max(self._effort.second_stage_seconds(self._elapsed + left), 0) / 2
        return left

    def shortfall(self) -> list[str]:
        """A warning, if an interval that the user asked for was not reached."""
        effort = self._effort
        if beyond := sum(map(effort.out_of_reach, self._measurements)):
            return [
                f"{beyond} of {len(self._measurements)} cases cannot reach that interval, as some "
                "of a process's luck lasts through every round. Their intervals hold but are "
                "wider; ask for --interval 4% or more."
            ]
        short = sum(
            effort.needed(m) > m.rounds or m.rounds == MOST_ROUNDS for m in self._measurements
        )
        if not short or (effort.interval is None and effort.budget is None):
            return []
        return [
            f"{short} of {len(self._measurements)} cases did not reach the interval in the time "
            "allowed. Their intervals hold but are wider; raise --budget to narrow them."
        ]

    def _grant(self, jobs: Sequence[Job], seconds: float) -> None:
        wanted, costs = [], []
        for job in jobs:
            lacking = [max(self._effort.needed(m) - m.rounds, 0) for m in job]
            shared = self._round_overhead / max(sum(map(bool, lacking)), 1)
            wanted += lacking
            costs += [(m.cost or _cost_from_samples(m)) + shared for m in job]
        for measurement, extra in zip(
            self._measurements, affordable(wanted, costs, seconds), strict=True
        ):
            self._granted[id(measurement)] = measurement.rounds + extra

    def _complete(self, job: Job, deadline: float | None = None) -> None:
        while pending := [measurement for measurement in job if self._wanted(measurement)]:
            start = self._executor.now()
            with self._executor.fresh_workers():
                self._round_overhead = self._executor.now() - start
                for measurement in pending:
                    if deadline is not None and self._executor.now() > deadline:
                        self._granted[id(measurement)] = 0
                        continue
                    self._on_progress(measurement.name)
                    start = self._executor.now()
                    self._take(measurement)
                    measurement.cost = self._executor.now() - start

    def _take(self, measurement: Measurement) -> None:
        """Add one round to each target's record, or mark it as failed."""
        sides = measurement.sides(self._executor.targets)
        # Going first is a small advantage or handicap, so it goes round.
        shift = measurement.rounds % len(sides)
        sides = sides[shift:] + sides[:shift]
        with self._executor.built(sides, check=not measurement.checked):
            disturbed = self._sample(sides)
        for side in live(sides):
            _commit(side, disturbed)
        measurement.checked = True

    def _sample(self, sides: list[Side]) -> bool:
        """Returns whether other load spoiled even the last attempt."""
        for _ in range(1 if self._load_stays else 1 + _RETAKES):
            waiting = [side for side in live(sides) if not side.done]
            if not waiting:
                return self._load_stays
            meter = self._executor.load_meter()
            if not meter.disturbed(self._interleave(waiting)):
                self._load_stays = False
                return False
        self._load_stays = True
        return True

    def _interleave(self, sides: list[Side]) -> float:
        """Returns the CPU time that the workers used."""
        replies = []
        slices = [0] * len(sides)
        for index, side in enumerate(sides):
            with side.failing_alone():
                replies.append(reply := self._executor.time(side, WarmUp()))
                side.taken = [reply] if reply.samples[0] > LONG_SECONDS else []
                slices[index] = slices_for(reply.samples[0], self._sampling_seconds)
        for index in turn_order(slices):
            side = sides[index]
            if side.record.status == "ok":
                with side.failing_alone():
                    replies.append(reply := self._executor.time(side, Turn()))
                    side.taken.append(reply)
        return sum(reply.usage.cpu_seconds for reply in replies)


def _commit(side: Side, disturbed: bool) -> None:
    record = side.record
    if any(reply.recompiled for reply in side.taken):
        record.flags.add("recompiled")
        record.fail(Failure("error", RECOMPILED))
        return
    samples = [seconds for reply in side.taken for seconds in reply.samples]
    record.samples.append([float(f"{seconds:.5g}") for seconds in samples])
    for reply in side.taken:
        record.usage += reply.usage
    if disturbed:
        record.flags.add("load")


def _cost_from_samples(measurement: Measurement) -> float:
    """For a case that a resumed run has not yet had a turn at."""
    return sum(0.1 + 3 * median(record.samples[0]) for record in measurement.live.values()) or 1.0
