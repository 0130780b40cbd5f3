"""Decide how much time a run may take, and which cases get it.

A main row is a benchmark's chief result: a whole network, or a benchmark of one layer.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from math import log1p, sqrt
from statistics import median

from xbench.engine.records import Measurement
from xbench.stats.intervals import half_width, rounds_needed
from xbench.stats.rounds import paired_logs, robust_logs
from xbench.stats.variance import Variance, of_rounds, pooled_prior

LEAST_ROUNDS = 3
# Two rounds make a useful interval only if there are enough cases to pool their variance.
_LEAST_ROUNDS_AMONG_MANY = 2
_MANY_CASES = 12
# The variance of this many rounds fixes the number of the rest.
PILOT_ROUNDS = 5
MOST_ROUNDS = 100
MOST_RETEST_ROUNDS = 1000
# The default half-width is narrowest for a main row, and widest for a layer that hardly counts.
_NARROWEST_AIM = 0.035
_WIDEST_AIM = 0.08
# Beyond its minimum rounds, a benchmark gets the shortest of these times that brings the median row
# to a useful half-width.
_BENCHMARK_SECONDS = (5.0, 10.0, 15.0)
_USEFUL_WIDTH = 0.11
# How long one target's samples last in one round, for a main row and for any other.
_MAIN_SAMPLING_SECONDS = 0.025
_PART_SAMPLING_SECONDS = 0.008
# How long a case's first round looks for bursts on each target, in a layer of a network and in a
# call that a user makes by itself. Under a gate, the latter calls share a longer time.
_PART_WATCH_SECONDS = 0.03
_WHOLE_WATCH_SECONDS = 0.1
_GATE_WATCH_SECONDS = 2.0
# A layer's weight is its share of its network. People read a small layer's row too, so a network's
# rows share this much more weight among them. A main row outweighs any of them.
_WEIGHT_OF_BEING_SHOWN = 5.0
_MAIN_ROW_WEIGHT = 5.0
# Under a gate, this share of a budget is kept for retests. With no budget, this is their
# least time.
_RETEST_SHARE = 2 / 3
_LEAST_RETEST_SECONDS = 120.0


@dataclass(frozen=True)
class Effort:
    """How thoroughly to measure: a fixed number of rounds, or an interval and a time budget."""

    rounds: int | None = None
    quick: bool = False
    # The half-width to aim for, and the seconds allowed for the whole run.
    interval: float | None = None
    budget: float | None = None
    # A main row gets at least these rounds, however long they take.
    main_row_rounds: int = 0
    # A gate will retest the rows that are in doubt.
    gated: bool = False

    @property
    def adaptive(self) -> bool:
        """Whether the number of rounds follows from the noise, instead of being fixed by the
        user."""
        return self.rounds is None and not self.quick

    def least_rounds(self, measurements: Sequence[Measurement]) -> int:
        """Return the number of rounds that every case gets, however long they take."""
        if not self.adaptive:
            return self.rounds or 1
        many = sum(len(m.live) == len(m.records) for m in measurements) >= _MANY_CASES
        return _LEAST_ROUNDS_AMONG_MANY if many else LEAST_ROUNDS

    def sampling_seconds(self, measurement: Measurement) -> float:
        """Return how long to sample this case on each target in one round."""
        precise = self.quick or self.interval or measurement.is_main
        return _MAIN_SAMPLING_SECONDS if precise else _PART_SAMPLING_SECONDS

    def watch_seconds(self, measurement: Measurement, all_cases: Sequence[Measurement]) -> float:
        """Return how long the case's first round looks for recurring slow calls on each target."""
        if not measurement.is_whole:
            return _PART_WATCH_SECONDS
        if not self.gated:
            return _WHOLE_WATCH_SECONDS
        return max(
            _GATE_WATCH_SECONDS / sum(len(m.records) for m in all_cases if m.is_whole),
            _WHOLE_WATCH_SECONDS,
        )

    def allowed_seconds(self, measurements: Sequence[Measurement], elapsed: float) -> float:
        """Return the time limit of the whole run, whose minimum rounds took `elapsed` seconds."""
        if self.budget is not None:
            return self.budget * (1 - _RETEST_SHARE) if self.gated else self.budget
        # A user who names an interval wants it met, whereas a default run should end soon.
        if self.interval is not None:
            return elapsed + max(120.0, 10 * elapsed)
        families = {use.family for m in measurements for use in m.uses}
        wanted = wants(measurements, self)
        for seconds in _BENCHMARK_SECONDS:
            goals = affordable(wanted, seconds * len(families))
            widths = [want.width(goals[m]) for m, want in wanted.items()]
            if median(widths or [0]) <= log1p(_USEFUL_WIDTH):
                break
        return elapsed + seconds * len(families)

    def aim(self, share: float) -> float:
        """Return the half-width to aim for, in a case that is this share of its benchmark's
        time."""
        return self.interval or min(_NARROWEST_AIM / sqrt(share), _WIDEST_AIM)


