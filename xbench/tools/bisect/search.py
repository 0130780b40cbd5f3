"""Which pairs of revisions to race, and what follows from the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from xbench.results.schema import BisectFinding, FindingKind, PairResult

# A rough race has few rounds. A careful one goes on to a narrow interval. A confirming one does so
# too, in new processes.
Care = Literal["rough", "careful", "confirming"]
# The history is halved this often before any race, so that a slowdown and its later fix both show.
_BLIND_SPLITS = 2


class Unusable(Exception):
    """A revision does not import, or does not run."""

    def __init__(self, revision: str, cause: str) -> None:
        self.revision, self.cause = revision, cause


@dataclass
class BisectionSearch:
    # Oldest first.
    revisions: Sequence[str]
    # It must remember its answers, as the search starts over when a revision is skipped.
    race: Callable[[str, str, Care], PairResult]
    threshold: float
    # Why each revision that cannot be used cannot.
    skipped: dict[str, str]

    def run(self) -> list[BisectFinding]:
        """The findings, oldest first. Raises Unusable for the first or the last revision."""
        first, last = 0, len(self.revisions) - 1
        while True:
            try:
                self._compared(first, last, "rough")
                steps = self._within(first, last, _BLIND_SPLITS)
                return self._with_gradual_changes(steps)
            except Unusable as unusable:
                if unusable.revision in (self.revisions[first], self.revisions[last]):
                    raise
                self.skipped[unusable.revision] = unusable.cause

    def _compared(self, before: int, after: int, care: Care) -> PairResult:
        return self.race(self.revisions[before], self.revisions[after], care)

    def _middle(self, before: int, after: int) -> int | None:
        usable = (i for i in range(before + 1, after) if self.revisions[i] not in self.skipped)
        return min(usable, key=lambda index: abs(2 * index - before - after), default=None)

    def _may_differ(self, before: int, after: int) -> bool:
        result = self._compared(before, after, "rough")
        # A hint is enough to look closer, but only evidence is enough to look no further.
        if result["speed"] == "unclear" and not self._is_beyond_threshold(result):
            result = self._compared(before, after, "careful")
        return bool(result["differs"]) or result["speed"] != "same"

    def _is_beyond_threshold(self, result: PairResult) -> bool:
        ratio = result["ratio"] or 1.0
        return max(ratio, 1 / ratio) > 1 + self.threshold

    def _within(self, before: int, after: int, blind_splits: int = 0) -> list[BisectFinding]:
        middle = self._middle(before, after)
        if middle is None:
            return self._confirmed(before, after, "step")
        if not blind_splits and not self._may_differ(before, after):
            return []
        splits = max(blind_splits - 1, 0)
        return [*self._within(before, middle, splits), *self._within(middle, after, splits)]

    def _confirmed(self, before: int, after: int, kind: FindingKind) -> list[BisectFinding]:
        """What differs between the two. A change of speed is a finding of the given `kind`."""
        if not self._may_differ(before, after):
            return []
        # The pair was chosen for what earlier races showed, so only a new race is fair to it.
        result = self._compared(before, after, "confirming")
        kinds: list[FindingKind] = ["differs"] if result["differs"] else []
        if result["speed"] in ("changed", "unclear"):
            kinds.append(kind if result["speed"] == "changed" else "unclear")
        first, *between, last = self.revisions[before : after + 1]
        return [
            {"kind": one, "before": first, "after": last, "between": between, "result": result}
            for one in kinds
        ]

    def _with_gradual_changes(self, steps: list[BisectFinding]) -> list[BisectFinding]:
        """Changes that are each below the threshold may add up between two steps."""
        place = {revision: index for index, revision in enumerate(self.revisions)}
        starts = [0, *(place[step["after"]] for step in steps)]
        ends = [*(place[step["before"]] for step in steps), len(self.revisions) - 1]
        found = list(steps)
        for start, end in zip(starts, ends, strict=True):
            if self._middle(start, end) is not None:
                found += self._confirmed(start, end, "gradual")
        return sorted(found, key=lambda finding: place[finding["before"]])
