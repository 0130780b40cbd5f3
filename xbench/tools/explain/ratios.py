"""Whether a ratio is a gap, and whether a change has moved it.

A study looks after every round and at many ratios, so its limits are stricter than a verdict's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, hypot, inf, log, sqrt
from statistics import fmean, stdev

from xbench.report.numbers import ratio_text
from xbench.stats.intervals import Estimate, estimate, half_width
from xbench.stats.variance import of_rounds

_LEAST_GAP, _LEAST_MOVE = log(1.15), log(1.5)
# Noise is taken to move a round by no more than this, or than so many of the rounds' standard
# deviations. So a large gap needs few rounds.
_WORST_NOISE, _DEVIATIONS = log(3), 4
_ROUNDS_FOR_A_SPREAD = 4


@dataclass(frozen=True)
class Ratio:
    # One for each round.
    logs: Sequence[float]

    @property
    def value(self) -> float:
        return exp(fmean(self.logs))

    def _doubt(self, confidence: float) -> float:
        rounds, seen, noise = len(self.logs), inf, _WORST_NOISE
        if rounds > 1:
            noise = max(noise, _DEVIATIONS * stdev(self.logs))
        if rounds >= _ROUNDS_FOR_A_SPREAD:
            seen = half_width(of_rounds(self.logs), rounds, confidence=confidence)
        return min(seen, noise / sqrt(rounds))

    @property
    def is_gap(self) -> bool:
        return abs(fmean(self.logs)) > max(_LEAST_GAP, self._doubt(0.999))

    def move_from(self, other: "Ratio") -> float:
        return abs(fmean(self.logs) - fmean(other.logs))

    def may_differ_from(self, other: "Ratio") -> bool:
        return self.move_from(other) > _LEAST_MOVE * 0.6

    def differs_from(self, other: "Ratio") -> bool:
        return self.move_from(other) > max(
            _LEAST_MOVE, hypot(self._doubt(0.99), other._doubt(0.99))
        )

    def __str__(self) -> str:
        """Two rounds give an interval that is too wide to read."""
        if len(self.logs) > 2:
            return ratio_text(estimate(self.logs))
        return f"about {ratio_text(Estimate(self.value))}"
