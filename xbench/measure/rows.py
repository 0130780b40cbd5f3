"""Turn measurements into the rows of a result, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import Any, cast

from xbench.measure.plan import PlannedRow
from xbench.measure.records import Measurement, Record
from xbench.results.schema import METRICS, Row
from xbench.runtime.usage import Usage
from xbench.spec.targets import Target
from xbench.stats.intervals import estimate, paired_logs, round_logs, verdict

_EAGER = "eager"


def build_rows(
    planned: Sequence[PlannedRow],
    measurements: Mapping[str, Measurement],
    targets: Sequence[Target],
) -> list[Row]:
    """Rows that have had no turn yet are left out."""
    rows: list[Row] = []
    wrong_layers: dict[tuple[str, str], list[PlannedRow]] = {}
    for item in planned:
        measurement = measurements[item.identity]
        records = {}
        for target, record in measurement.records.items():
            wrong = wrong_layers.setdefault((item.benchmark.name, target), [])
            if item.scope == "layer" and record.status == "mismatch":
                wrong.append(item)
            if record.samples or record.status != "ok":
                records[target] = record if item.scope == "layer" else _tainted(record, item, wrong)
        baseline = records.get(targets[0].id)
        found = {
            target.id: _row(item, measurement, target, records[target.id], baseline)
            for target in targets
            if target.id in records
        }
        _add_break_even(found, targets)
        rows += found.values()
    return rows


def _tainted(record: Record, whole: PlannedRow, wrong_layers: Sequence[PlannedRow]) -> Record:
    """A whole is checked less strictly than its layers, so it fails with any of them."""
    inside = {node.name for node in whole.case.graph.nodes}
    for layer in wrong_layers if record.status == "ok" else ():
        runs_it = layer.case.phase == "forward" or whole.case.phase != "forward"
        if runs_it and layer.layer in inside:
            message = f"its layer {layer.layer} does not match the reference in {layer.case.phase}"
            return replace(record, status="mismatch", message=message, samples=[])
    return record


def _row(
    item: PlannedRow,
    measurement: Measurement,
    target: Target,
    record: Record,
    baseline: Record | None,
) -> Row:
    case, benchmark = measurement.case_for(target), item.benchmark
    graph = case.graph
    time = estimate(round_logs(record.samples), measurement.pilot) if record.samples else None
    ratio = None
    if time and baseline and baseline.samples and baseline is not record:
        ratio = estimate(paired_logs(record.samples, baseline.samples), measurement.pilot)
    calls = record.usage.calls
    output = graph.output if graph.nodes else next(iter(graph.inputs.values()))
    row: dict[str, Any] = {
        "benchmark": benchmark.name,
        "scope": item.scope,
        "layer": item.layer,
        "op": item.op,
        "phase": case.phase.value,
        "target": target.id,
        "status": record.status,
        "message": record.message,
        "sweep": benchmark.sweep,
        "batch": graph.batch,
        "dtype": case.dtype,
        "output_shape": list(output.shape),
        "params": item.params,
        "flops": case.flops,
        "bytes": case.bytes,
        "seconds": time.value if time else None,
        "seconds_low": time.low if time else None,
        "seconds_high": time.high if time else None,
        "ratio": ratio.value if ratio else None,
        "ratio_low": ratio.low if ratio else None,
        "ratio_high": ratio.high if ratio else None,
        "verdict": verdict(ratio) if ratio else None,
        "check": record.check,
        "check_error": record.check_error,
        "page_faults": round(record.usage.page_faults / calls, 1) if time and calls else None,
        "flags": sorted(record.flags),
        "key": case.key,
        "node": None,
        "pilot_rounds": measurement.pilot,
        "samples": list(record.samples),
    }
    for name, metric in METRICS.items():
        row[name] = None
        if time:
            row[name] = metric.formula(row) if metric.formula else record.readings.get(name)
    if time and row["first_call_seconds"] and target.mode != _EAGER and graph.nodes:
        row["compile_seconds"] = max(row["first_call_seconds"] - time.value, 0.0)
    row["break_even_calls"] = None  # it needs the other targets' rows
    return cast(Row, {name: row[name] for name in Row.__annotations__})


def _add_break_even(rows: Mapping[str, Row], targets: Sequence[Target]) -> None:
    """After how many calls compiling has paid for itself, against an eager target of the run."""
    eager = [target for target in targets if target.mode == _EAGER and target.id in rows]
    for target in targets if eager else ():
        rival = next((other for other in eager if other.framework == target.framework), eager[0])
        row, other = rows.get(target.id), rows[rival.id]
        if not row or row["compile_seconds"] is None or not (row["seconds"] and other["seconds"]):
            continue
        # A gain within the noise would give a number that means nothing.
        gain = estimate(paired_logs(row["samples"], other["samples"]), row["pilot_rounds"])
        if (gain.high or gain.value) < 1:
            saved = other["seconds"] - row["seconds"]
            row["break_even_calls"] = max(ceil(row["compile_seconds"] / saved), 1)


def restore(
    rows: Sequence[Row], planned: Sequence[PlannedRow], measurements: Mapping[str, Measurement]
) -> None:
    """Put the rows of an interrupted run back."""
    identities: dict[tuple[str | None, ...], str] = {
        (item.benchmark.name, item.layer, item.case.phase): item.identity for item in planned
    }
    for row in rows:
        measurement = measurements[identities[row["benchmark"], row["layer"], row["phase"]]]
        measurement.pilot = row["pilot_rounds"]
        faults, values = row["page_faults"], dict[str, Any](row)
        measurement.records[row["target"]] = Record(
            row["status"],
            row["message"],
            row["check"],
            row["check_error"],
            readings={name: values[name] for name in METRICS if values[name] is not None},
            samples=list(row["samples"]),
            usage=Usage() if faults is None else Usage(calls=10, page_faults=10 * faults),
            flags=set(row["flags"]),
        )
    for measurement in measurements.values():
        # An interrupt may have fallen between two targets of one round.
        rounds = measurement.rounds
        for record in measurement.live.values():
            del record.samples[rounds:]
