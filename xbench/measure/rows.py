"""Turn measurements into the rows of a result, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import Any, cast

from xbench.measure.plan import FEED, PlannedRow
from xbench.measure.records import Measurement, Record
from xbench.results.intervals import Intervals
from xbench.results.schema import MEASURED_FIELDS, METRICS, Row, view_against_copy
from xbench.runtime.usage import Usage
from xbench.spec.targets import Target
from xbench.stats.intervals import verdict

_EAGER = "eager"
# All servers before an interrupt count as one.
_EARLIER_SERVERS = -1


def build_rows(
    planned: Sequence[PlannedRow],
    measurements: Mapping[str, Measurement],
    targets: Sequence[Target],
) -> list[Row]:
    """Rows that have had no turn yet are left out."""
    found: list[dict[str, tuple[Row, Record]]] = []
    wrong_layers: dict[tuple[str, str], list[tuple[PlannedRow, Record]]] = {}
    for item in planned:
        measurement = measurements[item.identity]
        found.append({})
        for target in targets:
            record = measurement.records[target.id]
            wrong = wrong_layers.setdefault((item.benchmark.name, target.id), [])
            if item.scope == "layer" and record.status == "mismatch":
                wrong.append((item, record))
            if record.samples or record.status != "ok":
                record = record if item.scope == "layer" else _tainted(record, item, wrong)
                found[-1][target.id] = _row(item, measurement, target, record), record
    rows = [row for by_target in found for row, _ in by_target.values()]
    intervals = Intervals(rows)
    for by_target in found:
        timed = {target: row for target, (row, _) in by_target.items() if row["samples"]}
        for target in (target for target in targets if target.id in timed):
            baseline = None if target is targets[0] else timed.get(targets[0].id)
            _add_figures(*by_target[target.id], target, baseline, intervals)
        _add_break_even(timed, targets, intervals)
    return rows


def _tainted(
    record: Record, whole: PlannedRow, wrong_layers: Sequence[tuple[PlannedRow, Record]]
) -> Record:
    """A whole also fails with a layer that passed at first, and failed in a later round."""
    inside = {node.name for node in whole.case.graph.nodes}
    for layer, wrong in wrong_layers if record.status == "ok" else ():
        runs_it = layer.case.phase == "forward" or whole.case.phase != "forward"
        if runs_it and layer.layer in inside:
            record = replace(record)
            record.fail(wrong.failure_of_whole(layer.layer, layer.case.phase))
            break
    return record


def _row(item: PlannedRow, measurement: Measurement, target: Target, record: Record) -> Row:
    """All but the figures that need a time."""
    case, benchmark = measurement.case_for(target), item.benchmark
    known = {
        "benchmark": benchmark.name,
        "scope": item.scope,
        "layer": item.layer,
        "op": item.op,
        "phase": case.phase.value,
        "target": target.id,
        "status": record.status,
        "message": record.message,
        "sweep": benchmark.sweep,
        "batch": case.batch,
        "dtype": case.dtype,
        "output_shape": list(case.output_shape),
        "params": item.params,
        "flops": case.flops,
        "bytes": case.bytes,
        "check": record.check,
        "check_error": record.check_error,
        "flags": sorted(record.flags),
        "key": case.key,
        "pilot_rounds": measurement.pilot,
        "samples": list(record.samples),
        "set_aside": list(record.set_aside),
        "servers": measurement.effective_servers,
        "retest_from": measurement.retest_from,
        "details": record.details,
    }
    return cast(Row, dict.fromkeys(MEASURED_FIELDS) | known)


def _add_figures(
    row: Row, record: Record, target: Target, baseline: Row | None, intervals: Intervals
) -> None:
    time, fields = intervals.time([row]), cast(dict[str, Any], row)
    row["seconds"], row["seconds_low"], row["seconds_high"] = time.value, time.low, time.high
    if baseline and not view_against_copy(row, baseline):
        ratio = intervals.ratio([row], [baseline])
        row["ratio"], row["ratio_low"], row["ratio_high"] = ratio.value, ratio.low, ratio.high
        row["verdict"] = verdict(ratio)
    for name, metric in METRICS.items():
        fields[name] = metric.formula(row) if metric.formula else record.readings.get(name)
    if row["first_call_seconds"] and target.mode != _EAGER and row["op"] != FEED:
        row["compile_seconds"] = max(row["first_call_seconds"] - time.value, 0.0)
    if record.usage.calls:
        row["page_faults"] = round(record.usage.page_faults / record.usage.calls, 1)


def _add_break_even(
    rows: Mapping[str, Row], targets: Sequence[Target], intervals: Intervals
) -> None:
    """After how many calls compiling has paid for itself, against an eager target of the run."""
    eager = [target for target in targets if target.mode == _EAGER and target.id in rows]
    for target in targets if eager else ():
        rival = next((other for other in eager if other.framework == target.framework), eager[0])
        row, other = rows.get(target.id), rows[rival.id]
        if not row or row["compile_seconds"] is None or not (row["seconds"] and other["seconds"]):
            continue
        # A gain within the noise would give a number that means nothing.
        gain, saved = intervals.ratio([row], [other]), other["seconds"] - row["seconds"]
        pays_off = (gain.high or gain.value) < 1 and saved > 0
        row["break_even_calls"] = max(ceil(row["compile_seconds"] / saved), 1) if pays_off else None


def restore(
    rows: Sequence[Row], planned: Sequence[PlannedRow], measurements: Mapping[str, Measurement]
) -> None:
    """Put the rows of an interrupted run back."""
    identities = {item.place: item.identity for item in planned}
    for row in rows:
        measurement = measurements[identities[row["benchmark"], row["layer"], row["phase"]]]
        measurement.pilot, measurement.retest_from = row["pilot_rounds"], row.get("retest_from")
        faults, values = row["page_faults"], dict[str, Any](row)
        measurement.records[row["target"]] = Record(
            row["status"],
            row["message"],
            row["check"],
            row["check_error"],
            readings={name: values[name] for name in METRICS if values.get(name) is not None},
            details=row.get("details"),
            samples=list(row["samples"]),
            set_aside=list(row.get("set_aside", ())),
            usage=Usage() if faults is None else Usage(calls=10, page_faults=10 * faults),
            flags=set(row["flags"]),
        )
    for measurement in measurements.values():
        # An interrupt may have fallen between two targets of one round.
        rounds = measurement.rounds
        for record in measurement.live.values():
            del record.samples[rounds:], record.set_aside[rounds:]
            if "bursts" in record.flags:
                record.restore_bursts()
        measurement.servers[_EARLIER_SERVERS] = rounds
