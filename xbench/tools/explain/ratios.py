"""Decide whether a ratio shows a real gap, and whether an experiment has moved that ratio.

`explain` tests many ratios after every round, so its limits are stricter than a row's verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, hypot, inf, log, sqrt
from statistics import fmean, stdev

from xbench.report.numbers import ratio_text
from xbench.stats.intervals import Estimate, estimate, half_width
from xbench.stats.variance import of_rounds

_MIN_GAP = log(1.15)
_MIN_MOVE = log(1.5)
# Noise is taken to move a round by no more than this, or than so many of the rounds' standard
# deviations. So a large gap needs few rounds.
_WORST_NOISE = log(3)
_DEVIATIONS = 4
_ROUNDS_FOR_A_SPREAD = 4


@dataclass(frozen=True)
class Ratio:
    """Holds the ratio of two targets' times in each round, and tests it for significance."""

    # The log of the ratio in each round.
    logs: Sequence[float]

    @property
    def value(self) -> float:
        return exp(fmean(self.logs))

    def _uncertainty(self, confidence: float) -> float:
        """Return how far noise may have moved the mean log ratio, at the given confidence."""
        rounds = len(self.logs)
        seen = inf
        noise = _WORST_NOISE
        if rounds > 1:
            noise = max(noise, _DEVIATIONS * stdev(self.logs))
        if rounds >= _ROUNDS_FOR_A_SPREAD:
            seen = half_width(of_rounds(self.logs), rounds, confidence=confidence)
        return min(seen, noise / sqrt(rounds))

    @property
    def is_gap(self) -> bool:
        return abs(fmean(self.logs)) > max(_MIN_GAP, self._uncertainty(0.999))

    def move_from(self, other: "Ratio") -> float:
        return abs(fmean(self.logs) - fmean(other.logs))

    def may_differ_from(self, other: "Ratio") -> bool:
        """Return whether the two ratios are far enough apart to be worth more rounds."""
        return self.move_from(other) > _MIN_MOVE * 0.6

    def differs_from(self, other: "Ratio") -> bool:
        """Return whether the two ratios differ by a factor of over 1.5, and by more than noise."""
        return self.move_from(other) > max(
            _MIN_MOVE, hypot(self._uncertainty(0.99), other._uncertainty(0.99))
        )

    def __str__(self) -> str:
        """Format the ratio, with its interval from three rounds on. With two, it is too wide."""
        if len(self.logs) > 2:
            return ratio_text(estimate(self.logs))
        return f"about {ratio_text(Estimate(self.value))}"
