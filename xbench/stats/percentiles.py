"""Percentiles of single calls, from a histogram that keeps three digits of each time."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import ceil

PERCENTILES = (50, 90, 99)
_CONFIDENCE = 0.95


def histogram(seconds: Iterable[float]) -> Counter[float]:
    """Count the calls that took each time, rounded to three digits."""
    return Counter(float(f"{one:.3g}") for one in seconds)


def percentile(counts: Mapping[float, int], percent: int) -> float:
    """Return the least time that `percent` percent of the counted calls did not exceed."""
    rank, times = ceil(sum(counts.values()) * percent / 100), sorted(counts)
    reached = accumulate(counts[time] for time in times)
    return next(time for time, calls in zip(times, reached, strict=True) if calls >= rank)


def is_rough(calls: int, percent: int) -> bool:
    """Return whether `calls` are too few for this percentile: the chance that all of them lie below
    it is over 5%."""
    return (percent / 100) ** calls > 1 - _CONFIDENCE
