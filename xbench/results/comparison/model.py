"""The data classes of a comparison: pairs of rows, and differences in set-up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from xbench.results.schema import FAILED, Row
from xbench.stats.drift import Drift
from xbench.stats.intervals import Estimate, Verdict, verdict

Kind = Literal[
    "timed", "newly failing", "newly ok", "still failing", "unsupported", "added", "removed"
]


@dataclass(frozen=True)
class RowChange:
    """A pair of an old and a new row, of which one may be missing. When the targets of one result
    are compared, `old` is the baseline's row."""

    old: Row | None
    new: Row | None
    # New time over old, if both rows are ok.
    ratio: Estimate | None = None
    # How the work differs, for a network or a group that is paired by its name alone.
    edits: Sequence[str] = ()
    # Across two runs: whether the rows hold only their rounds at the machine's full speed.
    at_full_speed: bool = False
    # Across two runs: how many times as long fixed work took during the new row's rounds.
    machine_slowdown: float = 1.0

    @property
    def row(self) -> Row:
        """The new row, or the old row if there is no new one."""
        row = self.new or self.old
        assert row is not None
        return row

    @property
    def kind(self) -> Kind:
        if not (self.old and self.new):
            return "added" if self.new else "removed"
        if self.old["status"] == "ok":
            return "timed" if self.new["status"] == "ok" else "newly failing"
        if self.new["status"] == "ok":
            return "newly ok"
        return "still failing" if self.new["status"] in FAILED else "unsupported"

    @property
    def under_load(self) -> bool:
        """Whether other programs or the virtual machine's host took CPU time from either row."""
        flags = (flag for row in (self.old, self.new) if row for flag in row["flags"])
        return not {"load", "steal"}.isdisjoint(flags)

    @property
    def retested_from(self) -> int:
        """The index of the first round that a gate added to retest both rows. It is 0 unless both
        have at least two such rounds."""
        start = self.row.get("retest_from") or 0
        rounds = min(len(row["samples"]) if row else 0 for row in (self.old, self.new))
        return start if rounds > start + 1 else 0

    @property
    def retests(self) -> int:
        """How many times a gate has added rounds to the pair of rows and judged them again."""
        return (self.row.get("retests") or 0) if self.retested_from else 0

    @property
    def peak_bytes(self) -> tuple[int, int] | None:
        """The peak memory of the old row and of the new row, or None unless both are known."""
        old, new = (row["peak_bytes"] if row else None for row in (self.old, self.new))
        return None if old is None or new is None else (old, new)

    @property
    def verdict(self) -> Verdict | None:
        return verdict(self.ratio) if self.ratio else None


@dataclass(frozen=True)
class SetupDifference:
    """A property of the machine, a version or a setting that differs between two compared sides."""

    what: str
    old: Any
    new: Any
    # Whether the difference means that the times come from different hardware.
    hardware: bool = False


@dataclass(frozen=True)
class Comparison:
    """Two results, or the targets of one result, compared row by row."""

    # The names of the two sides: two files, or the first target and the others.
    old: str
    new: str
    # The clear changes come first, with the largest on top.
    changes: Sequence[RowChange]
    differences: Sequence[SetupDifference]
    # Messages that say why no gate could pass this comparison, and how to fix that.
    obstacles: Sequence[str]
    # More such messages, which matter only to a gate on time.
    timing_obstacles: Sequence[str]
    # The change in the machine's speed, for two runs that both have a speed probe.
    drift: Drift | None = None
    # Whether the sides are targets of one run, which alternated within each round.
    interleaved: bool = False
    # Whether both sides used the same version of the timing method.
    timed_alike: bool = True

    def of_kind(self, *kinds: Kind) -> list[RowChange]:
        return [change for change in self.changes if change.kind in kinds]

    @property
    def outermost(self) -> list[RowChange]:
        return outermost(self.changes)


def outermost(changes: Sequence[RowChange]) -> list[RowChange]:
    """Return the timed rows that are not part of another row: whole networks, benchmarks of one
    layer, and layers whose network is not compared."""
    timed = [change for change in changes if change.kind == "timed"]
    networks = {
        (row["benchmark"], row["target"], row["phase"])
        for row in (change.row for change in timed)
        if row["scope"] == "network"
    }

    def is_part(row: Row) -> bool:
        # A network's step holds the work of every phase.
        wholes = {(row["benchmark"], row["target"], phase) for phase in (row["phase"], "step")}
        return row["scope"] != "network" and not networks.isdisjoint(wholes)

    return [change for change in timed if not is_part(change.row)]
