"""Find what makes a time doubtful. Each cause is a flag on rows, and a warning that names the
fix."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import exp
from statistics import fmean, median

from xbench.engine.cases import TimedCase
from xbench.engine.records import BURSTS, Measurement, Record
from xbench.graph.dtypes import item_bytes
from xbench.graph.phase import Phase
from xbench.results.schema import Row, row_name
from xbench.spec.targets import Target
from xbench.stats.rounds import round_logs, seconds_of

_ADVICE = {
    "load": "Other load on this machine may have changed {rows}. Stop other programs.",
    "steal": "The host of this virtual machine took CPU time from {rows}, which may read high. "
    "Run again later.",
    "throttled": "The device stayed throttled in {rows}, which may read high. "
    "Let it cool, or lock its clocks at a lower speed.",
    "shared_device": "Another process used the device during {rows}. Stop it, or choose another "
    "device.",
    "coarse": "The error of {rows} is as large as TF32's, as that of a Winograd convolution can "
    "be. For equal terms, set tf32=true on every target.",
    "stall": "A stall{size} came once in each worker and is left out of {rows}. "
    "If the code stalls again and again, it costs more than shown.",
    "recompiled": "Recompilation inside the clock in {rows}. "
    "Keep shapes and Python values in the kernel the same from call to call.",
    "page_faults": "Page faults are much of the time of {rows}. "
    "Use a smaller --batch, or set MALLOC_MMAP_MAX_=0 and MALLOC_ARENA_MAX=1.",
    "dispatch": "Dispatch overhead is most of the time of {rows}. "
    "To compare kernels, use a larger --batch.",
    "impossible": "Faster than the hardware allows: {rows}. "
    "The adapter's sync probably does not wait for the device; fix it before you trust these.",
    "threads": "More threads ran than were allowed in {rows}. "
    "Make the adapter honour `threads`, or raise --threads.",
    "float16": "Most CPUs emulate float16, 40 to 500 times slower, as in {rows}. "
    "Use bfloat16, or --device cuda.",
}
# These costs are real. They mislead only where their rows are this share of a benchmark's time.
_REAL_COST_FLAGS = ("page_faults", "dispatch")
_DECISIVE_SHARE = 0.25
# Matrix units can be this many times as fast in 16 bits or TF32 as a device is in float32.
_MATRIX_UNIT_GAIN = 16
# Page faults are flagged above this share of system time, and this many faults in a call.
_FAULTING_SHARE = 0.25
_LEAST_FAULTS = 250
_TOLERATED_DRIFT = 0.10
_ROWS_NAMED = 2


def flag(measurement: Measurement, target: Target, empty_calls: Mapping[str, float]) -> None:
    """Update the flags on a target's record of a case, from its time, its usage and the load."""
    record = measurement.records[target.id]
    case = measurement.case_for(target)
    if not record.samples:
        return
    seconds = seconds_of(record.samples)
    usage = record.usage
    busy = usage.cpu_seconds
    empty = empty_calls.get(Phase.BACKWARD if case.phase.has_gradients else Phase.FORWARD, 0.0)
    found = {
        "dispatch": bool(case.layers) and seconds < 2 * empty * case.shapes,
        "impossible": impossible(case, target, seconds),
        "float16": target.device.is_host and case.dtype in ("float16", "mixed_float16"),
    }
    if busy:  # a resumed row keeps the flags that it had
        found["load"], found["steal"] = measurement.load.busy, measurement.load.has_steal
        found["stall"] = 2 * len(record.stalls) > len(record.samples)
        found["page_faults"] = _faulting(record, busy)
        found["threads"] = usage.seconds > 0.1 and busy / usage.seconds > 1.2 * target.threads + 0.2
    record.flags = (record.flags - found.keys()) | {name for name, holds in found.items() if holds}
    bursts = record.expected_bursts if BURSTS in record.flags else None
    if bursts and bursts.burst_seconds:
        record.readings["stall_seconds"] = bursts.burst_seconds
    elif found.get("stall"):
        record.readings["stall_seconds"] = median(record.stalls)


