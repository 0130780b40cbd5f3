"""What a comparison holds."""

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
    """A row before and after. In one result, `old` is the first target's."""

    old: Row | None
    new: Row | None
    # New time over old, if both rows are ok.
    ratio: Estimate | None = None
    # Of a network or a group that is paired by its name alone: how its work differs.
    edits: Sequence[str] = ()
    # Of two runs: the rows hold only their rounds at the machine's full speed,
    at_full_speed: bool = False
    # and how many times as long fixed work took during the new row's rounds.
    machine_slowdown: float = 1.0

    @property
    def row(self) -> Row:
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
        flags = (flag for row in (self.old, self.new) if row for flag in row["flags"])
        return not {"load", "steal"}.isdisjoint(flags)

    @property
    def retested_from(self) -> int:
        """The first of the fresh rounds that a gate took of both rows; 0 if it took none."""
        start = self.row.get("retest_from") or 0
        rounds = min(len(row["samples"]) if row else 0 for row in (self.old, self.new))
        return start if rounds > start + 1 else 0

    @property
    def retests(self) -> int:
        """How many times a gate has added fresh rounds, and looked at them."""
        return (self.row.get("retests") or 0) if self.retested_from else 0

    @property
    def peak_bytes(self) -> tuple[int, int] | None:
        """The old row's and the new one's, if both are known."""
        old, new = (row["peak_bytes"] if row else None for row in (self.old, self.new))
        return None if old is None or new is None else (old, new)

    @property
    def verdict(self) -> Verdict | None:
        return verdict(self.ratio) if self.ratio else None


@dataclass(frozen=True)
class SetupDifference:
    """In the machine, a version or a setting."""

    what: str
    old: Any
    new: Any
    # The times come from other hardware.
    hardware: bool = False


@dataclass(frozen=True)
class Comparison:
    # What is compared with what: two files, or the first target and the others.
    old: str
    new: str
    # The largest changes first.
    changes: Sequence[RowChange]
    differences: Sequence[SetupDifference]
    # Why a gate could not pass it, each with the fix.
    obstacles: Sequence[str]
    # Likewise, for a gate on time only.
    timing_obstacles: Sequence[str]
    # Between two runs that have a probe.
    drift: Drift | None = None
    interleaved: bool = False
    timed_alike: bool = True

    def of_kind(self, *kinds: Kind) -> list[RowChange]:
        return [change for change in self.changes if change.kind in kinds]

    @property
    def outermost(self) -> list[RowChange]:
        return outermost(self.changes)


def outermost(changes: Sequence[RowChange]) -> list[RowChange]:
    """The timed rows that are no part of another: whole networks, benchmarks of one layer, and
    layers whose network is not compared."""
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