def retest_seconds(elapsed: float) -> float:
    """Return how long a gate's retests may take, in a run that has lasted `elapsed` seconds."""
    return max(_LEAST_RETEST_SECONDS, 2 * elapsed)


def cost(measurement: Measurement) -> float:
    """Return the seconds that one more round of the case takes, or a guess if none was clocked, as
    in a resumed run."""
    if measurement.costs:
        return median(measurement.costs)
    return sum(0.1 + 2 * (record.seconds or 0) for record in measurement.live.values())


def time_shares(measurements: Sequence[Measurement]) -> dict[Measurement, float]:
    """Return each case's largest share of a network's time, over all targets and benchmarks. A case
    that fills a main row has the share 1."""
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for m in measurements:
        for use in m.uses:
            if not use.is_part:
                continue
            for target, record in m.live.items():
                totals[use.benchmark, target] += record.seconds or 0

    def share(m: Measurement) -> float:
        repeats = Counter(use.benchmark for use in m.uses)
        parts = (
            count * record.seconds / max(totals[benchmark, target], count * record.seconds)
            for benchmark, count in repeats.items()
            for target, record in m.live.items()
            if record.seconds
        )
        return 1.0 if m.is_main else max(parts, default=1.0)

    return {m: share(m) for m in measurements}


def variances(
    measurements: Sequence[Measurement], rounds: Callable[[Measurement], int | None]
) -> dict[Measurement, Variance]:
    """Return one round's variance for each case: of its noisiest ratio, or of its only time.

    Only a case's first `rounds(case)` rounds count, or all of them if that is None. Deciding when
    to stop from all the rounds so far would make the intervals too narrow.
    """
    series: dict[str, dict[Measurement, list[float]]] = defaultdict(dict)
    for m in measurements:
        if m.rounds < 2:
            continue
        (base, first), *others = ((t, r.samples[: rounds(m)]) for t, r in m.live.items())
        for target, samples in others:
            series[target][m] = paired_logs(samples, first)
        if not others:
            series[f"{base} alone"][m] = robust_logs(first)
    found: dict[Measurement, Variance] = {}
    for rows in series.values():
        prior = pooled_prior(rows.values())
        for m, logs in rows.items():
            if len(logs) < 2:
                continue
            own = of_rounds(logs, prior=prior)
            found[m] = max(found.get(m, own), own, key=lambda variance: variance.value)
    return found


@dataclass(frozen=True)
class RoundDemand:
    """A case's claim on more rounds: how many it has and wants, their cost, and its noise."""

    current_rounds: int
    wanted_rounds: int
    # The seconds of one round.
    cost: float
    variance: Variance
    weight: float = 1.0

    def width(self, rounds: int) -> float:
        """Return the half-width to expect after this many rounds in all. Each further round also
        makes the variance better known."""
        freedom = self.variance.freedom + rounds - self.current_rounds
        return half_width(Variance(self.variance.value, freedom), rounds)

    def gain(self, rounds: int) -> float:
        """Return how much one more round narrows the interval per second, times the case's
        weight."""
        return self.weight * (self.width(rounds) - self.width(rounds + 1)) / self.cost


def wants(
    measurements: Sequence[Measurement], effort: Effort, most: int | None = None
) -> dict[Measurement, RoundDemand]:
    """Return each case's claim on more rounds: up to `most` in all or, without that, up to the
    number that the variance of its pilot rounds calls for."""
    share_of = time_shares(measurements)
    rows = Counter(use.benchmark for m in measurements for use in m.uses)
    found = {}
    for m, variance in variances(measurements, lambda m: m.pilot).items():
        needed = most or rounds_needed(variance, effort.aim(share_of[m]), m.effective_servers)
        shown = sum(_WEIGHT_OF_BEING_SHOWN / rows[use.benchmark] for use in m.uses)
        weight = _MAIN_ROW_WEIGHT if m.is_main else share_of[m] + shown
        found[m] = RoundDemand(m.rounds, min(needed, MOST_ROUNDS), cost(m), variance, weight)
    return found


def affordable(
    wanted: Mapping[Measurement, RoundDemand], seconds: float, round_overhead: float = 0.0
) -> dict[Measurement, int]:
    """Share out `seconds` among the cases, and return the rounds that each is to end with. Each
    next round goes to the case that gains most from it."""
    cases = list(wanted)
    goals = {m: want.current_rounds for m, want in wanted.items()}
    queue = [
        (-want.gain(want.current_rounds), index)
        for index, want in enumerate(wanted.values())
        if want.current_rounds < want.wanted_rounds
    ]
    heapify(queue)
    rounds_opened = 0
    while queue:
        index = heappop(queue)[1]
        m, want = cases[index], wanted[cases[index]]
        # The first case in a new round also pays for starting its workers.
        opens_round = goals[m] - want.current_rounds == rounds_opened
        price = want.cost + round_overhead if opens_round else want.cost
        if price <= seconds:
            seconds -= price
            if opens_round:
                rounds_opened += 1
            goals[m] += 1
            if goals[m] < want.wanted_rounds:
                heappush(queue, (-want.gain(goals[m]), index))
    return goals
