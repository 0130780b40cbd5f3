"""Decide from a race of two revisions whether the speed changed and whether the outputs differ."""

from math import log, log1p

from xbench.errors import InputError
from xbench.results.comparison.build import ComparedRun, compare_targets
from xbench.results.comparison.model import Comparison, RowChange
from xbench.results.row_filter import RowFilter
from xbench.results.schema import Document, PairResult, Row, row_name
from xbench.stats.intervals import Estimate


def read_pair(document: Document, threshold: float) -> PairResult:
    """Return whether two revisions differ in speed or in outputs, given the result of their race.

    This applies the rule of `--fail-above` in both directions, to rows that are no part of another.
    """
    comparison = compare_targets(ComparedRun("the race", document), RowFilter())
    ratios = [(change, change.ratio) for change in comparison.outermost if change.ratio]
    differs = _difference(comparison)
    if not ratios:
        if not differs:
            raise InputError(f"no row has a time: {_problem(document['rows'][0])}")
        return PairResult(
            speed=None, row=None, ratio=None, ratio_low=None, ratio_high=None, differs=differs
        )
    changed = [pair for pair in ratios if _has_changed(pair[1], threshold)]
    unclear = [pair for pair in ratios if not _is_same(pair[1], threshold)]
    change, ratio = max(changed or unclear or ratios, key=lambda pair: abs(log(pair[1].value)))
    return PairResult(
        speed="changed" if changed else ("unclear" if unclear else "same"),
        row=_name(change, document),
        ratio=ratio.value,
        ratio_low=ratio.low,
        ratio_high=ratio.high,
        differs=differs,
    )


def _has_changed(ratio: Estimate, threshold: float) -> bool:
    excludes_one = bool(ratio.low and ratio.high and (ratio.low > 1 or ratio.high < 1))
    return excludes_one and abs(log(ratio.value)) > log1p(threshold)


def _is_same(ratio: Estimate, threshold: float) -> bool:
    """Return whether the ratio's interval rules out a change of twice the threshold, either way."""
    limit = 1 + 2 * threshold
    return bool(ratio.low and ratio.high and 1 / limit < ratio.low and ratio.high < limit)


def _name(change: RowChange, document: Document) -> str:
    row = change.row
    is_lone_whole = len(document["suite"]["benchmarks"]) == 1 and row["scope"] == "network"
    return row["phase"] if is_lone_whole else row_name(row, True)


def _difference(comparison: Comparison) -> str | None:
    """Describe the first row that passes in only one of the two revisions, or return None."""
    change = next(iter(comparison.of_kind("newly failing", "newly ok")), None)
    if change is None:
        return None
    return next(_problem(r) for r in (change.old, change.new) if r and r["status"] != "ok")


def _problem(row: Row) -> str:
    return f"{row['status']} in {row['target']}, {row_name(row, False)}: {row['message']}"
