"""The measuring loop.

A run has a few stages, each of which sets a goal: a number of rounds for every case. A round gives
each target a fresh worker, and goes through the cases that are short of their goal. Within a case,
the targets' samples alternate.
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
    RoundDemand,
)
from xbench.engine.records import Job, Measurement
from xbench.engine.sampler import Executor, Sampler, alternate
from xbench.stats.changes import at_look, joint_confidence
from xbench.stats.intervals import least_width, rounds_needed

# A ratio is as noisy as its noisier side, so a quick target is sampled for at least this share of
# the slowest target's call.
_SHARE_OF_SLOWEST_CALL = 0.1
_CHEAP_ROUND_SECONDS = 0.25


@dataclass
class Allowance:
    """The seconds that a run has already spent, also before an interrupt, and its time limit."""

    spent: float = 0.0
    # The limit for the whole run. It is None until the minimum rounds have shown the cases' cost
    # and noise.
    seconds: float | None = None


class Scheduler:
    """The measuring loop, which decides each case's rounds and has an `Executor` carry them out."""

    def __init__(
        self,
        executor: Executor,
        jobs: Sequence[Job],
        effort: Effort,
        allowance: Allowance,
        on_progress: Callable[[str], None],
    ) -> None:
        """Take the cases to measure. `on_progress` gets each case's name before the case runs."""
        self._executor = executor
        self._jobs = jobs
        self._effort = effort
        self._allowance = allowance
        self._on_progress = on_progress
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
        """Give every case its minimum rounds, then spend the allowed time on the noisy cases.

        The first few rounds are a pilot, whose variance fixes how many more rounds a case gets.
        """
        cases, effort = self._measurements, self._effort
        self._run_until(dict.fromkeys(cases, 1))
        self._run_until(dict.fromkeys(cases, effort.least_rounds(cases)))
        self._run_until({m: effort.main_row_rounds for m in cases if m.is_main})
        if not effort.adaptive or self._retested:
            return
        if self._allowance.seconds is None:
            self._allowance.seconds = effort.allowed_seconds(cases, self._elapsed)
        if not any(m.pilot for m in cases):
            # It takes three rounds to spot an outlier, so cheap cases get their third round first.
            wanted = efforts.wants(cases, effort, LEAST_ROUNDS)
            cheap = {m: want for m, want in wanted.items() if want.cost < _CHEAP_ROUND_SECONDS}
            self._run_until(self._affordable(cheap), within_budget=True)
            # The pilot rounds come from a plan for all the time that is left. Otherwise slow cases
            # would spend the time that cheap cases need later.
            shared = self._affordable(efforts.wants(cases, effort, MOST_ROUNDS))
            self._run_until(
                {m: min(goal, PILOT_ROUNDS) for m, goal in shared.items()}, within_budget=True
            )
            for m in cases:
                m.pilot = m.rounds or None
        self._run_until(self._affordable(efforts.wants(cases, effort)), within_budget=True)

    def add_round(self) -> None:
        """Run one more round of every case that has not failed on all its targets."""
        for job in self._jobs:
            self._run_round([m for m in job if m.live])

    @property
    def _retested(self) -> list[Measurement]:
        return [m for m in self._measurements if m.retest_from is not None]

    def retest(self, doubtful: Callable[[bool], Collection[Measurement]], threshold: float) -> None:
        """Give fresh rounds to the cases that a gate doubts, until none is left or the time is up.

        `doubtful` returns those cases. Its argument says whether this is the first retest.
        """
        first = not self._retested
        if first:
            more = efforts.retest_seconds(self._elapsed)
            self._allowance.seconds = self._effort.budget or self._elapsed + more
        while goals := self._retest_goals(doubtful(first), threshold):
            for m in goals:
                m.retest_from = m.retest_from or m.rounds
                m.retests += 1
            self._run_until({m: (m.retest_from or 0) + PILOT_ROUNDS for m in goals})
            self._run_until(goals, within_budget=True)
            first = False

    def _retest_goals(
        self, cases: Collection[Measurement], threshold: float
    ) -> dict[Measurement, int]:
        """Return the rounds at which each case can tell a slowdown of `threshold` from no change,
        as far as the time allows."""
        noise = efforts.variances(self._measurements, lambda m: None)
        confidence = joint_confidence(len({*cases, *self._retested}))
        wanted = {}
        for m in self._measurements:
            if m not in cases or m not in noise:
                continue
            start = m.retest_from or m.rounds
            needed = rounds_needed(noise[m], threshold, 1.0, at_look(confidence, m.retests + 1))
            # One stray round can make `needed` hundreds, so it is capped at twice those so far.
            fresh = max(min(needed, 2 * m.rounds), 2 * (m.rounds - start), PILOT_ROUNDS)
            wanted[m] = RoundDemand(
                m.rounds, start + min(fresh, MOST_RETEST_ROUNDS), efforts.cost(m), noise[m]
            )
        goals = self._affordable(wanted)
        # Each retest widens the interval, and only a few more rounds would not make up for that.
        return {m: goal for m, goal in goals.items() if goal >= m.rounds + PILOT_ROUNDS}

    def _affordable(self, wanted: Mapping[Measurement, RoundDemand]) -> dict[Measurement, int]:
        return efforts.affordable(wanted, self._time_left, self._round_overhead)

    def _missing_rounds(self, m: Measurement) -> int:
        return max(self._goals.get(m, 0) - m.rounds, 0) if m.live else 0

    def _run_until(self, goals: Mapping[Measurement, int], within_budget: bool = False) -> None:
        """Run rounds until each case has its goal or, with `within_budget`, until the time is up.

        The jobs alternate, so that each case's rounds are spread over the whole stage.
        """
        self._goals = goals
        while any(map(self._missing_rounds, goals)):
            for job in self._jobs:
                if within_budget and self._time_left <= 0:
                    self._goals = {}
                    return
                pending = [m for m in job if self._missing_rounds(m)]
                # After an interrupt, the cases that have the fewest rounds catch up first.
                fewest = min((m.rounds for m in pending), default=0)
                if pending := [m for m in pending if within_budget or m.rounds == fewest]:
                    self._run_round(pending)

    def _run_round(self, cases: Sequence[Measurement]) -> None:
        """Start fresh workers, and measure each of the cases once."""
        now = self._executor.now
        start = now()
        if all(m.checked for m in cases):
            # A case finds the heap as earlier cases left it, so a fixed order would bias its time.
            cases = self._random.sample(cases, len(cases))
        with self._executor.fresh_workers(self._planned_seconds()) as generation:
            self._round_overhead = min(self._round_overhead or inf, now() - start)
            for m in cases:
                self._on_progress(m.name)
                start = now()
                self._measure_case(m)
                m.servers[generation] += 1
                if m.checked:  # A round that includes the check says little about the next.
                    m.costs.append(now() - start)
                m.checked = True

    def _measure_case(self, m: Measurement) -> None:
        """Sample one case, and add the round to each target's record or mark the record as
        failed."""
        if not (sides := m.sides(self._executor.targets)):
            return
        # Going first is a small advantage or handicap, so the order rotates with each round.
        shift = m.rounds % len(sides)
        sides = sides[shift:] + sides[:shift]
        slowest = max(side.record.seconds or 0 for side in sides)
        seconds = max(self._effort.sampling_seconds(m), _SHARE_OF_SLOWEST_CALL * slowest)
        watch = 0.0 if m.checked else self._effort.watch_seconds(m, self._measurements)
        with self._executor.built(sides, check=not m.checked):
            samplers = [Sampler(self._executor, side, seconds, watch) for side in sides]
            load, probe_seconds = alternate(self._executor, samplers)
        m.load += load
        if probe_seconds:
            m.probe_seconds.append(float(f"{probe_seconds:.3g}"))
        for sampler in samplers:
            if sampler.side.record.status == "ok":
                sampler.commit()
        m.drop_rounds_before_bursts()

    def _planned_seconds(self) -> float:
        return sum(self._missing_rounds(m) * efforts.cost(m) for m in self._goals)

    def seconds_left(self) -> float | None:
        """Estimate how long the run will still take. Return None until a case has had a round."""
        if not any(m.rounds for m in self._measurements):
            return None
        least = self._effort.least_rounds(self._measurements)
        certain = sum(max(least - m.rounds, 0) * efforts.cost(m) for m in self._measurements)
        undecided = self._allowance.seconds and not any(m.pilot for m in self._measurements)
        return max(certain, self._planned_seconds(), self._time_left / 2 if undecided else 0)

    def shortfall(self) -> list[str]:
        """Return a warning if, under `--interval` or `--budget`, some cases missed their
        interval."""
        effort, cases = self._effort, self._measurements
        if effort.interval is None and effort.budget is None:
            return []
        wanted = efforts.wants(cases, effort)
        floors = (least_width(want.variance, m.effective_servers) for m, want in wanted.items())
        if unreachable := sum(floor >= log1p(effort.interval or inf) for floor in floors):
            return [
                f"{unreachable} of {len(cases)} cases cannot reach that interval, as some "
                "variation between processes is the same in every round. Their intervals hold "
                "but are wider; ask for --interval 4% or more."
            ]
        short = sum(
            want.current_rounds < want.wanted_rounds or want.current_rounds == MOST_ROUNDS
            for want in wanted.values()
        )
        if short:
            return [
                f"{short} of {len(cases)} cases did not reach the interval in the time "
                "allowed. Their intervals hold but are wider; raise --budget to narrow them."
            ]
        return []
