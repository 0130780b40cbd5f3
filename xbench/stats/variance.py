"""Variances with their degrees of freedom, and ways to pool and add them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp, fsum, lgamma, sqrt
from statistics import fmean, harmonic_mean

import numpy as np

# With this many degrees of freedom, Student's distribution is as good as normal.
_INFINITE_FREEDOM = 1e6
# Variances are pooled only among at least this many rows.
_FEWEST_LENDERS = 6
# Pooling adds only these degrees of freedom, however many rows there are, as their noise differs.
_PRIOR_FREEDOM = 3.0


@dataclass(frozen=True)
class Variance:
    """An estimated variance, and the degrees of freedom that say how well it is known."""

    value: float
    freedom: float = _INFINITE_FREEDOM

    def of_mean(self, count: int) -> "Variance":
        """Return the variance of the mean of `count` independent values that each have this
        variance."""
        return Variance(self.value / count, self.freedom)


def sample_variance(logs: Sequence[float]) -> Variance:
    mean = fmean(logs)
    return Variance(fsum((value - mean) ** 2 for value in logs) / (len(logs) - 1), len(logs) - 1)


def pooled(own: Variance, prior: Variance | None) -> Variance:
    """Pool a row's own variance with the `prior` from other rows. Pooling never lowers it."""
    if not prior:
        return own
    freedom = own.freedom + prior.freedom
    together = (own.value * own.freedom + prior.value * prior.freedom) / freedom
    return Variance(max(together, own.value), freedom)


def of_rounds(
    logs: Sequence[float], pilot: int | None = None, prior: Variance | None = None
) -> Variance:
    """Return the variance of one round. `pilot` is how many rounds decided the number of the rest.

    A row that stopped early, as its pilot was steady by chance, would get too narrow an interval.
    The other rows' variance, the `prior`, corrects that. Without one, the pilot's variance
    stands where it is the larger (Stein's rule).
    """
    own = sample_variance(logs)
    if prior:
        return pooled(own, prior)
    first = sample_variance(logs[: max(pilot or len(logs), 2)])
    return first if first.value > own.value else own


def of_weighted_rounds(terms: Sequence[tuple[float, Sequence[float]]]) -> tuple[Variance, float]:
    """Return the variance of one round of a weighted sum of rows, and how many rounds it rests on.

    The rows of a round share a process and its bias, so their errors are added up round by round.
    Every round of every row counts, and the heaviest rows decide the degrees of freedom.
    """
    errors = np.zeros(max(len(logs) for _, logs in terms))
    for weight, logs in terms:
        count = len(logs)
        errors[:count] += weight * (np.array(logs) - fmean(logs)) / sqrt(count * (count - 1))
    shares = [weight**2 / len(logs) for weight, logs in terms]
    rounds = harmonic_mean([len(logs) for _, logs in terms], shares)
    freedom = harmonic_mean([len(logs) - 1 for _, logs in terms], shares)
    return Variance(fsum(errors**2) * rounds, freedom), rounds


def pooled_prior(rows: Iterable[Sequence[float]]) -> Variance | None:
    """Return a prior for any one row's variance, from the rounds of all rows; None if they are few.

    It comes from the rows' mean standard deviation. A median or a geometric mean would be too low
    where some workers are slow, as many rows have not met such a worker yet. A mean of the
    variances would let one disturbed row widen all the others.
    """
    found = [sample_variance(logs) for logs in rows if len(logs) > 1]
    if len(found) < _FEWEST_LENDERS:
        return None
    return Variance(fmean(map(_unbiased_deviation, found)) ** 2, _PRIOR_FREEDOM)


def _unbiased_deviation(sample: Variance) -> float:
    """Return the standard deviation, corrected for reading too low when it rests on few values."""
    half = sample.freedom / 2
    return sqrt(sample.value * half) * exp(lgamma(half) - lgamma(half + 0.5))


def summed(parts: Sequence[Variance]) -> Variance:
    """Add up the variances of independent parts, with Welch-Satterthwaite degrees of freedom."""
    total = fsum(part.value for part in parts)
    doubt = fsum(part.value**2 / part.freedom for part in parts)
    return Variance(total, total**2 / doubt if doubt else _INFINITE_FREEDOM)
