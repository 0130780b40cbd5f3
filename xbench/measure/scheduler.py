"""The measuring loop.

A run is a few stages, each of which sets a goal of rounds for every case. A round gives each
target a fresh worker, and goes through the cases that lack one. In a case, the targets take turns.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import ceil, inf, log1p
from random import Random
from statistics import median, median_low
from typing import Protocol

from xbench.host.load import Load
from xbench.measure import effort as efforts
from xbench.measure.effort import MOST_ROUNDS, PILOT_ROUNDS, Effort, Want
from xbench.measure.records import Job, Measurement, Side
from xbench.runtime.client import Failure
from xbench.runtime.messages import Loop, Request, Timed, WarmUp
from xbench.runtime.timing import DEAR_SECONDS, PATIENT_BLOCKS, block_calls
from xbench.spec.targets import Target
from xbench.stats import turns as stats
from xbench.stats.changes import joint_confidence
from xbench.stats.intervals import least_width, rounds_needed
from xbench.stats.turns import LONG_SECONDS, Block, joined

# Turns are short, so that the machine's changes of pace fall on all targets alike, and so that
# there are enough to choose the undisturbed ones from. A few calls even out the code's own jitter.
_TURN_SECONDS, _TURN_CALLS, _LONGEST_TURN_SECONDS = 0.002, 4, 0.01
# Untimed calls open a turn: the other targets have had the caches, and the threads were asleep.
_WAKE_SECONDS = 0.0005
# Turns end early once a target has had this many, and they fix its time this well.
_ENOUGH_TURNS, _ENOUGH_PRECISION = 16, 0.01
# A busy host can keep both cores of a virtual machine on one of its own for a while after a pause.
# So turns that read this many times the earlier rounds go on, for up to so many seconds.
_UNSETTLED, _SETTLING_SECONDS = 1.25, 0.2
# To meet bursts, a case's first round makes so many calls, as far as they fit in so many seconds.
_SEARCH = ((12, 0.3), (120, 0.06))
_MOST_LOOPS, _BURSTS_TO_CONFIRM = 5, 3
# A call that opens a turn is expected to be slow, but not by this much.
_SLOWEST_WAKE_SECONDS = 0.003
_NOTABLE_STALL_SECONDS = 0.1
# A ratio needs both sides, so a quick target is timed for this share of a slow one's call.
_BESIDE_A_LONG_CALL = 0.2
RECOMPILED = "recompiled inside the clock; the kernel must not change its program between calls"


class Executor(Protocol):
    """All that the loop needs of the world."""

    targets: list[Target]

    def now(self) -> float: ...

    def load_meter(self) -> Callable[[float], Load]:
        """The load since this call, given the CPU time of the workers."""

    def fresh_workers(self, seconds_left: float) -> AbstractContextManager[int]:
        """One round's. Gives the generation of their servers."""

    def built(self, sides: Sequence[Side], check: bool) -> AbstractContextManager[None]:
        """Within it, each side's worker holds its case, or the side's record has failed."""

    def time(self, side: Side, request: Request[Timed]) -> Timed:
        """Raises Failure."""


@dataclass
class Allowance:
    """A run's time, which goes on from where an interrupted run left it."""

    spent: float = 0.0
    # For the whole run; None until the least rounds have shown the cases' cost and noise.
    seconds: float | None = None


