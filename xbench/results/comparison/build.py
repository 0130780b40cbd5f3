"""Compare two results, or each target of one result with its baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import exp, log, log1p

from xbench.errors import InputError
from xbench.graph.device import CPU
from xbench.results.comparison.differences import between_runs, between_targets
from xbench.results.comparison.full_speed import at_full_speed, machine_shift, probes_at_full_speed
from xbench.results.comparison.matching import (
    across_results,
    matched_targets,
    within_result,
)
from xbench.results.comparison.model import Comparison, RowChange, SetupDifference, outermost
from xbench.results.intervals import Intervals
from xbench.results.row_filter import RowFilter
from xbench.results.schema import Document, Row, without_sources
from xbench.stats.changes import at_look, joint_confidence, separate_change
from xbench.stats.drift import Drift, drift_between
from xbench.stats.intervals import Estimate
from xbench.stats.rounds import robust_logs

# A machine whose speed has changed by more than this counts as another machine.
MAX_DRIFT = 0.25


@dataclass(frozen=True)
class ComparedRun:
    """A result to compare, with the name that messages use for it."""

    name: str
    document: Document


def compare_results(old: ComparedRun, new: ComparedRun, rows: RowFilter) -> Comparison:
    """Pair the rows of two separate runs, and estimate each pair's ratio of new to old time."""
    # An imported model's original is compared only if both runs timed one.
    if not all(any(t.get("is_source") for t in one.document["targets"]) for one in (old, new)):
        old, new = (ComparedRun(one.name, without_sources(one.document)) for one in (old, new))
    changes = across_results(old.document, new.document)
    targets = matched_targets(old.document, new.document)
    if not any(change.old and change.new for change in changes):
        ids = (", ".join(t["id"] for t in side.document["targets"]) for side in (old, new))
        cause = (
            "no row computes the same in both; run both with one suite, batch and dtype"
            if targets
            else f"their targets are {' against '.join(ids)}; run both with one --framework"
        )
        raise InputError(f"{old.name} and {new.name} have no row in common: {cause}")
    changes = _selected(changes, rows, [old, new])
    differences = between_runs(old.document, new.document)
    differences += [found for pair in targets for found in between_targets(*pair)]
    elsewhere = list(_other_hardware(differences, changes))
    changes, drift = _across_runs(changes, old.document, new.document, same_machine=not elsewhere)
    obstacles = [
        *elsewhere,
        *_without_times(changes),
        *_unfinished([old, new]),
        *_lost_targets(new, changes, [before["id"] for before, _ in targets]),
    ]
    return Comparison(
        old.name,
        new.name,
        _largest_first(changes),
        differences,
        obstacles,
        [] if elsewhere else [*_without_intervals(changes), *_drifted(drift)],
        drift,
        timed_alike=_timing(old) == _timing(new),
    )


def _across_runs(
    changes: Sequence[RowChange], old: Document, new: Document, same_machine: bool
) -> tuple[list[RowChange], Drift | None]:
    """Return the changes with their ratios, and the machine drift that the intervals of the
    outermost rows allow for."""
    overall = quiet = None
    if same_machine:
        changes = at_full_speed(changes)
        overall = drift_between(old["probe"], new["probe"])
        quiet = drift_between(*probes_at_full_speed(old, new)) or overall
    timed = [change for change in changes if change.kind == "timed"]
    # Rows that are not compared still inform the prior variance. A compared row is listed last,
    # so that it replaces the stored row of the same name.
    old_intervals = Intervals([*old["rows"], *(change.old for change in timed if change.old)])
    new_intervals = Intervals([*new["rows"], *(change.new for change in timed if change.new)])
    confidences = _confidences(changes)

    def with_ratio(change: RowChange) -> RowChange:
        before, after = change.old, change.new
        if not (before and after and change.kind == "timed"):
            return change
        drift = quiet if change.at_full_speed else overall
        slowdown = 0.0
        if drift:
            slowdown = drift.typical
            if (own := machine_shift(before, after)) is not None:
                slowdown = max(slowdown, own)
                drift = replace(drift, shifts={**drift.shifts, "beside its rounds": own})
        ratio = separate_change(
            robust_logs(before["samples"]),
            robust_logs(after["samples"]),
            [old_intervals.variance_of_round(before), new_intervals.variance_of_round(after)],
            drift,
            min(_arithmetic_share(before, old), _arithmetic_share(after, new)),
            confidences[id(change)],
        )
        return replace(change, ratio=ratio, machine_slowdown=exp(slowdown))

    all_quiet = all(change.at_full_speed for change in outermost(changes))
    return list(map(with_ratio, changes)), (quiet if all_quiet else overall)


def compare_targets(source: ComparedRun, rows: RowFilter) -> Comparison:
    """Compare each target of one result with the first target, row by row."""
    # An imported model's original is not compared with the suite that was made from it.
    source = ComparedRun(source.name, without_sources(source.document))
    first, *others = source.document["targets"]
    if not others:
        raise InputError(
            f"{source.name}: it has one target, {first['id']}, and nothing to compare it with; "
            "give a second result, or run two targets, as in --framework torch,torch:compile"
        )
    changes = _selected(within_result(source.document), rows, [source])
    intervals = Intervals(source.document["rows"])
    screened = _confidences(changes)
    retested = _confidences([change for change in changes if change.retested_from])

    def ratio(change: RowChange, before: Row, after: Row) -> Estimate:
        # A row's first rounds chose it for a retest, so only its fresh rounds are unbiased.
        confidence = screened[id(change)]
        if change.retested_from:
            confidence = at_look(retested[id(change)], change.retests)
        return intervals.ratio([after], [before], confidence, change.retested_from)

    changes = [
        replace(c, ratio=ratio(c, c.old, c.new)) if c.old and c.new and c.kind == "timed" else c
        for c in changes
    ]
    return Comparison(
        first["id"],
        ", ".join(target["id"] for target in others),
        _largest_first(changes),
        [found for target in others for found in between_targets(first, target)],
        [*_without_times(changes), *_unfinished([source])],
        list(_without_intervals(changes)),
        interleaved=True,
    )


