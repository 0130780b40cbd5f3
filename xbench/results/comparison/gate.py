"""Whether a comparison passes `--fail-above`."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp
from typing import Literal

from xbench.results.comparison.model import Change, Comparison

Outcome = Literal["passed", "failed", "cannot judge"]

# A ratio this much beyond the threshold is far above it, and never passes, whatever its interval.
FAR = 0.10


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    threshold: float
    # Clearly slower, and by more than the threshold.
    regressions: Sequence[Change]
    # Not shown to be regressions, but with intervals that reach above the threshold.
    open: Sequence[Change]
    # Those of them that do not pass. The ratio is far above the threshold; or it is above, and
    # other load has widened the interval.
    far: Sequence[Change]
    disturbed: Sequence[Change]
    # Other work under an old name that takes far longer, with no whole network to judge it by.
    replaced: Sequence[Change]


def judge(comparison: Comparison, threshold: float) -> Judgement:
    """A failure that is certain stands, even where other rows cannot be judged."""
    regressions, still_open, far, disturbed = [], [], [], []
    slower_machine = exp(max(comparison.drift.typical, 0)) if comparison.drift else 1.0
    far_limit = (1 + threshold) * (1 + FAR) * slower_machine
    for change in comparison.changes:
        ratio = change.ratio
        if ratio is None or ratio.low is None or ratio.high is None:
            continue
        if ratio.low > 1 and ratio.value > 1 + threshold:
            regressions.append(change)
        elif ratio.high > 1 + threshold:
            still_open.append(change)
            if change.under_load and ratio.value > 1 + threshold:
                disturbed.append(change)
            elif ratio.value > far_limit:
                far.append(change)
    replaced = [c for c in comparison.replaced if c.ratio and c.ratio.value > far_limit]
    undecided = comparison.obstacles or disturbed or far or replaced
    outcome: Outcome = "cannot judge" if undecided else "passed"
    if regressions or comparison.of_kind("newly failing"):
        outcome = "failed"
    return Judgement(outcome, threshold, regressions, still_open, far, disturbed, replaced)


def doubtful(comparison: Comparison, threshold: float) -> list[Change]:
    """The rows that a retest should settle: those that may lie on either side of the threshold."""
    return [
        change
        for change in comparison.changes
        if (ratio := change.ratio)
        and ratio.low
        and ratio.high
        and ratio.low <= 1 + threshold < ratio.high
    ]
