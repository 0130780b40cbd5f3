"""Turn measurements into the rows of a result, and back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from types import MappingProxyType
from typing import Any, cast

from xbench.engine.cases import FEED, PlannedRow, TimedCase
from xbench.engine.first_result import Startup, add_startup
from xbench.engine.records import BURSTS, Measurement, Record
from xbench.engine.workers.usage import Usage
from xbench.plugin.framework import EAGER
from xbench.results.intervals import Intervals
from xbench.results.schema import DEFAULT_CALLS, MEASURED_FIELDS, METRICS, Row, view_against_copy
from xbench.spec.targets import Target
from xbench.stats.intervals import verdict
from xbench.stats.percentiles import PERCENTILES, is_rough, percentile

# All servers before an interrupt count as one.
_EARLIER_SERVERS = -1


def build_rows(
    planned: Sequence[PlannedRow],
    measurements: Mapping[str, Measurement],
    targets: Sequence[Target],
    startups: Mapping[str, Startup] = MappingProxyType({}),
    calls: int = DEFAULT_CALLS,
) -> list[Row]:
    """Return the result's rows, with times and ratios. A row that has neither a sample nor a
    failure yet is left out."""
    found: list[dict[str, tuple[Row, Record]]] = []
    wrong_layers: dict[tuple[str, str], list[tuple[PlannedRow, Record]]] = {}
    for item in planned:
        measurement = measurements[item.identity]
        found.append({})
        for target in targets:
            if target.id in item.absent:
                continue
            record = measurement.records[target.id]
            wrong = wrong_layers.setdefault((item.benchmark.name, target.id), [])
            if item.scope == "layer" and record.status == "mismatch":
                wrong.append((item, record))
            if record.samples or record.status != "ok":
                if item.scope != "layer":
                    record = _with_layer_failures(record, item, wrong)
                found[-1][target.id] = _row(item, measurement, target, record), record
    rows = [row for by_target in found for row, _ in by_target.values()]
    intervals = Intervals(rows)
    for item, by_target in zip(planned, found, strict=True):
        timed = {target: row for target, (row, _) in by_target.items() if row["samples"]}
        for target in targets:
            if target.id not in timed:
                continue
            baseline = None if target is targets[0] else timed.get(targets[0].id)
            row, record = by_target[target.id]
            _add_figures(row, record, item.case, target, baseline, intervals)
            _add_percentiles(row, record.latencies)
            add_startup(row, startups.get(target.id, {}), calls, baseline)
        _add_break_even(timed, targets, intervals)
    return rows


def _with_layer_failures(
    record: Record, whole: PlannedRow, wrong_layers: Sequence[tuple[PlannedRow, Record]]
) -> Record:
    """Return the record of a network or group, or a failed copy if one of its layers mismatched. A
    layer may pass at first, and fail only in a later round."""
    if record.status != "ok":
        return record
    inside = set(whole.case.layers)
    for layer, wrong in wrong_layers:
        runs_it = layer.case.phase == "forward" or whole.case.phase != "forward"
        if runs_it and layer.layer and layer.layer in inside:
            record = replace(record)
            record.fail(wrong.failure_of_whole(layer.layer, layer.case.phase))
            break
    return record


def _row(item: PlannedRow, measurement: Measurement, target: Target, record: Record) -> Row:
    """Return a row with all its fields except the figures that are computed from its time."""
    case = measurement.case_for(target)
    benchmark = item.benchmark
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
        "flops": case.flops // case.shapes,
        "bytes": case.bytes // case.shapes,
        "tokens": case.tokens / case.shapes or None,
        "shapes": case.shapes if case.shapes > 1 else None,
        "check": record.check,
        "check_error": record.check_error,
        "flags": sorted(record.flags),
        "key": case.key,
        "pilot_rounds": measurement.pilot,
        "samples": _scaled(record.samples, 1 / case.shapes),
        "set_aside": _scaled(record.set_aside, 1 / case.shapes),
        "probe_seconds": measurement.probe_seconds[: len(record.samples)],
        "servers": measurement.effective_servers,
        "retest_from": measurement.retest_from,
        "retests": measurement.retests or None,
        "details": record.details,
    }
    return cast(Row, dict.fromkeys(MEASURED_FIELDS) | known | dict(item.fields.get(target.id, {})))


def _scaled(rounds: Sequence[list[float]], factor: float) -> list[list[float]]:
    """Multiply all samples by `factor`. A record's times are of a pass over all shapes, whereas a
    row's are of one call."""
    if factor == 1:
        return list(rounds)
    return [[float(f"{seconds * factor:.5g}") for seconds in one] for one in rounds]


