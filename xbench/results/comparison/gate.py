"""Whether a comparison passes `--fail-above`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from xbench.results.comparison.model import Change, Comparison

Outcome = Literal["passed", "failed", "cannot judge"]


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    threshold: float
    # Clearly slower, and by more than the threshold.
    regressions: Sequence[Change]
    # Not shown to be regressions, but with intervals that reach above the threshold.
    open: Sequence[Change]
    # Those of them whose ratio is above it, and whose interval other load has widened.
    disturbed: Sequence[Change]


def judge(comparison: Comparison, threshold: float) -> Judgement:
    """A failure that is certain stands, even where other rows cannot be judged."""
    regressions, still_open, disturbed = [], [], []
    for change in comparison.changes:
        ratio = change.ratio
        if ratio is None or ratio.low is None or ratio.high is None:
            continue
        if ratio.low > 1 and ratio.value > 1 + threshold:
            regressions.append(change)
        elif ratio.high > 1 + threshold:
            still_open.append(change)
            loaded = any(row and "load" in row["flags"] for row in (change.old, change.new))
            disturbed += [change] if loaded and ratio.value > 1 + threshold else []
    outcome: Outcome = "cannot judge" if comparison.obstacles or disturbed else "passed"
    if regressions or comparison.of_kind("newly failing"):
        outcome = "failed"
    return Judgement(outcome, threshold, regressions, still_open, disturbed)
