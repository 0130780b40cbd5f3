"""Variances that know how well they are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum

from xbench.stats.intervals import deviation

# Student's distribution is as good as normal here.
_CERTAIN = 1e6


@dataclass(frozen=True)
class Variance:
    value: float
    freedom: float = _CERTAIN


def of_mean(logs: Sequence[float], pilot: int | None = None) -> Variance:
    """A noisy pilot buys rounds that then look calmer, so the larger of the two spreads counts."""
    spread = max(deviation(logs), deviation(logs[: max(pilot or len(logs), 2)]))
    return Variance(spread**2 / len(logs), len(logs) - 1)


def summed(parts: Sequence[Variance]) -> Variance:
    """Of independent parts, with the degrees of freedom of Welch and Satterthwaite."""
    total = fsum(part.value for part in parts)
    doubt = fsum(part.value**2 / part.freedom for part in parts)
    return Variance(total, total**2 / doubt if doubt else _CERTAIN)
