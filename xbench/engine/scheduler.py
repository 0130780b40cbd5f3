"""The measuring loop.

A run is a few stages, each of which sets a goal of rounds for every case. A round gives each
target a fresh worker, and goes through the cases that lack one. In a case, the targets alternate.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from math import inf, log1p
from random import Random

from xbench.engine import effort as efforts
from xbench.engine.effort import (
    LEAST_ROUNDS,
    MOST_RETEST_ROUNDS,
    MOST_ROUNDS,
    PILOT_ROUNDS,
    Effort,
    Want,
)
from xbench.engine.records import Job, Measurement
from xbench.engine.sampler import Executor, Sampler, alternate
from xbench.stats.changes import at_look, joint_confidence
from xbench.stats.intervals import least_width, rounds_needed

# A ratio needs both sides, so a quick target is timed for this share of a slow one's call.
_BESIDE_A_LONG_CALL = 0.1
_CHEAP_ROUND_SECONDS = 0.25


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
        self._random = Random(0)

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
            # It takes three rounds to tell a bad one, so cheap cases get a third first.
            wanted = efforts.wants(cases, effort, LEAST_ROUNDS)
            cheap = {m: want for m, want in wanted.items() if want.cost < _CHEAP_ROUND_SECONDS}
            self._reach(self._affordable(cheap), timed=True)
            # The whole time is shared out, or slow cases would spend what cheap ones need later.
            shared = self._affordable(efforts.wants(cases, effort, MOST_ROUNDS))
            self._reach({m: min(goal, PILOT_ROUNDS) for m, goal in shared.items()}, timed=True)
            for m in cases:
                m.pilot = m.rounds or None
        self._reach(self._affordable(efforts.wants(cases, effort)), timed=True)

    def add_round(self) -> None:
        for job in self._jobs:
            self._round([m for m in job if m.live])

    @property
    def _retested(self) -> list[Measurement]:
        return [m for m in self._measurements if m.retest_from is not None]

    def retest(self, doubtful: Callable[[bool], Collection[Measurement]], threshold: float) -> None:
        """Give fresh rounds to a gate's doubtful cases, until none is left or the time is up.

        `doubtful` is told whether this is the first retest.
        """
        first = not self._retested
        if first:
            more = efforts.retest_seconds(self._elapsed)
            self._allowance.seconds = self._effort.budget or self._elapsed + more
        while goals := self._retest_goals(doubtful(first), threshold):
            for m in goals:
                m.retest_from, m.retests = m.retest_from or m.rounds, m.retests + 1
            self._reach({m: (m.retest_from or 0) + PILOT_ROUNDS for m in goals})
            self._reach(goals, timed=True)
            first = False

    def _retest_goals(
        self, cases: Collection[Measurement], threshold: float
    ) -> dict[Measurement, int]:
        """Enough rounds to tell `threshold` from no change, as far as the time allows."""
        noise = efforts.variances(self._measurements, lambda m: None)
        confidence = joint_confidence(len({*cases, *self._retested}))
        wanted = {}
        for m in (m for m in self._measurements if m in cases and m in noise):
            start = m.retest_from or m.rounds
            needed = rounds_needed(noise[m], threshold, 1.0, at_look(confidence, m.retests + 1))
            # One stray round can ask for hundreds, so no retest is far longer than all before it.
            fresh = max(min(needed, 2 * m.rounds), 2 * (m.rounds - start), PILOT_ROUNDS)
            wanted[m] = Want(
                m.rounds, start + min(fresh, MOST_RETEST_ROUNDS), efforts.cost(m), noise[m]
            )
        goals = self._affordable(wanted)
        # A few rounds would not make up for the wider interval that another look brings.
        return {m: goal for m, goal in goals.items() if goal >= m.rounds + PILOT_ROUNDS}

    def _affordable(self, wanted: Mapping[Measurement, Want]) -> dict[Measurement, int]:
        return efforts.affordable(wanted, self._time_left, self._round_overhead)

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
        if all(m.checked for m in cases):
            # A case finds the heap as the cases before it left it, which would bias every round.
            cases = self._random.sample(cases, len(cases))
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
        watch = 0.0 if m.checked else self._effort.watch_seconds(m, self._measurements)
        with self._executor.built(sides, check=not m.checked):
            samplers = [Sampler(self._executor, side, seconds, watch) for side in sides]
            load, probe_seconds = alternate(self._executor, samplers)
        m.load += load
        if probe_seconds:
            m.probe_seconds.append(float(f"{probe_seconds:.3g}"))
        for sampler in (sampler for sampler in samplers if sampler.side.record.status == "ok"):
            sampler.commit()
        m.drop_rounds_before_bursts()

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
                "variation between processes is the same in every round. Their intervals hold "
                "but are wider; ask for --interval 4% or more."
            ]
        if short := sum(w.has < w.wants or w.has == MOST_ROUNDS for w in wanted.values()):
            return [
                f"{short} of {len(cases)} cases did not reach the interval in the time "
                "allowed. Their intervals hold but are wider; raise --budget to narrow them."
            ]
        return []
