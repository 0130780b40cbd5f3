"""Choose which pairs of revisions to race, and turn the races' outcomes into findings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from xbench.results.schema import BisectFinding, FindingKind, PairResult

# A rough race has few rounds. A careful one goes on to a narrow interval. A confirming one does so
# too, in new processes.
RaceKind = Literal["rough", "careful", "confirming"]
# The history is halved this often before any race, so that a slowdown and its later fix both show.
_INITIAL_SPLITS = 2


class UnusableRevision(Exception):
    """Raised when a commit or a release does not import or does not run."""

    def __init__(self, revision: str, cause: str) -> None:
        self.revision = revision
        self.cause = cause


@dataclass
class BisectionSearch:
    """Halves a range of revisions repeatedly, to find each place where speed or outputs change."""

    # The revisions are ordered from oldest to newest.
    revisions: Sequence[str]
    # `race` must remember its answers, as the search starts over when a revision is skipped.
    race: Callable[[str, str, RaceKind], PairResult]
    threshold: float
    # This maps each unusable revision to the reason.
    skipped: dict[str, str]

    def run(self) -> list[BisectFinding]:
        """Return the changes found, oldest first. Raises UnusableRevision if the first or the last
        revision cannot run."""
        first, last = 0, len(self.revisions) - 1
        while True:
            try:
                self._compare(first, last, "rough")
                steps = self._search_range(first, last, _INITIAL_SPLITS)
                return self._with_gradual_changes(steps)
            except UnusableRevision as unusable:
                if unusable.revision in (self.revisions[first], self.revisions[last]):
                    raise
                self.skipped[unusable.revision] = unusable.cause

    def _compare(self, before: int, after: int, race_kind: RaceKind) -> PairResult:
        return self.race(self.revisions[before], self.revisions[after], race_kind)

    def _middle(self, before: int, after: int) -> int | None:
        """Return the index of the usable revision nearest to halfway between two, if there is
        one."""
        usable = (i for i in range(before + 1, after) if self.revisions[i] not in self.skipped)
        return min(usable, key=lambda index: abs(2 * index - before - after), default=None)

    def _may_differ(self, before: int, after: int) -> bool:
        result = self._compare(before, after, "rough")
        # A hint is enough to look closer, but only evidence is enough to look no further.
        if result["speed"] == "unclear" and not self._is_beyond_threshold(result):
            result = self._compare(before, after, "careful")
        return bool(result["differs"]) or result["speed"] != "same"

    def _is_beyond_threshold(self, result: PairResult) -> bool:
        ratio = result["ratio"] or 1.0
        return max(ratio, 1 / ratio) > 1 + self.threshold

    def _search_range(self, before: int, after: int, forced_splits: int = 0) -> list[BisectFinding]:
        """Return the changes between neighbouring revisions in a range. The range is halved
        `forced_splits` times before any race may rule a part out."""
        middle = self._middle(before, after)
        if middle is None:
            return self._confirm(before, after, "step")
        if not forced_splits and not self._may_differ(before, after):
            return []
        splits = max(forced_splits - 1, 0)
        return [
            *self._search_range(before, middle, splits),
            *self._search_range(middle, after, splits),
        ]

    def _confirm(self, before: int, after: int, kind: FindingKind) -> list[BisectFinding]:
        """Return the differences between two revisions that a new race confirms or leaves unclear.
        A change of speed becomes a finding of the given `kind`."""
        if not self._may_differ(before, after):
            return []
        # Earlier races selected this pair, so only a new race gives an unbiased ratio.
        result = self._compare(before, after, "confirming")
        kinds: list[FindingKind] = ["differs"] if result["differs"] else []
        if result["speed"] in ("changed", "unclear"):
            kinds.append(kind if result["speed"] == "changed" else "unclear")
        first, *between, last = self.revisions[before : after + 1]
        return [
            {"kind": one, "before": first, "after": last, "between": between, "result": result}
            for one in kinds
        ]

    def _with_gradual_changes(self, steps: list[BisectFinding]) -> list[BisectFinding]:
        """Return the findings, plus any gradual change: small changes between two steps in speed
        that add up to more than the threshold."""
        place = {revision: index for index, revision in enumerate(self.revisions)}
        starts = [0, *(place[step["after"]] for step in steps)]
        ends = [*(place[step["before"]] for step in steps), len(self.revisions) - 1]
        found = list(steps)
        for start, end in zip(starts, ends, strict=True):
            if self._middle(start, end) is not None:
                found += self._confirm(start, end, "gradual")
        return sorted(found, key=lambda finding: place[finding["before"]])
