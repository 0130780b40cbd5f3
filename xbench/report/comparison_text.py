"""What a comparison says, in sentences and grids, whatever the format."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import exp

from xbench.errors import first_names
from xbench.report.answer import setting_text, unproven
from xbench.report.grid import DOUBT_MARK, DOUBTS, Column, Grid
from xbench.report.numbers import duration, ratio_text
from xbench.report.serving import ROUGH_NOTE, percentile_text
from xbench.report.view import row_estimate
from xbench.results.comparison.gate import Judgement
from xbench.results.comparison.model import Change, Comparison, Kind
from xbench.results.schema import Row, row_name
from xbench.stats.percentiles import PERCENTILES

_MOST_NAMED = 3
_MOST_LISTED = 10
_UNTIMED: tuple[Kind, ...] = ("newly failing", "still failing", "newly ok", "added", "removed")


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"


class Wording:
    """A row is named with its benchmark and its target only where there are several."""

    def __init__(self, comparison: Comparison, judgement: Judgement | None) -> None:
        self._comparison, self._judgement = comparison, judgement
        rows = [change.row for change in comparison.changes]
        self._benchmarks = len({row["benchmark"] for row in rows}) > 1
        self._targets = len({row["target"] for row in rows}) > 1

    def _name(self, change: Change) -> str:
        name = row_name(change.row, self._benchmarks)
        if change.old and change.old["layer"] != change.row["layer"]:
            name += f" (was {change.old['layer'] or change.old['benchmark']})"
        name += " (edited)" * bool(change.edits)
        name += " (retested)" * bool(self._comparison.interleaved and change.retested_from)
        return f"{name} on {change.row['target']}" if self._targets else name

    def _named(self, changes: Sequence[Change], most: int = _MOST_NAMED) -> str:
        names = [
            self._name(change) + (f" at {ratio_text(change.ratio)}" if change.ratio else "")
            for change in changes
        ]
        return first_names(names, most)

    def answers(self) -> list[str]:
        comparison = self._comparison
        counts: Counter[str] = Counter(
            (change.verdict or "without a verdict") if change.ratio else change.kind
            for change in comparison.changes
        )
        order = ("slower", "faster", "same", "unclear", "without a verdict", *_UNTIMED)
        tally = ", ".join(f"{counts[w]} {w}" for w in (*order, "unsupported") if counts[w])
        summary = f"{comparison.new} against {comparison.old}, {_rows(counts.total())}: {tally}."
        rows = (row for change in comparison.changes for row in (change.old, change.new) if row)
        return [summary, *self._gate(), *unproven(rows)]

    def _gate(self) -> Iterator[str]:
        judgement = self._judgement
        if judgement is None:
            return
        limit = f"more than {judgement.threshold * 100:g}% slower"
        if judgement.outcome == "cannot judge":
            yield "The gate cannot judge, and so does not pass."
        elif judgement.outcome == "passed":
            yield f"The gate passes: no row is shown to be {limit}."
        else:
            causes = (
                (judgement.regressions, limit),
                (self._comparison.of_kind("newly failing"), "no longer ok"),
            )
            found = [
                f"{_rows(len(changes))} {what}: {self._named(changes)}"
                for changes, what in causes
                if changes
            ]
            yield f"The gate fails, with {'; and '.join(found)}."

    def cautions(self) -> list[str]:
        """What limits the answer."""
        found, judgement = list(self._comparison.obstacles), self._judgement
        if not self._comparison.timed_alike:
            found.append(
                "The way of timing differs between the two results, which by itself can move a "
                "row by 10% or more; measure both with one release of xbench."
            )
        if judgement and judgement.far:
            found.append(
                f"Far above the threshold, but too noisy to prove: {self._named(judgement.far)}; "
                "run again with more --rounds."
            )
        if judgement and judgement.replaced:
            found.append(
                "Other work under the same name takes far longer, and no whole network covers it: "
                f"{self._named(judgement.replaced)}; run both sides with one suite and batch."
            )
        if judgement and judgement.disturbed:
            found.append(
                "Other load on the machine may hide a regression in "
                f"{self._named(judgement.disturbed)}; stop other programs, and run again."
            )
        if judgement and judgement.open:
            found.append(
                f"A slowdown above {judgement.threshold * 100:g}% is not ruled out in "
                f"{_rows(len(judgement.open))}: {self._named(judgement.open)}. More --rounds "
                "narrow the intervals."
            )
        return found

    def untimed(self) -> Iterator[str]:
        """The rows that have no ratio, gathered by cause."""
        for kind in _UNTIMED:
            causes: dict[str, list[Change]] = {}
            for change in self._comparison.of_kind(kind):
                new = change.new
                cause = ""
                if new and new["status"] != "ok":
                    cause = f" ({': '.join(filter(None, [new['status'], new['message']]))})"
                causes.setdefault(cause, []).append(change)
            for cause, changes in causes.items():
                yield f"{kind.capitalize()}: {self._named(changes, _MOST_LISTED)}{cause}"

    def differences(self) -> list[str]:
        edited = {
            " ".join(filter(None, [c.row["benchmark"], c.row["layer"]])): c.edits
            for c in self._comparison.changes
            if c.edits
        }
        return [
            f"{name} was edited, so its work differs: {first_names(edits, _MOST_LISTED)}"
            for name, edits in edited.items()
        ] + [
            f"{found.what} differs: {setting_text(found.old)} -> {setting_text(found.new)}"
            for found in self._comparison.differences
        ]

    def grid(self) -> Grid | None:
        timed = self._comparison.of_kind("timed")
        if not timed:
            return None
        failing = set(map(id, self._judgement.regressions if self._judgement else ()))
        old, new = ("first", "this") if self._comparison.interleaved else ("old", "new")
        columns = [
            Column("", "row", [self._name(change) for change in timed], right=False),
            Column("", old, [_time(change.old) for change in timed]),
            Column("", new, [_time(change.new) for change in timed]),
            Column("", "ratio", [ratio_text(c.ratio) if c.ratio else "" for c in timed]),
            Column("", "verdict", [change.verdict or "" for change in timed], right=False),
        ]
        strong = [index for index, change in enumerate(timed) if id(change) in failing]
        return Grid("", columns, strong=strong, note=" ".join(self._legend(timed)))

    def percentiles(self) -> Grid | None:
        """Of the rows that have single calls on both sides."""
        found = [
            (change, change.old, change.new)
            for change in self._comparison.of_kind("timed")
            if change.old
            and change.new
            and change.old.get("latencies")
            and change.new.get("latencies")
        ]
        if not found:
            return None
        changes, *sides = zip(*found, strict=True)
        names = ("first", "this") if self._comparison.interleaved else ("old", "new")
        columns = [
            Column(f"p{percent}", name, [percentile_text(row, percent) for row in rows])
            for percent in PERCENTILES
            for name, rows in zip(names, sides, strict=True)
        ]
        rough = any(row.get("rough_percentiles") for rows in sides for row in rows)
        note = "Percentiles have no intervals, and no gate uses them." + f" {ROUGH_NOTE}" * rough
        label = Column("", "row", list(map(self._name, changes)), right=False)
        return Grid("Single calls", [label, *columns], note=note)

    def _legend(self, timed: Sequence[Change]) -> Iterator[str]:
        comparison = self._comparison
        if comparison.interleaved:
            yield f"A ratio is a time over that of the first target, {comparison.old}."
        else:
            yield "A ratio is the new time over the old."
        if any(change.verdict for change in timed):
            yield "The intervals hold for all rows together, at 95%."
        if comparison.drift:
            moved = [
                f"{piece} {exp(shift) - 1:+.0%}"
                for piece, shift in comparison.drift.shifts.items()
                if abs(shift) >= 0.005
            ]
            seen = ", ".join(moved) or "none seen"
            yield f"They allow for the machine's drift ({seen})."
        if any(_doubted(change.old) or _doubted(change.new) for change in timed):
            yield f"{DOUBT_MARK} marks a time that a warning of its run puts in doubt."


def _doubted(row: Row | None) -> bool:
    return row is not None and any(flag in DOUBTS for flag in row["flags"])


def _time(row: Row | None) -> str:
    time = row_estimate(row, "seconds") if row else None
    return DOUBT_MARK * _doubted(row) + duration(time) if time else ""