def flag_behind(warning: str) -> str | None:
    """Return the flag of the rows that a stored warning is about, if it is about rows."""
    for name, advice in _ADVICE.items():
        if warning.endswith(advice.partition("{rows}")[2]):
            return name
    return None


def _faulting(record: Record, busy: float) -> bool:
    """Return whether page faults took much of the `busy` CPU seconds of a record's calls."""
    many = record.usage.page_faults > _LEAST_FAULTS * record.usage.calls
    return many and record.usage.system_seconds > _FAULTING_SHARE * busy


def impossible(case: TimedCase, target: Target, seconds: float) -> bool:
    """Return whether a call of `seconds` would compute or move data faster than any hardware
    can."""
    gain = _MATRIX_UNIT_GAIN if item_bytes(case.dtype) == 2 or target.tf32 else 1
    if case.flops / seconds > target.device.most_flops_per_second(target.threads) * gain:
        return True
    most_bytes_per_second = target.device.most_bytes_per_second(target.threads)
    return case.touches_all_bytes and case.bytes / seconds > most_bytes_per_second


def warnings_for(rows: Sequence[Row]) -> list[str]:
    """Return a warning for each flag on the rows that matters, and one if the times drifted."""
    flagged: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        for name in row["flags"]:
            flagged[name].append(row)
    for name in _REAL_COST_FLAGS:
        flagged[name] = _decisive(flagged[name], rows)
    several = len({row["benchmark"] for row in rows}) > 1
    found = [
        advice.format(rows=_listed(flagged[name], several), size=_stall_size(flagged[name]))
        for name, advice in _ADVICE.items()
        if flagged[name]
    ]
    # Targets alternate, so drift leaves ratios as they are.
    drift = _drift(rows) if len({row["target"] for row in rows}) == 1 else 1.0
    if abs(drift - 1) > _TOLERATED_DRIFT:
        found.append(
            f"Times drifted by {drift - 1:+.0%} from the first round to the last. "
            "Let the machine cool, and fix its clock speed."
        )
    return found


def _stall_size(rows: Sequence[Row]) -> str:
    longest = max(row.get("stall_seconds") or 0.0 for row in rows)
    return f" of {1000 * longest:,.0f} ms" if longest else ""


def _decisive(flagged: Sequence[Row], rows: Sequence[Row]) -> list[Row]:
    """Return those of the flagged rows that together are a large share of their benchmark's
    time."""

    def totals(added: Sequence[Row]) -> dict[tuple[str, str, str], float]:
        found: dict[tuple[str, str, str], float] = defaultdict(float)
        for row in added:
            found[whole(row)] += row["seconds"] or 0
        return found

    def whole(row: Row) -> tuple[str, str, str]:
        return row["benchmark"], row["scope"], row["target"]

    part = totals(flagged)
    total = totals(rows)
    return [row for row in flagged if part[whole(row)] >= _DECISIVE_SHARE * total[whole(row)]]


def _drift(rows: Sequence[Row]) -> float:
    """Return the median ratio of a row's time in its last two rounds to that in its first two."""
    logs = [round_logs(row["samples"]) for row in rows if len(row["samples"]) >= 4]
    changes = [fmean(series[-2:]) - fmean(series[:2]) for series in logs]
    return exp(median(changes)) if changes else 1.0


def _listed(rows: Sequence[Row], with_benchmark: bool) -> str:
    """Return the number of rows and the names of the first few, for a warning."""
    names = [f"{row_name(row, with_benchmark)} on {row['target']}" for row in rows]
    more = ", ..." if len(names) > _ROWS_NAMED else ""
    count = "1 row" if len(names) == 1 else f"{len(names)} rows"
    return f"{count} ({', '.join(names[:_ROWS_NAMED])}{more})"