class Scheduler:
    def __init__(
        self,
        executor: Executor,
        jobs: Sequence[Job],
        effort: Effort,
        allowance: Allowance,
        on_progress: Callable[[str], None],
    ) -> None:
        """`on_progress` is called between cases, with the name of the next."""
        self._executor, self._jobs, self._effort = executor, jobs, effort
        self._allowance, self._on_progress = allowance, on_progress
        self._measurements = [measurement for job in jobs for measurement in job]
        self._goals: Mapping[Measurement, int] = {}
        self._start = executor.now() - allowance.spent
        self._round_overhead = 0.0

    @property
    def _elapsed(self) -> float:
        return self._executor.now() - self._start

    @property
    def _time_left(self) -> float:
        return (self._allowance.seconds or inf) - self._elapsed

    def run(self) -> None:
        cases, effort = self._measurements, self._effort
        self._reach(dict.fromkeys(cases, 1))
        self._reach(dict.fromkeys(cases, effort.least_rounds(cases)))
        self._reach({m: effort.answer_rounds for m in cases if m.is_answer})
        if not effort.adaptive or self._retested:
            return
        if self._allowance.seconds is None:
            self._allowance.seconds = effort.allowed_seconds(cases, self._elapsed)
        if not any(m.pilot for m in cases):
            self._spend(efforts.wants(cases, effort, PILOT_ROUNDS))
            for m in cases:
                m.pilot = m.rounds or None
        self._spend(efforts.wants(cases, effort))

    def add_round(self) -> None:
        for job in self._jobs:
            self._round([m for m in job if m.live])

    @property
    def _retested(self) -> list[Measurement]:
        return [m for m in self._measurements if m.retest_from is not None]

    def retest(self, doubtful: Callable[[], Collection[Measurement]], threshold: float) -> None:
        """Fresh rounds for a gate's doubtful cases: enough to tell `threshold` from no change."""
        if not self._retested:
            for m in doubtful():
                m.retest_from = m.rounds
            more = efforts.retest_seconds(self._elapsed)
            self._allowance.seconds = self._effort.budget or self._elapsed + more
        first = {m: m.retest_from or 0 for m in self._retested}
        self._reach({m: start + PILOT_ROUNDS for m, start in first.items()})
        confidence = joint_confidence(len(first))
        noise = efforts.variances(self._measurements, lambda m: m.retest_from)
        wanted = {}
        for m in first.keys() & noise.keys():
            fresh = min(rounds_needed(noise[m], threshold, confidence=confidence), MOST_ROUNDS)
            wanted[m] = Want(m.rounds, first[m] + fresh, efforts.cost(m), variance=noise[m])
        self._spend(wanted)

    def _spend(self, wanted: Mapping[Measurement, Want]) -> None:
        self._reach(efforts.affordable(wanted, self._time_left, self._round_overhead), timed=True)

    def _lacking(self, m: Measurement) -> int:
        return max(self._goals.get(m, 0) - m.rounds, 0) if m.live else 0

    def _reach(self, goals: Mapping[Measurement, int], timed: bool = False) -> None:
        """Jobs alternate, so that each case's rounds are spread over the whole stage."""
        self._goals = goals
        while any(map(self._lacking, goals)):
            for job in self._jobs:
                if timed and self._time_left <= 0:
                    self._goals = {}
                    return
                pending = [m for m in job if self._lacking(m)]
                # After an interrupt, those that are behind catch up first.
                fewest = min((m.rounds for m in pending), default=0)
                if pending := [m for m in pending if timed or m.rounds == fewest]:
                    self._round(pending)

    def _round(self, cases: Sequence[Measurement]) -> None:
        now, start = self._executor.now, self._executor.now()
        with self._executor.fresh_workers(self._planned_seconds()) as servers:
            self._round_overhead = min(self._round_overhead or inf, now() - start)
            for m in cases:
                self._on_progress(m.name)
                start = now()
                self._take(m)
                m.servers[servers] += 1
                m.costs += [now() - start] if m.checked else []
                m.checked = True

    def _take(self, m: Measurement) -> None:
        """Add one round to each target's record, or mark it as failed."""
        if not (sides := m.sides(self._executor.targets)):
            return
        # Going first is a small advantage or handicap, so it goes round.
        shift = m.rounds % len(sides)
        sides = sides[shift:] + sides[:shift]
        slowest = max(side.record.seconds or 0 for side in sides)
        seconds = max(self._effort.sampling_seconds(m), _BESIDE_A_LONG_CALL * slowest)
        with self._executor.built(sides, check=not m.checked):
            samplers = [_Sampler(self._executor, side, seconds, not m.checked) for side in sides]
            meter = self._executor.load_meter()
            _each(samplers, _Sampler.warm_up)
            # A B B A, so that a steady drift falls on all alike.
            while (waiting := [s for s in samplers if s.has_time]) and not all(
                s.precise for s in waiting
            ):
                _each(waiting, _Sampler.take_turn)
                samplers.reverse()
            _each(samplers, _Sampler.follow_bursts)
            m.load += meter(sum(sampler.cpu_seconds for sampler in samplers))
        _each(samplers, _Sampler.commit)

    def _planned_seconds(self) -> float:
        return sum(self._lacking(m) * efforts.cost(m) for m in self._goals)

    def seconds_left(self) -> float | None:
        if not any(m.rounds for m in self._measurements):
            return None
        least = self._effort.least_rounds(self._measurements)
        certain = sum(max(least - m.rounds, 0) * efforts.cost(m) for m in self._measurements)
        undecided = self._allowance.seconds and not any(m.pilot for m in self._measurements)
        return max(certain, self._planned_seconds(), self._time_left / 2 if undecided else 0)

    def shortfall(self) -> list[str]:
        """A warning, if an interval that the user asked for was not reached."""
        effort, cases = self._effort, self._measurements
        if effort.interval is None and effort.budget is None:
            return []
        wanted = efforts.wants(cases, effort)
        floors = (least_width(want.variance, m.effective_servers) for m, want in wanted.items())
        if beyond := sum(floor >= log1p(effort.interval or inf) for floor in floors):
            return [
                f"{beyond} of {len(cases)} cases cannot reach that interval, as some "
                "of a process's luck lasts through every round. Their intervals hold but are "
                "wider; ask for --interval 4% or more."
            ]
        if short := sum(w.has < w.wants or w.has == MOST_ROUNDS for w in wanted.values()):
            return [
                f"{short} of {len(cases)} cases did not reach the interval in the time "
                "allowed. Their intervals hold but are wider; raise --budget to narrow them."
            ]
        return []


