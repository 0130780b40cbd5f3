"""Turn a comparison into sentences and tables that any output format can lay out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import exp

from xbench.errors import InputError, first_names
from xbench.report.answer import setting_text, unchecked_warning
from xbench.report.gate_text import GateWording, RowNames, count_of_rows, memory_text
from xbench.report.grid import DOUBT_MARK, DOUBTFUL_FLAGS, Column, Grid
from xbench.report.numbers import duration, ratio_text
from xbench.report.serving import ROUGH_NOTE, percentile_text
from xbench.report.view import row_estimate
from xbench.results.comparison.build import ComparedRun, compare_targets
from xbench.results.comparison.gate import Judgement, judge
from xbench.results.comparison.model import Comparison, Kind, RowChange
from xbench.results.comparison.thresholds import Thresholds
from xbench.results.row_filter import RowFilter
from xbench.results.schema import Document, Row
from xbench.stats.percentiles import PERCENTILES

_MAX_LISTED = 10
_UNTIMED: tuple[Kind, ...] = ("newly failing", "still failing", "newly ok", "added", "removed")


class Wording:
    """The sentences and tables that describe a comparison, and its gate if it has one."""

    def __init__(self, comparison: Comparison, judgement: Judgement | None) -> None:
        self._comparison, self._judgement = comparison, judgement
        self._names = RowNames(comparison)
        self.gate = GateWording(comparison, judgement) if judgement else None

    def answers(self) -> list[str]:
        """Return a count of the rows by verdict, then the gate's verdict and a warning about
        unchecked rows where those apply."""
        comparison = self._comparison
        counts: Counter[str] = Counter(
            (change.verdict or "without a verdict") if change.ratio else change.kind
            for change in comparison.changes
        )
        order = ("slower", "faster", "same", "unclear", "without a verdict", *_UNTIMED)
        tally = ", ".join(f"{counts[w]} {w}" for w in (*order, "unsupported") if counts[w])
        summary = (
            f"{comparison.new} against {comparison.old}, {count_of_rows(counts.total())}: {tally}."
        )
        rows = (row for change in comparison.changes for row in (change.old, change.new) if row)
        verdicts = [self.gate.verdict()] if self.gate else []
        return [summary, *verdicts, *unchecked_warning(rows)]

    def cautions(self) -> list[str]:
        """Return the warnings that limit how far the comparison can be trusted."""
        comparison = self._comparison
        if self.gate:
            found = self.gate.cautions()
        else:
            found = [*comparison.obstacles, *comparison.timing_obstacles]
        if not comparison.timed_alike:
            found.append(
                "The way of timing differs between the two results, which by itself can move a "
                "row by 10% or more; measure both with one release of xbench."
            )
        return found

    def untimed(self) -> Iterator[str]:
        """Yield sentences that list the failing, newly ok, added and removed rows, by cause."""
        for kind in _UNTIMED:
            causes: dict[str, list[RowChange]] = {}
            for change in self._comparison.of_kind(kind):
                new = change.new
                cause = ""
                if new and new["status"] != "ok":
                    cause = f" ({': '.join(filter(None, [new['status'], new['message']]))})"
                causes.setdefault(cause, []).append(change)
            for cause, changes in causes.items():
                yield f"{kind.capitalize()}: {self._names.listed(changes, _MAX_LISTED)}{cause}"

    def differences(self) -> list[str]:
        """Describe the edited networks, and the differences in machine, versions and settings."""
        edited = {
            " ".join(filter(None, [c.row["benchmark"], c.row["layer"]])): c.edits
            for c in self._comparison.changes
            if c.edits
        }
        return [
            f"{name} was edited, so its work differs: {first_names(edits, _MAX_LISTED)}"
            for name, edits in edited.items()
        ] + [
            f"{found.what} differs: {setting_text(found.old)} -> {setting_text(found.new)}"
            for found in self._comparison.differences
        ]

    def grid(self) -> Grid | None:
        """Return the table of both times and their ratio, or None if no row has both times."""
        timed = self._comparison.of_kind("timed")
        if not timed:
            return None
        judgement = self._judgement
        failing = set(map(id, [*judgement.slower, *judgement.larger] if judgement else ()))
        old, new = ("first", "this") if self._comparison.interleaved else ("old", "new")
        columns = [
            Column("", "row", [self._names.of(change) for change in timed], right=False),
            Column("", old, [_time(change.old) for change in timed]),
            Column("", new, [_time(change.new) for change in timed]),
            Column("", "ratio", [ratio_text(c.ratio) if c.ratio else "" for c in timed]),
            Column("", "verdict", [change.verdict or "" for change in timed], right=False),
        ]
        if judgement and judgement.thresholds.memory is not None:
            columns.append(Column("", "peak memory", list(map(memory_text, timed)), right=False))
        strong = [index for index, change in enumerate(timed) if id(change) in failing]
        return Grid("", columns, strong=strong, note=" ".join(self._legend(timed)))

    def percentiles(self) -> Grid | None:
        """Return the table of latency percentiles, or None if no row has them on both sides."""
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
        note = "Percentiles have no intervals, and no gate uses them."
        if any(row.get("rough_percentiles") for rows in sides for row in rows):
            note += f" {ROUGH_NOTE}"
        label = Column("", "row", list(map(self._names.of, changes)), right=False)
        return Grid("Single calls", [label, *columns], note=note)

    def _legend(self, timed: Sequence[RowChange]) -> Iterator[str]:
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
        if any(change.at_full_speed for change in timed):
            yield "Where both runs have enough, only rounds at the machine's full speed count."
        if any(_is_doubtful(change.old) or _is_doubtful(change.new) for change in timed):
            yield f"{DOUBT_MARK} marks a time that a warning of its run puts in doubt."


def gate_of(document: Document, name: str = "The run") -> Wording | None:
    """Judge a result by the `--fail-above` of its own run. Return None if the run had none."""
    given = document["options"].get("fail_above")
    if given is None:
        return None
    try:
        comparison = compare_targets(ComparedRun(name, document), RowFilter())
    except InputError as error:  # A target did not start, or the run was stopped early.
        comparison = Comparison("the first target", "The run", [], [], [f"{error}."], [])
    return Wording(comparison, judge(comparison, Thresholds.from_flag(given)))


def _is_doubtful(row: Row | None) -> bool:
    """Return whether the row has a flag that puts its time in doubt."""
    return row is not None and any(flag in DOUBTFUL_FLAGS for flag in row["flags"])


def _time(row: Row | None) -> str:
    time = row_estimate(row, "seconds") if row else None
    if not time:
        return ""
    mark = DOUBT_MARK if _is_doubtful(row) else ""
    return mark + duration(time)
