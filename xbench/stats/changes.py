"""Ratios of new times to old, with intervals that hold for many rows at once."""

from collections.abc import Sequence
from math import exp, sqrt
from statistics import fmean

from xbench.stats.drift import Drift
from xbench.stats.intervals import CONFIDENCE, Estimate, t_quantile
from xbench.stats.variance import Variance, summed


def joint_confidence(rows: int) -> float:
    """Return the confidence that each of `rows` intervals needs for all to hold together at 95%.
    This is Bonferroni's correction, which holds however the rows' errors are correlated."""
    return 1 - (1 - CONFIDENCE) / max(rows, 1)


def at_look(confidence: float, number: int) -> float:
    """Return the confidence to use the `number`th time that a retest's interval is examined.

    A retest goes on until its interval gives an answer. The first look gets half of the chance of
    error, the second a quarter, and so on. The intervals then hold at all looks together, so they
    hold at whichever is the last.
    """
    return 1 - (1 - confidence) * 0.5**number


def separate_change(
    old: Sequence[float],
    new: Sequence[float],
    variances: Sequence[Variance | None],
    drift: Drift | None,
    arithmetic_share: float,
    confidence: float,
) -> Estimate:
    """Estimate the ratio of a row's time in a new run to its time in an old, separate run.

    `old` and `new` hold the log of the time in each round, and `variances` one round's variance in
    each run. The value is the plain ratio. The interval is for what the ratio would have been on a
    steady machine, so it reaches further down if the machine got slower, and further up if faster.
    """
    centre = fmean(new) - fmean(old)
    before, after = variances
    if not (drift and before and after):
        return Estimate(exp(centre))
    # A run's few rounds may agree by chance, so the noisier run speaks for both.
    noisier = max(before.value, after.value)
    of_old = Variance(noisier, before.freedom).of_mean(len(old))
    of_new = Variance(noisier, after.freedom).of_mean(len(new))
    variance = summed([of_old, of_new, drift.unseen])
    noise = t_quantile(variance.freedom, confidence) * sqrt(variance.value)
    least, most = drift.bounds(arithmetic_share)
    low, high = Estimate.from_logs(centre, noise + most), Estimate.from_logs(centre, noise - least)
    return Estimate(exp(centre), low.low, high.high)