@dataclass
class _Sampler:
    """Times one side."""

    executor: Executor
    side: Side
    seconds: float
    first_round: bool
    # A first guess at the seconds of a call.
    per_call: float = inf
    # The mean call of each turn, and how long the turn took.
    turns: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    # Every call that was timed after the memory had settled, in order.
    blocks: list[Block] = field(default_factory=list)
    replies: list[Timed] = field(default_factory=list)
    # The mean of an unbroken loop, if the code works in bursts.
    mean_with_bursts: float | None = None

    def __post_init__(self) -> None:
        self._random = Random(len(self.side.record.samples))

    def _ask(self, request: Request[Timed]) -> list[Block]:
        self.replies.append(reply := self.executor.time(self.side, request))
        if reply.recompiled:
            self.side.record.flags.add("recompiled")
            raise Failure("error", RECOMPILED)
        return reply.blocks

    @property
    def cpu_seconds(self) -> float:
        """Between the requests too, where the worker reads them and its threads still spin."""
        if not self.replies:
            return 0.0
        first, last = self.replies[0], self.replies[-1]
        return last.process_seconds - first.process_seconds + first.usage.cpu_seconds

    @property
    def _cost(self) -> float:
        """Of one call to the run: emptying the caches before it can take far longer than it."""
        return self.per_call + (self.replies[-1].prelude_seconds if self.replies else 0.0)

    @property
    def _is_long(self) -> bool:
        return self.per_call > LONG_SECONDS

    def warm_up(self) -> None:
        first, record = self.side.first, self.side.record
        known = record.seconds
        # A long call is too dear to throw away, if it was not slowed by being the first.
        dear = first and min(first.seconds, known or inf) > DEAR_SECONDS
        if first and dear and record.was_steady(first):
            self.blocks = [Block(1, first.seconds)]
            record.usage += first
        elif known and known > LONG_SECONDS and record.usual_faults < inf:
            for _ in range(PATIENT_BLOCKS):
                self.blocks = self._ask(Loop(blocks=1, calls=1))
                if not self.replies[-1].usage.was_cold(record.usual_faults):
                    break
        else:
            self.blocks = self._ask(WarmUp())
        self.per_call = min(stats.usual_call(self.blocks), known or inf)
        if self._is_long:
            self.turns, self.durations = [self.blocks[-1].per_call], [self.blocks[-1].seconds]

    @property
    def has_time(self) -> bool:
        if self.side.record.status != "ok":
            return False
        # A lone call may have stalled, unless earlier rounds or the call before it bear it out.
        first = self.side.first if self.replies else None
        known = self.side.record.seconds or (first.seconds if first else 0.0)
        if len(self.turns) < 2 and not (self.turns and self.turns[0] < stats.SLOW * known):
            return True
        calls = joined(self.blocks).calls
        searched = all(calls >= min(most, limit // self._cost) for most, limit in _SEARCH)
        # Nor may a stall use up the time.
        spent = sum(self.durations) - max(self.durations) + median_low(self.durations)
        seconds = max(self.seconds, _SETTLING_SECONDS * self._reads_high)
        return spent + self._cost / 2 < seconds or (self.first_round and not searched)

    @property
    def _reads_high(self) -> bool:
        earlier = [median(samples) for samples in self.side.record.samples]
        return bool(earlier) and median(stats.split(self.turns)[0]) > _UNSETTLED * median(earlier)

    @property
    def precise(self) -> bool:
        enough = len(self.turns) >= _ENOUGH_TURNS
        return enough and stats.doubt_of_faster_half(self.turns) < _ENOUGH_PRECISION

    def take_turn(self) -> None:
        cost, size = self._cost, block_calls(self._cost)
        seconds = min(max(_TURN_SECONDS, _TURN_CALLS * cost), _LONGEST_TURN_SECONDS)
        timed = max(round(seconds / cost / size), 1)
        waking = 0
        if cost < _LONGEST_TURN_SECONDS:
            # A varying number, or a burst that comes every so many calls could always fall there.
            waking = ceil(_WAKE_SECONDS / cost / size) + (self._random.random() < 0.25)
        blocks = self._ask(Loop(blocks=waking + timed, calls=size))
        self.turns.append(joined(blocks[waking:]).per_call)
        self.durations.append(self.replies[-1].usage.seconds)
        usual = self.per_call * size
        for block in blocks[:waking]:
            excused = block.seconds < usual + _SLOWEST_WAKE_SECONDS
            self.blocks.append(Block(size, max(usual, blocks[-1].seconds)) if excused else block)
        self.blocks += blocks[waking:]
        if self.turns[-1] * stats.SLOW**2 < self.per_call and self._is_long:  # the guess stalled
            self.per_call = self.turns[-1]

    def follow_bursts(self) -> None:
        """If some calls were slow, see in an unbroken loop whether they come back."""
        record, suspect = self.side.record, stats.find_bursts(self.blocks)
        if not (suspect or record.burst_period):
            return
        size, blocks = block_calls(self._cost), list[Block]()
        calls = max(joined(self.blocks).calls, 2 * record.burst_period)
        meter, cpu_seconds = self.executor.load_meter(), self.cpu_seconds
        for _ in range(_MOST_LOOPS):
            blocks += self._ask(Loop(blocks=ceil(calls / size), calls=size))
            found = stats.find_bursts(blocks)
            if found is None and not (record.burst_period or (suspect and suspect.regular)):
                break
            if found and len(found.starts) >= _BURSTS_TO_CONFIRM:
                load = meter(self.cpu_seconds - cpu_seconds)
                taken = max(load.other_seconds, 0) + load.stolen_seconds
                if found.regular or taken < found.extra_seconds / 2:
                    self.mean_with_bursts = stats.whole_periods(blocks, found).per_call
                    record.burst_period = joined(blocks).calls // len(found.starts)
                    return
                break
        record.stalled_rounds += bool(suspect and suspect.extra_seconds > _NOTABLE_STALL_SECONDS)

    def commit(self) -> None:
        record = self.side.record
        record.add_round(self.turns, self.mean_with_bursts)
        for reply in self.replies[0 if len(self.replies) == 1 else 1 :]:
            record.add_usage(reply.usage)


def _each(samplers: Sequence[_Sampler], step: Callable[[_Sampler], None]) -> None:
    """A side that fails drops out, and the others go on."""
    for sampler in samplers:
        if sampler.side.record.status == "ok":
            with sampler.side.failing_alone():
                step(sampler)
