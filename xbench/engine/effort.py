"""How much time a run may take, and which cases get it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from math import log1p, sqrt
from statistics import median

from xbench.engine.records import Measurement
from xbench.stats.intervals import half_width, rounds_needed
from xbench.stats.rounds import paired_logs, robust_logs
from xbench.stats.variance import Variance, lent_by, of_rounds

# Two rounds make a useful interval only where enough other rows lend their variance.
LEAST_ROUNDS, _LEAST_ROUNDS_AMONG_MANY, _MANY_CASES = 3, 2, 12
PILOT_ROUNDS = 5
MOST_ROUNDS, MOST_RETEST_ROUNDS = 100, 1000
# The default half-width: of a row that is an answer, and of a layer that hardly counts in one.
_NARROWEST_AIM, _WIDEST_AIM = 0.035, 0.08
# The default time for one benchmark, beyond its least rounds: the shortest of these that brings the
# median row to a useful half-width.
_BENCHMARK_SECONDS, _USEFUL_WIDTH = (5.0, 10.0, 15.0), 0.11
# How long one target's samples last in one round: for a layer of a network, and for other rows.
_PART_SAMPLING, _ANSWER_SAMPLING = 0.008, 0.025
# How long a case's first round looks for bursts, on each target: in a layer of a network, and in
# what a user calls by itself. Under a gate, the latter share a longer time.
_PART_WATCH, _WHOLE_WATCH, _GATE_WATCH = 0.03, 0.1, 2.0
# A layer weighs its share of its network. A small one's row is still read, so a network's rows
# together weigh this much more; and an answer outweighs them.
_WEIGHT_OF_BEING_SHOWN, _WEIGHT_OF_AN_ANSWER = 5.0, 5.0
# Under a gate, this share of a budget is kept for retests. Without a budget they get this long.
_RETEST_SHARE, _LEAST_RETEST_SECONDS = 2 / 3, 120.0


@dataclass(frozen=True)
class Effort:
    rounds: int | None = None
    quick: bool = False
    # The half-width to aim for, and the seconds allowed for the whole run.
    interval: float | None = None
    budget: float | None = None
    # An answer gets these rounds, whatever the time.
    answer_rounds: int = 0
    # A gate will retest the rows that are in doubt.
    gated: bool = False

    @property
    def adaptive(self) -> bool:
        return self.rounds is None and not self.quick

    def least_rounds(self, measurements: Sequence[Measurement]) -> int:
        if not self.adaptive:
            return self.rounds or 1
        many = sum(len(m.live) == len(m.records) for m in measurements) >= _MANY_CASES
        return _LEAST_ROUNDS_AMONG_MANY if many else LEAST_ROUNDS

    def sampling_seconds(self, measurement: Measurement) -> float:
        precise = self.quick or self.interval or measurement.is_answer
        return _ANSWER_SAMPLING if precise else _PART_SAMPLING

    def watch_seconds(self, measurement: Measurement, everyone: Sequence[Measurement]) -> float:
        if not measurement.is_whole:
            return _PART_WATCH
        if not self.gated:
            return _WHOLE_WATCH
        return max(_GATE_WATCH / sum(len(m.records) for m in everyone if m.is_whole), _WHOLE_WATCH)

    def allowed_seconds(self, measurements: Sequence[Measurement], elapsed: float) -> float:
        """For the whole run, whose least rounds ended after `elapsed` seconds."""
        if self.budget is not None:
            return self.budget * (1 - _RETEST_SHARE) if self.gated else self.budget
        # Whoever names an interval wants it met; the default is a run that is soon over.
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
        """The half-width beyond which more rounds would not help the answer."""
        return self.interval or min(_NARROWEST_AIM / sqrt(share), _WIDEST_AIM)


def retest_seconds(elapsed: float) -> float:
    return max(_LEAST_RETEST_SECONDS, 2 * elapsed)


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
        return 1.0 if m.is_answer else max(parts, default=1.0)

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
            series[f"{base} alone"][m] = robust_logs(first)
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

    def width(self, rounds: int) -> float:
        """The half-width to expect. Each further round also makes the variance better known."""
        freedom = self.variance.freedom + rounds - self.has
        return half_width(Variance(self.variance.value, freedom), rounds)

    def gain(self, rounds: int) -> float:
        """By how much one more round narrows the interval, for each second that it takes."""
        return self.weight * (self.width(rounds) - self.width(rounds + 1)) / self.cost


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
        weight = _WEIGHT_OF_AN_ANSWER if m.is_answer else share_of[m] + shown
        found[m] = Want(m.rounds, min(needed, MOST_ROUNDS), cost(m), variance, weight)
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
