"""How much time a run may take, and which cases get it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from math import sqrt
from statistics import median

from xbench.measure.records import Measurement
from xbench.stats.intervals import half_width, paired_logs, round_logs, rounds_needed
from xbench.stats.variance import Variance, lent_by, of_rounds

LEAST_ROUNDS = 3
PILOT_ROUNDS = 5
MOST_ROUNDS = 100
_MOST_DEFAULT_ROUNDS = 20
# The default half-width: of a row that is an answer, and of a layer that hardly counts in one.
_NARROWEST_AIM, _WIDEST_AIM = 0.035, 0.08
# The default time for one benchmark's rounds after the first: in all, for each of its cases, and
# as a multiple of all that came before them.
_BENCHMARK_SECONDS, _CASE_SECONDS, _TIMES_FIRST_ROUND = 22.0, 4.0, 1.5
# The longest that one target's turns last, for one case in one round.
_QUICK_SAMPLING, _PART_SAMPLING, _ANSWER_SAMPLING = 0.025, 0.025, 0.16
# A small layer's row is still read. Together, a network's rows weigh this much beyond their shares.
_WEIGHT_OF_BEING_SHOWN = 1.0
_LEAST_RETEST_SECONDS = 30.0


@dataclass(frozen=True)
class Effort:
    rounds: int | None = None
    quick: bool = False
    # The half-width to aim for, and the seconds allowed for the whole run.
    interval: float | None = None
    budget: float | None = None

    @property
    def adaptive(self) -> bool:
        return self.rounds is None and not self.quick

    @property
    def least_rounds(self) -> int:
        return LEAST_ROUNDS if self.adaptive else self.rounds or 1

    @property
    def most_rounds(self) -> int:
        return _MOST_DEFAULT_ROUNDS if self == Effort() else MOST_ROUNDS

    def sampling_seconds(self, measurement: Measurement) -> float:
        if self.quick:
            return _QUICK_SAMPLING
        precise = self.interval or any(use.is_answer for use in measurement.uses)
        return _ANSWER_SAMPLING if precise else _PART_SAMPLING

    def allowed_seconds(self, measurements: Sequence[Measurement], first_round: float) -> float:
        """For the whole run, whose first round ended after `first_round` seconds."""
        if self.budget is not None:
            return self.budget
        # Whoever names an interval wants it met; the default is a run that is soon over.
        if self.interval is not None:
            return first_round + max(120.0, 20 * first_round)
        cases = Counter(family for m in measurements for family in {u.family for u in m.uses})
        most = min(_BENCHMARK_SECONDS, _TIMES_FIRST_ROUND * first_round)
        return first_round + sum(min(_CASE_SECONDS * count, most) for count in cases.values())

    def aim(self, share: float) -> float:
        """The half-width beyond which more rounds would not help the answer."""
        return self.interval or min(_NARROWEST_AIM / sqrt(share), _WIDEST_AIM)


def retest_seconds(elapsed: float) -> float:
    return max(_LEAST_RETEST_SECONDS, elapsed)


def cost(measurement: Measurement) -> float:
    """The seconds of one more round. A resumed run may have to guess."""
    if measurement.costs:
        return median(measurement.costs)
    return sum(0.1 + 2 * (record.seconds or 0) for record in measurement.live.values())


def shares(measurements: Sequence[Measurement]) -> dict[Measurement, float]:
    """How much of an answer each case is, on the target and in the benchmark where that is most."""
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for m in measurements:
        for use in (use for use in m.uses if use.is_part):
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
        return 1.0 if any(use.is_answer for use in m.uses) else max(parts, default=1.0)

    return {m: share(m) for m in measurements}


def variances(
    measurements: Sequence[Measurement], rounds: Callable[[Measurement], int | None]
) -> dict[Measurement, Variance]:
    """Of one round of each case's noisiest ratio, or of its time if it has one target; as the
    first so many `rounds` show it. To stop when an interval has shrunk would bias it."""
    series: dict[str, dict[Measurement, list[float]]] = defaultdict(dict)
    for m in (m for m in measurements if m.rounds > 1):
        (base, first), *others = ((t, r.samples[: rounds(m)]) for t, r in m.live.items())
        for target, samples in others:
            series[target][m] = paired_logs(samples, first)
        if not others:
            series[f"{base} alone"][m] = round_logs(first)
    found: dict[Measurement, Variance] = {}
    for rows in series.values():
        prior = lent_by(rows.values())
        for m, logs in ((m, logs) for m, logs in rows.items() if len(logs) > 1):
            own = of_rounds(logs, prior=prior)
            found[m] = max(found.get(m, own), own, key=lambda variance: variance.value)
    return found


@dataclass(frozen=True)
class Want:
    has: int
    wants: int
    cost: float
    variance: Variance
    weight: float = 1.0

    def gain(self, rounds: int) -> float:
        """By how much one more round narrows the interval, for each second that it takes."""
        narrowing = half_width(self.variance, rounds) - half_width(self.variance, rounds + 1)
        return self.weight * narrowing / self.cost


def wants(
    measurements: Sequence[Measurement], effort: Effort, most: int | None = None
) -> dict[Measurement, Want]:
    """Up to `most` rounds; or without it, those that each case's pilot says it needs."""
    share_of = shares(measurements)
    rows = Counter(use.benchmark for m in measurements for use in m.uses)
    found = {}
    for m, variance in variances(measurements, lambda m: m.pilot).items():
        needed = most or rounds_needed(variance, effort.aim(share_of[m]), m.effective_servers)
        shown = sum(_WEIGHT_OF_BEING_SHOWN / rows[use.benchmark] for use in m.uses)
        goal = min(needed, effort.most_rounds)
        found[m] = Want(m.rounds, goal, cost(m), variance, share_of[m] + shown)
    return found


def affordable(
    wanted: Mapping[Measurement, Want], seconds: float, round_overhead: float = 0.0
) -> dict[Measurement, int]:
    """The rounds that each case is to end with. Each next one goes where it gains most."""
    cases = list(wanted)
    goals = {m: want.has for m, want in wanted.items()}
    queue = [(-w.gain(w.has), i) for i, w in enumerate(wanted.values()) if w.has < w.wants]
    heapify(queue)
    rounds_opened = 0
    while queue:
        index = heappop(queue)[1]
        m, want = cases[index], wanted[cases[index]]
        opens = goals[m] - want.has == rounds_opened
        price = want.cost + opens * round_overhead
        if price <= seconds:
            seconds, rounds_opened = seconds - price, rounds_opened + opens
            goals[m] += 1
            if goals[m] < want.wants:
                heappush(queue, (-want.gain(goals[m]), index))
    return goals
