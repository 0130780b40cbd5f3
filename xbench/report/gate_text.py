"""Put a gate's judgement into words: its verdict, and how to settle the undecided rows."""

from collections.abc import Iterator, Sequence

from xbench.errors import first_names
from xbench.report.numbers import is_uninformative, quantity, ratio_text, ratio_value
from xbench.results.comparison.gate import Judgement, rounds_to_settle
from xbench.results.comparison.model import Comparison, RowChange
from xbench.results.schema import row_name
from xbench.spec.percentages import percent

_MAX_NAMED = 3


def count_of_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"


def memory_text(change: RowChange) -> str:
    """Format a row's old and new peak memory as "old -> new", or as "unknown"."""
    sizes = change.peak_bytes
    return " -> ".join(quantity(size, "B", 3) for size in sizes) if sizes else "unknown"


def _at_ratio(change: RowChange) -> str:
    """Return " at RATIO" to follow a row's name, or "" if the row has no ratio.

    The ratio is why the row is named, so its value is given even if its interval is too wide.
    """
    ratio = change.ratio
    if not ratio:
        return ""
    return f" at {ratio_value(ratio) if is_uninformative(ratio) else ratio_text(ratio)}"


class RowNames:
    """Names the rows of a comparison. A layer's name includes its benchmark, and any name its
    target, only if the comparison has several."""

    def __init__(self, comparison: Comparison) -> None:
        rows = [change.row for change in comparison.changes]
        self._interleaved = comparison.interleaved
        self._several_benchmarks = len({row["benchmark"] for row in rows}) > 1
        self._several_targets = len({row["target"] for row in rows}) > 1

    def of(self, change: RowChange) -> str:
        name = row_name(change.row, self._several_benchmarks)
        if change.old and change.old["layer"] != change.row["layer"]:
            name += f" (was {change.old['layer'] or change.old['benchmark']})"
        if change.edits:
            name += " (edited)"
        if self._interleaved and change.retested_from:
            name += " (retested)"
        return f"{name} on {change.row['target']}" if self._several_targets else name

    def listed(self, changes: Sequence[RowChange], most: int = _MAX_NAMED) -> str:
        """List the first `most` rows by name, each with its ratio."""
        return first_names([self.of(change) + _at_ratio(change) for change in changes], most)


class GateWording:
    """The sentences that state and justify a gate's verdict on a comparison."""

    def __init__(self, comparison: Comparison, judgement: Judgement) -> None:
        self._judgement = judgement
        self._names = RowNames(comparison)
        self._interleaved = comparison.interleaved
        self._time = judgement.thresholds.time or 0.0
        self._memory = judgement.thresholds.memory or 0.0
        self.outcome = judgement.outcome

    def reason(self) -> str:
        """Return the gate's verdict and all its cautions as one paragraph."""
        return " ".join([self.verdict(), *self.cautions()])

    def verdict(self) -> str:
        if self.outcome == "passed":
            return f"The gate passes: {'; '.join(self._evidence())}."
        if self.outcome == "failed":
            return f"The gate fails, with {'; and '.join(self._failures())}."
        return "The gate cannot judge, and so does not pass."

    def _evidence(self) -> Iterator[str]:
        if self._judgement.thresholds.time is not None:
            yield (
                f"no row is shown to be more than {percent(self._time)} slower, and an overall "
                f"slowdown of {percent(2 * self._time)} is ruled out"
            )
        if self._judgement.thresholds.memory is not None:
            yield f"no row needs over {percent(self._memory)} more memory"

    def _failures(self) -> Iterator[str]:
        judgement, names = self._judgement, self._names
        if slower := judgement.slower:
            limit = f"more than {percent(self._time)} slower"
            yield f"{count_of_rows(len(slower))} {limit}: {names.listed(slower)}"
        if larger := judgement.larger:
            sizes = first_names([f"{names.of(c)} at {memory_text(c)}" for c in larger])
            limit = f"needing over {percent(self._memory)} more memory"
            yield f"{count_of_rows(len(larger))} {limit}: {sizes}"
        if broken := judgement.broken:
            yield f"{count_of_rows(len(broken))} no longer ok: {names.listed(broken)}"

    def cautions(self) -> list[str]:
        """Return what keeps the gate from passing, each with its fix, and the slowdowns that a pass
        does not rule out."""
        return [*self._judgement.obstacles, *self._gaps(), *self._noise()]

    def _gaps(self) -> Iterator[str]:
        """Yield the cautions about rows that lack a time or a memory reading."""
        judgement, names = self._judgement, self._names
        if rows := judgement.incomplete:
            yield (
                f"There is no time on one side, or on both, for {count_of_rows(len(rows))}: "
                f"{names.listed(rows)}. Fix what fails or is missing, or choose other rows with "
                "--only, --layer or --phase."
            )
        if rows := judgement.without_memory:
            yield (
                f"Peak memory was not measured in {count_of_rows(len(rows))}: "
                f"{first_names(list(map(names.of, rows)))}. On a CPU that needs Linux with glibc; "
                "measure there, or drop memory= from --fail-above."
            )

    def _noise(self) -> Iterator[str]:
        """Yield the cautions about rows whose intervals are too wide to decide on."""
        judgement, listed = self._judgement, self._names.listed
        if rows := judgement.far:
            yield f"Far above the threshold, but too noisy to prove: {listed(rows)}."
        if rows := judgement.disturbed:
            yield (
                f"Other load on the machine may hide a regression in {listed(rows)}; stop other "
                "programs."
            )
        if rows := judgement.unproven:
            yield (
                f"A slowdown of {percent(2 * self._time)}, twice the threshold, is not ruled out "
                f"in {count_of_rows(len(rows))}: {listed(rows)}."
            )
        if judgement.too_noisy and self.outcome == "cannot judge":
            yield self._how_to_settle()
        if rows := judgement.open:
            yield (
                f"A slowdown above {percent(self._time)} is not ruled out in "
                f"{count_of_rows(len(rows))}: {listed(rows)}. More --rounds narrow the intervals."
            )

    def _how_to_settle(self) -> str:
        rounds = rounds_to_settle(self._judgement.too_noisy, self._time)
        if rounds is None:
            return "No measurement can rule out a slowdown of 0%; give a higher --fail-above."
        if self._interleaved:
            return (
                f"About {rounds:,} rounds would settle that: run again with a larger --budget, "
                f"or with --rounds {rounds}."
            )
        return (
            f"At least {rounds:,} rounds in each run would settle that: run both with "
            f"--rounds {rounds}, or better as two targets of one run, where drift cancels."
        )
