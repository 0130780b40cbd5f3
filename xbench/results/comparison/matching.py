"""Pair each row on one side of a comparison with its counterpart on the other side."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from xbench.results.comparison.edits import edits
from xbench.results.comparison.model import RowChange
from xbench.results.schema import Document, Row, TargetRecord


def matched_targets(old: Document, new: Document) -> list[tuple[TargetRecord, TargetRecord]]:
    """Pair the targets of two results by id, and then by framework if each side has one left.

    The second step is needed because a changed setting changes a target's id.
    """
    before, after = ({target["id"]: target for target in one["targets"]} for one in (old, new))
    pairs = [(before.pop(name), after.pop(name)) for name in list(before) if name in after]
    for framework in dict.fromkeys(target["framework"] for target in before.values()):
        olds, news = (
            [target for target in side.values() if target["framework"] == framework]
            for side in (before, after)
        )
        if len(olds) == len(news) == 1:
            pairs.append((olds[0], news[0]))
    return pairs


def across_results(old: Document, new: Document) -> list[RowChange]:
    """Pair the rows of two results by what they compute.

    Names settle which of several equal layers is which, and pair a network or a group whose
    layers have changed.
    """
    renamed = {before["id"]: after["id"] for before, after in matched_targets(old, new)}

    def work(row: Row, is_old: bool) -> Hashable:
        target = renamed.get(row["target"]) if is_old else row["target"]
        return target, row["key"], row["dtype"]

    def named_work(row: Row, is_old: bool) -> Hashable:
        return work(row, is_old), row["benchmark"], row["layer"]

    pairs, olds, news = _paired(old["rows"], new["rows"], named_work)
    renamings, olds, news = _paired(olds, news, work)
    before, after = ({b["name"]: b for b in one["suite"]["benchmarks"]} for one in (old, new))

    def changed(row: Row) -> list[str]:
        name = row["benchmark"]
        whole = row["scope"] != "layer" and name in before and name in after
        return edits(before[name], after[name], row["layer"]) if whole else []

    def name(row: Row, is_old: bool) -> Hashable:
        target = renamed.get(row["target"]) if is_old else row["target"]
        if not changed(row):
            return object()  # equal to nothing, so the row stays unpaired
        return target, *_place(row), row["batch"], row["dtype"]

    wholes, olds, news = _paired(olds, news, name)
    edited = [replace(change, edits=changed(change.row)) for change in wholes]
    return [*pairs, *renamings, *edited, *_alone(olds, news)]


def _place(row: Row) -> tuple[str, str | None, str]:
    return row["benchmark"], row["layer"], row["phase"]


def within_result(document: Document) -> list[RowChange]:
    """Pair each other target's rows with the baseline's, by benchmark, layer and phase."""
    first, *others = (
        [row for row in document["rows"] if row["target"] == target["id"]]
        for target in document["targets"]
    )
    changes = []
    for rows in others:
        pairs, olds, news = _paired(first, rows, lambda row, _: _place(row))
        changes += [*pairs, *_alone(olds, news)]
    return changes


def _alone(olds: Sequence[Row], news: Sequence[Row]) -> list[RowChange]:
    """Wrap the rows that have no partner as removed or added rows."""
    return [*(RowChange(row, None) for row in olds), *(RowChange(None, row) for row in news)]


def _paired(
    olds: Sequence[Row], news: Sequence[Row], identity: Callable[[Row, bool], Hashable]
) -> tuple[list[RowChange], list[Row], list[Row]]:
    """Pair old and new rows that have the same `identity(row, is_old)`, in order.

    Return the pairs, the unpaired old rows and the unpaired new rows.
    """
    waiting: dict[Hashable, deque[Row]] = defaultdict(deque)
    for row in olds:
        waiting[identity(row, True)].append(row)
    pairs, left = [], []
    for row in news:
        if partners := waiting[identity(row, False)]:
            pairs.append(RowChange(partners.popleft(), row))
        else:
            left.append(row)
    return pairs, [row for rows in waiting.values() for row in rows], left
