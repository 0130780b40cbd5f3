"""Estimates with 95% intervals. Each round is one observation, and the scale is logarithmic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, exp, fsum, hypot, log, log1p, sqrt
from statistics import NormalDist, fmean
from typing import Literal

from xbench.stats.variance import Variance, of_rounds, of_weighted_rounds, pooled

Verdict = Literal["slower", "faster", "same", "unclear"]

CONFIDENCE = 0.95
# Differences smaller than this are not called a difference.
MARGIN = 0.05
# A target's workers share the addresses of their server's code, which biases all its rounds alike.
# This is the largest standard deviation that is allowed for that bias.
MOST_LASTING_BIAS = 0.015
# The bias that a slow spell of the machine adds to a log ratio is taken to have this standard
# deviation, or this share of the log ratio if that is less.
_MOST_SLOW_SPELL_BIAS = 0.15
SLOW_SPELL_SHARE = 0.25
_WIDEST_LOG = 50.0


@dataclass(frozen=True)
class Estimate:
    """A time or a ratio, with the bounds of its confidence interval."""

    value: float
    # The bounds are None if there was only one round.
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_logs(cls, centre: float, half_width: float) -> "Estimate":
        half_width = min(half_width, _WIDEST_LOG)
        return cls(exp(centre), exp(centre - half_width), exp(centre + half_width))

    @property
    def half_width(self) -> float | None:
        """The distance from the value to the upper bound, as a share of the value."""
        return None if self.high is None else self.high / self.value - 1


@cache
def t_quantile(freedom: float, confidence: float = CONFIDENCE) -> float:
    """Return Student's t for a two-sided interval with `freedom` degrees of freedom."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(freedom, (1 + confidence) / 2))


def least_width(variance: Variance, servers: float = 1.0, confidence: float = CONFIDENCE) -> float:
    """Return the half-width that more rounds cannot remove, as a bias lasts as long as its server.

    No run can measure its own bias, but a row that does not vary between workers does not vary
    between servers either.
    """
    bias = min(sqrt(variance.value), MOST_LASTING_BIAS) / sqrt(servers)
    return NormalDist().inv_cdf((1 + confidence) / 2) * bias


def half_width(
    variance: Variance, rounds: float, servers: float = 1.0, confidence: float = CONFIDENCE
) -> float:
    """Return the half-width, in logs, of the mean of `rounds` rounds that each have this
    variance."""
    noise = t_quantile(variance.freedom, confidence) * sqrt(variance.value / rounds)
    return hypot(noise, least_width(variance, servers, confidence))


def estimate(
    logs: Sequence[float],
    pilot: int | None = None,
    confidence: float = CONFIDENCE,
    prior: Variance | None = None,
    servers: float = 1.0,
) -> Estimate:
    """Estimate a time from its `robust_logs`, or a ratio from its `paired_logs`, with an
    interval."""
    centre = fmean(logs)
    if len(logs) < 2:
        return Estimate(exp(centre))
    variance = of_rounds(logs, pilot, prior)
    return Estimate.from_logs(centre, half_width(variance, len(logs), servers, confidence))


def with_slow_spells(
    ratio: Estimate, slow_share: float, confidence: float, prior: Variance | None = None
) -> Estimate:
    """Widen a ratio's interval for the `slow_share` of its rounds that ran on a slowed machine. A
    slow spell slows different code differently, but equal code alike, so a ratio of 1 is not
    widened.

    `slow_share` misses a spell in which only memory, or waking a thread, is slow. Such spells also
    make rows noisy, so a share of the `prior`, the noise of a typical row, is allowed for them.
    """
    if ratio.high is None or not (slow_share or prior):
        return ratio
    centre = log(ratio.value)
    bias = slow_share * min(SLOW_SPELL_SHARE * abs(centre), _MOST_SLOW_SPELL_BIAS)
    if prior:
        bias = max(bias, SLOW_SPELL_SHARE * min(abs(centre), sqrt(prior.value)))
    allowance = NormalDist().inv_cdf((1 + confidence) / 2) * bias
    return Estimate.from_logs(centre, hypot(log(ratio.high) - centre, allowance))


def rounds_needed(
    pilot: Variance, aim: float, servers: float = 1.0, confidence: float = CONFIDENCE
) -> int:
    """Return the rounds, the pilot's included, that bring an interval to the half-width `aim`. If
    the servers' lasting bias puts that out of reach, return the rounds that would reach it without
    the bias."""
    width = log1p(aim)
    room = width**2 - least_width(pilot, servers, confidence) ** 2
    spread = t_quantile(pilot.freedom, confidence) ** 2 * pilot.value
    return ceil(spread / (room if room > 0 else max(width, 1e-4) ** 2))


def verdict(ratio: Estimate) -> Verdict | None:
    """Return whether a ratio means slower, faster, the same or unclear; None without an
    interval."""
    if ratio.low is None or ratio.high is None:
        return None
    if ratio.low > 1 and ratio.value > 1 + MARGIN:
        return "slower"
    if ratio.high < 1 and ratio.value < 1 - MARGIN:
        return "faster"
    return "same" if ratio.low >= 1 - MARGIN and ratio.high <= 1 + MARGIN else "unclear"


def estimate_sum(
    parts: Sequence[Sequence[float]],
    baseline_parts: Sequence[Sequence[float]] = (),
    confidence: float = CONFIDENCE,
    prior: Variance | None = None,
    servers: float = 1.0,
) -> Estimate:
    """Estimate the sum of some rows' times, divided by the sum of the baseline's if that is given.

    Each part is one row's `robust_logs`.
    """
    centre, terms = 0.0, []
    for sign, series in ((1, parts), (-1, baseline_parts)):
        if total := fsum(exp(fmean(logs)) for logs in series):
            centre += sign * log(total)
            terms += [(sign * exp(fmean(logs)) / total, logs) for logs in series]
    if any(len(logs) < 2 for _, logs in terms):
        return Estimate(exp(centre))
    own, rounds = of_weighted_rounds(terms)
    variance = pooled(own, prior)
    return Estimate.from_logs(centre, half_width(variance, rounds, servers, confidence))