def _timing(source: ComparedRun) -> int:
    return source.document.get("timing", 1)


def _selected(
    changes: Sequence[RowChange], rows: RowFilter, sources: list[ComparedRun]
) -> list[RowChange]:
    """Return the changes that pass the filter. Raise InputError if none has a row on both sides."""
    wanted = rows.on([source.document for source in sources])
    chosen = [c for c in changes if any(row and wanted(row) for row in (c.old, c.new))]
    if not any(change.old and change.new for change in chosen):
        fix = "loosen --only, --layer or --phase" if rows != RowFilter() else "finish the run"
        names = " and ".join(source.name for source in sources)
        raise InputError(f"{names}: the two sides have no row in common to compare; {fix}")
    return chosen


def _confidences(changes: Sequence[RowChange]) -> dict[int, float]:
    """Return a confidence level for each timed change, by its `id()`, at which all the intervals
    hold together.

    A pass rests on the outermost rows, so they share half of the chance of error, however many
    layers they have.
    """
    whole = outermost(changes)
    known = set(map(id, whole))
    parts = [change for change in changes if change.kind == "timed" and id(change) not in known]
    groups = [group for group in (whole, parts) if group]
    found: dict[int, float] = {}
    for group in groups:
        # Equal layers are measured once, and so are one chance of a false alarm.
        distinct = {(c.row["target"], c.row["key"], c.row["seconds"]) for c in group}
        found |= dict.fromkeys(map(id, group), joint_confidence(len(distinct) * len(groups)))
    return found


def _arithmetic_share(row: Row, document: Document) -> float:
    """Return the share of a row's time that its FLOPs need even at the processor's peak speed."""
    settings = next(t["settings"] for t in document["targets"] if t["id"] == row["target"])
    peak = document["peaks"].get(CPU, {}).get("flops_per_second")
    # The peak and the probe are both float32 on the CPU.
    if not peak or settings.get("device") != CPU or row["dtype"] != "float32":
        return 0.0
    return min(max((row["flops_per_second"] or 0.0) / peak, 0.0), 1.0)


def _largest_first(changes: Sequence[RowChange]) -> list[RowChange]:
    """Sort changes by size. The clearly slower or faster ones come first, as the rest may be
    noise."""

    def rank(change: RowChange) -> tuple[bool, float]:
        size = abs(log(change.ratio.value)) if change.ratio else 0.0
        return change.verdict not in ("slower", "faster"), -size

    return sorted(changes, key=rank)


def _other_hardware(
    differences: Sequence[SetupDifference], changes: Sequence[RowChange]
) -> Iterator[str]:
    """Yield a message if the two results were measured on different hardware."""
    causes = [difference.what for difference in differences if difference.hardware]
    if any(c.old and c.new and c.old["node"] != c.new["node"] for c in changes):
        causes.append("cluster node")
    if causes:
        yield (
            f"The results come from another machine each (they differ in {', '.join(causes)}), "
            "so the ratios have no intervals; run both on one machine."
        )


def _without_times(changes: Sequence[RowChange]) -> Iterator[str]:
    """Yield a message if no row has a time on both sides."""
    if not any(change.ratio for change in changes):
        yield "No row has a time on both sides; fix the rows that fail, and run again."


def _without_intervals(changes: Sequence[RowChange]) -> Iterator[str]:
    """Yield a message if some ratios have no confidence interval."""
    ratios = [change.ratio for change in changes if change.ratio]
    if bare := sum(ratio.low is None for ratio in ratios):
        yield (
            f"There are no intervals for {bare} of {len(ratios)} rows, as a run has only one "
            "round of them or of the probe; run again without --quick."
        )


def _drifted(drift: Drift | None) -> Iterator[str]:
    """Yield a message if the machine's own speed changed too much between the two runs."""
    if drift and abs(drift.typical) > log1p(MAX_DRIFT):
        yield (
            f"The machine itself changed: fixed work took {exp(drift.typical):.2f} times as long "
            "in the new run; stop other programs, and run both again."
        )


def _unfinished(sources: Sequence[ComparedRun]) -> Iterator[str]:
    """Yield a message for each result whose run did not finish."""
    for source in sources:
        if not source.document["complete"]:
            yield f"{source.name} is unfinished; `xbench run --resume` finishes it."


def _lost_targets(
    new: ComparedRun, changes: Sequence[RowChange], matched: list[str]
) -> Iterator[str]:
    """Yield a message if the new run named no targets and lacks one that the old run had.

    Such a run leaves out a framework that no longer starts, which must not pass unnoticed.
    """
    lost = dict.fromkeys(c.old["target"] for c in changes if c.old)
    names = [name for name in lost if name not in matched]
    if names and not new.document["options"].get("frameworks"):
        yield (
            f"{new.name} lacks {', '.join(names)}, which may no longer start; fix that, or name "
            "the targets with --framework."
        )