def _add_percentiles(row: Row, counts: Counter[float]) -> None:
    if counts:
        row["latencies"] = [[seconds, counts[seconds]] for seconds in sorted(counts)]
        row["rough_percentiles"] = [f"p{p}" for p in PERCENTILES if is_rough(counts.total(), p)]
        cast(dict[str, Any], row).update(
            {f"p{p}_seconds": percentile(counts, p) for p in PERCENTILES}
        )


def _add_figures(
    row: Row,
    record: Record,
    case: TimedCase,
    target: Target,
    baseline: Row | None,
    intervals: Intervals,
) -> None:
    """Add to a row its time, its ratio to the baseline, and its other metrics."""
    time = intervals.time([row])
    fields = cast(dict[str, Any], row)
    row["seconds"], row["seconds_low"], row["seconds_high"] = time.value, time.low, time.high
    if baseline and not view_against_copy(row, baseline):
        ratio = intervals.ratio([row], [baseline])
        row["ratio"], row["ratio_low"], row["ratio_high"] = ratio.value, ratio.low, ratio.high
        row["verdict"] = verdict(ratio)
    for name, metric in METRICS.items():
        if metric.formula:
            fields[name] = metric.formula(row)
        elif fields[name] is None:
            fields[name] = record.readings.get(name)
    if case.shapes > 1:
        row["seconds_per_sample"] = time.value * case.shapes / case.total_batch
    first = row["first_pass_seconds"] or row["first_call_seconds"]
    # The first call of a row with several callers is made alone, and so is unlike the later ones.
    if first and target.mode != EAGER and row["op"] != FEED and not row["concurrency"]:
        row["compile_seconds"] = max(first - time.value * case.shapes, 0.0)
    if record.usage.calls:
        row["page_faults"] = round(record.usage.page_faults / record.usage.calls / case.shapes, 1)


def _add_break_even(
    rows: Mapping[str, Row], targets: Sequence[Target], intervals: Intervals
) -> None:
    """Add to each compiled row the number of calls after which compiling has paid for itself,
    against an eager target of the run."""
    eager = [target for target in targets if target.mode == EAGER and target.id in rows]
    if not eager:
        return
    for target in targets:
        rival = next((other for other in eager if other.framework == target.framework), eager[0])
        row = rows.get(target.id)
        other = rows[rival.id]
        if not row or row["compile_seconds"] is None or not (row["seconds"] and other["seconds"]):
            continue
        # A gain within the noise would give a number that means nothing.
        gain = intervals.ratio([row], [other])
        saved = other["seconds"] - row["seconds"]
        pays_off = (gain.high or gain.value) < 1 and saved > 0
        row["break_even_calls"] = max(ceil(row["compile_seconds"] / saved), 1) if pays_off else None


def restore(
    rows: Sequence[Row], planned: Sequence[PlannedRow], measurements: Mapping[str, Measurement]
) -> None:
    """Load the stored rows of an interrupted run back into its measurements."""
    identities = {item.place: item.identity for item in planned}
    for row in rows:
        measurement = measurements[identities[row["benchmark"], row["layer"], row["phase"]]]
        measurement.pilot = row["pilot_rounds"]
        measurement.retest_from = row.get("retest_from")
        if row["samples"]:
            measurement.probe_seconds = list(row.get("probe_seconds") or ())
        measurement.retests = row.get("retests") or 0
        faults = row["page_faults"]
        values = dict[str, Any](row)
        shapes = measurement.case.shapes
        measurement.records[row["target"]] = Record(
            row["status"],
            row["message"],
            row["check"],
            row["check_error"],
            readings={name: values[name] for name in METRICS if values.get(name) is not None},
            details=row.get("details"),
            samples=_scaled(row["samples"], shapes),
            set_aside=_scaled(row.get("set_aside", ()), shapes),
            usage=Usage() if faults is None else Usage(calls=10, page_faults=10 * faults * shapes),
            flags=set(row["flags"]),
            latencies=Counter({time: int(calls) for time, calls in row.get("latencies") or ()}),
        )
    for measurement in measurements.values():
        # An interrupt may have fallen between two targets of one round.
        rounds = measurement.rounds
        del measurement.probe_seconds[rounds:]
        for record in measurement.live.values():
            del record.samples[rounds:], record.set_aside[rounds:]
            if BURSTS in record.flags:
                record.restore_bursts()
        measurement.servers[_EARLIER_SERVERS] = rounds
