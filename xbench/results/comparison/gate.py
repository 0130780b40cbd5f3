"""The rule by which a comparison passes or fails `--fail-above`. A pass needs evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, log, log1p
from typing import Literal

from xbench.results.comparison.model import Comparison, RowChange
from xbench.results.comparison.thresholds import Thresholds

Outcome = Literal["passed", "failed", "cannot judge"]

# A ratio this much beyond the threshold is far above it, and never passes, whatever its interval.
FAR_MARGIN = 0.10
# Two readings of one call's peak memory can differ by this much, as the allocator works in pages.
MEMORY_NOISE_BYTES = 2**18


@dataclass
class Judgement:
    """A gate's reading of a comparison: the rows that fail it, and those it cannot decide on."""

    thresholds: Thresholds
    # Messages that say why the comparison as a whole cannot pass, and how to fix that.
    obstacles: list[str] = field(default_factory=list)

    # These rows fail the gate: they are clearly slower, need more memory, or are no longer ok.
    slower: list[RowChange] = field(default_factory=list)
    larger: list[RowChange] = field(default_factory=list)
    broken: list[RowChange] = field(default_factory=list)

    # The next five lists keep the gate from passing, but do not fail it.
    # These rows were not ok on the old side, or are missing on one side.
    incomplete: list[RowChange] = field(default_factory=list)
    # These rows have no reading of their peak memory.
    without_memory: list[RowChange] = field(default_factory=list)
    # In these rows, a slowdown of twice the threshold is not ruled out.
    unproven: list[RowChange] = field(default_factory=list)
    # These rows' ratios are far above the threshold, but their intervals reach down to 1.
    far: list[RowChange] = field(default_factory=list)
    # These rows' ratios are above the threshold, and other load has widened their intervals.
    disturbed: list[RowChange] = field(default_factory=list)

    # These rows pass, though their intervals reach above the threshold.
    open: list[RowChange] = field(default_factory=list)

    @property
    def too_noisy(self) -> list[RowChange]:
        """The rows that keep the gate from passing, and that more rounds would settle."""
        return [*self.unproven, *self.far, *self.disturbed]

    @property
    def outcome(self) -> Outcome:
        """Whether the gate passes, fails or cannot judge. A failing row fails the gate even if
        other rows cannot be judged."""
        if self.slower or self.larger or self.broken:
            return "failed"
        if self.obstacles or self.incomplete or self.without_memory or self.too_noisy:
            return "cannot judge"
        return "passed"


def judge(comparison: Comparison, thresholds: Thresholds) -> Judgement:
    """Hold each row of a comparison against the thresholds for time and memory."""
    judgement = Judgement(thresholds, list(comparison.obstacles))
    judgement.broken = comparison.of_kind("newly failing")
    judgement.incomplete = comparison.of_kind("still failing", "newly ok", "added", "removed")
    if thresholds.time is not None:
        judgement.obstacles += comparison.timing_obstacles
        _judge_times(judgement, comparison, thresholds.time)
    if thresholds.memory is not None:
        _judge_memory(judgement, comparison, thresholds.memory)
    return judgement


def _judge_times(judgement: Judgement, comparison: Comparison, threshold: float) -> None:
    outermost = set(map(id, comparison.outermost))
    for change in comparison.changes:
        ratio = change.ratio
        if ratio is None or ratio.low is None or ratio.high is None or ratio.high <= 1 + threshold:
            continue
        if ratio.low > 1 and ratio.value > 1 + threshold:
            judgement.slower.append(change)
        elif change.under_load and ratio.value > 1 + threshold:
            judgement.disturbed.append(change)
        elif ratio.value > (1 + threshold) * (1 + FAR_MARGIN) * max(change.machine_slowdown, 1):
            judgement.far.append(change)
        elif id(change) in outermost and ratio.high >= 1 + 2 * threshold:
            judgement.unproven.append(change)
        else:
            judgement.open.append(change)


def _judge_memory(judgement: Judgement, comparison: Comparison, threshold: float) -> None:
    for change in comparison.of_kind("timed"):
        if change.peak_bytes is None:
            judgement.without_memory.append(change)
            continue
        old, new = change.peak_bytes
        if new - old > max(old * threshold, MEMORY_NOISE_BYTES):
            judgement.larger.append(change)


def to_retest(comparison: Comparison, thresholds: Thresholds, first: bool) -> list[RowChange]:
    """Return the rows that need more rounds before the gate can decide.

    The `first` retest takes all rows that may lie on either side of the threshold. Later ones take
    only the rows that still keep the gate from an answer.
    """
    judgement = judge(comparison, thresholds)
    threshold = thresholds.time
    if threshold is None or judgement.broken or judgement.larger:
        return []
    if not first:
        return [] if judgement.slower else judgement.too_noisy
    borderline = [c for c in judgement.slower if c.ratio and (c.ratio.low or 1) <= 1 + threshold]
    if len(borderline) < len(judgement.slower):
        return []
    return [*borderline, *judgement.too_noisy, *judgement.open]


def rounds_to_settle(changes: Sequence[RowChange], threshold: float) -> int | None:
    """Estimate how many rounds would let the gate decide on these rows, if their ratios stay as
    they are. Return None if no number of rounds would."""
    needed = []
    for change in changes:
        if not (change.ratio and change.ratio.high):
            continue
        centre = log(change.ratio.value)
        # The interval must end below twice the threshold, or begin above 1.
        room = centre if centre > log1p(threshold) else log1p(2 * threshold) - centre
        if room <= 0:
            return None
        rounds = len(change.row["samples"]) - change.retested_from
        needed.append(max(rounds * ((log(change.ratio.high) - centre) / room) ** 2, rounds + 1))
    return ceil(max(needed)) if needed else None
