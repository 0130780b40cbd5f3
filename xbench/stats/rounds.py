"""Reduce a row's rounds to one time that a bad round cannot move. The scale is logarithmic."""

from collections.abc import Sequence
from math import exp, log
from statistics import fmean, median

from xbench.stats.samples import SLOW

# The samples of each round.
Rounds = Sequence[Sequence[float]]

# A round is an outlier if it takes this many times as long as the usual ones. A slow spell of the
# machine stays below that. It slows both sides of a ratio, so it must stay in both.
OUTLIER = 2.5
# Slow rounds beyond one, and beyond this share, keep coming and are part of the cost.
_MOST_OUTLIERS = 0.15


def round_logs(rounds: Rounds) -> list[float]:
    """Return the log of each round's median sample."""
    return [log(median(samples)) for samples in rounds]


def robust_logs(rounds: Rounds) -> list[float]:
    """Return the log of each round's time, with outliers bounded.

    The mean of these logs gives the row's time, and their variance its noise. In the mean, an
    outlier counts as the slowest usual round. It still adds to the noise, by a bounded amount.
    """
    logs = round_logs(rounds)
    if len(logs) < 3:
        return logs
    slowest_usual = sorted(logs)[-1 - max(int(_MOST_OUTLIERS * len(logs)), 1)]
    limit = slowest_usual + log(OUTLIER)
    bounded = [slowest_usual + log(SLOW) if value > limit else value for value in logs]
    excess = log(SLOW) * fmean(value > limit for value in logs)
    return [value - excess for value in bounded]


def paired_logs(rounds: Rounds, baseline: Rounds) -> list[float]:
    """Return the log of the ratio to the baseline in each round, over the rounds that both have."""
    count = min(len(rounds), len(baseline))
    pairs = zip(robust_logs(rounds[:count]), robust_logs(baseline[:count]), strict=True)
    return [own - base for own, base in pairs]


def seconds_of(rounds: Rounds) -> float:
    """Return a row's time: the geometric mean of its rounds, with outliers bounded."""
    return exp(fmean(robust_logs(rounds)))
