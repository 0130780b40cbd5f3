"""Estimates with 95% intervals. The unit is the round, and the scale is logarithmic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, exp, fsum, hypot, log, log1p, sqrt
from statistics import NormalDist, fmean, median
from typing import Literal

Verdict = Literal["slower", "faster", "same", "unclear"]
Rounds = Sequence[Sequence[float]]

CONFIDENCE = 0.95
# Differences smaller than this are not called a difference.
MARGIN = 0.05
# A standard deviation. A target's workers share the addresses of their server's code.
MOST_LASTING_LUCK = 0.015
_WIDEST_LOG = 50.0


@dataclass(frozen=True)
class Estimate:
    value: float
    # None if there was only one round.
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_logs(cls, centre: float, half_width: float) -> "Estimate":
        half_width = min(half_width, _WIDEST_LOG)
        return cls(exp(centre), exp(centre - half_width), exp(centre + half_width))

    @property
    def half_width(self) -> float | None:
        """As a share of the value."""
        return None if self.high is None else self.high / self.value - 1


@cache
def t_quantile(freedom: float, confidence: float = CONFIDENCE) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(freedom, (1 + confidence) / 2))


def deviation(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sqrt(fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def _spread(logs: Sequence[float], confidence: float = CONFIDENCE) -> float:
    """The half-width for the mean of N rounds is this, over the square root of N."""
    return t_quantile(len(logs) - 1, confidence) * deviation(logs)


def least_width(logs: Sequence[float], confidence: float = CONFIDENCE) -> float:
    """For luck that lasts through every round. No run can measure its own, but a row that does
    not feel its workers' luck does not feel its server's."""
    return NormalDist().inv_cdf((1 + confidence) / 2) * min(deviation(logs), MOST_LASTING_LUCK)


def round_logs(rounds: Rounds) -> list[float]:
    return [log(median(samples)) for samples in rounds]


def paired_logs(rounds: Rounds, baseline: Rounds) -> list[float]:
    return [a - b for a, b in zip(round_logs(rounds), round_logs(baseline), strict=False)]


def estimate(
    logs: Sequence[float], pilot: int | None = None, confidence: float = CONFIDENCE
) -> Estimate:
    """The geometric mean. `pilot` is how many rounds decided the number of the rest."""
    return _around(fmean(logs), logs, pilot, confidence)


def _around(
    centre: float, logs: Sequence[float], pilot: int | None = None, confidence: float = CONFIDENCE
) -> Estimate:
    """A count that depends on the data breaks Student's interval. Stein's, from the pilot's
    variance alone, holds. The wider of the two also covers noise that began after the pilot."""
    if len(logs) < 2:
        return Estimate(exp(centre))
    stages = (logs, logs[: max(pilot or len(logs), 2)])
    noise = max(_spread(stage, confidence) for stage in stages) / sqrt(len(logs))
    return Estimate.from_logs(centre, hypot(noise, least_width(logs, confidence)))


def rounds_needed(pilot_logs: Sequence[float], half_width: float) -> int:
    """Stein's two-stage rule: all the rounds, the pilot's included. For a width that lasting
    luck puts out of reach, those that would reach it without."""
    aim = log1p(half_width)
    room = aim**2 - least_width(pilot_logs) ** 2
    return max(len(pilot_logs), ceil(_spread(pilot_logs) ** 2 / (room if room > 0 else aim**2)))


def verdict(ratio: Estimate) -> Verdict | None:
    if ratio.low is None or ratio.high is None:
        return None
    if ratio.low > 1 and ratio.value > 1 + MARGIN:
        return "slower"
    if ratio.high < 1 and ratio.value < 1 - MARGIN:
        return "faster"
    return "same" if ratio.low >= 1 - MARGIN and ratio.high <= 1 + MARGIN else "unclear"


def _summed(parts: Sequence[Rounds]) -> tuple[float, list[float]]:
    """The log of the sum of the parts' estimates, and of the sum in each round that all have."""
    logs = [round_logs(rounds) for rounds in parts]
    centre = log(fsum(exp(fmean(part)) for part in logs))
    return centre, [log(fsum(map(exp, one_round))) for one_round in zip(*logs, strict=False)]


def estimate_sum(parts: Sequence[Rounds]) -> Estimate:
    """Rows of one round share a process and its luck, so they are summed round by round."""
    return _around(*_summed(parts))


def estimate_ratio_of_sums(parts: Sequence[Rounds], baseline: Sequence[Rounds]) -> Estimate:
    (centre, logs), (base_centre, base_logs) = _summed(parts), _summed(baseline)
    return _around(centre - base_centre, [a - b for a, b in zip(logs, base_logs, strict=False)])
