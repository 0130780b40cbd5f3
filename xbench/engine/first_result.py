"""Compute a fresh process's time to its first result, and its total time over many calls."""

from collections.abc import Mapping
from math import ceil

from xbench.results.schema import Row

# A target's `import_seconds` and `start_seconds`.
Startup = Mapping[str, float]


def _one_off_seconds(row: Row) -> float:
    """Return a row's one-off cost in seconds: start-up, plus what its first calls take more than
    later ones."""
    first = row.get("first_result_seconds") or 0.0
    seconds = row["seconds"] or 0.0
    if first_pass := row.get("first_pass_seconds"):
        first += first_pass - (row["first_call_seconds"] or 0.0)
    return max(first - seconds * (row.get("shapes") or 1), 0.0)


def add_startup(row: Row, startup: Startup, calls: int, baseline: Row | None) -> None:
    """Add to a row its time to a first result, its total for `calls` calls, and the number of calls
    at which that total equals the baseline's. `baseline` must already have these figures."""
    if not (startup and row["seconds"] and row["first_call_seconds"]):
        return
    callers = row.get("concurrency") or 1
    own = (row.get("build_seconds") or 0.0) + row["first_call_seconds"]
    row["first_result_seconds"] = sum(startup.values()) + own
    row["total_seconds"] = _one_off_seconds(row) + calls * row["seconds"] / callers
    if not (baseline and baseline.get("first_result_seconds") and row["ratio"]):
        return
    # A gain within the noise would give a number that means nothing.
    beyond_noise = (
        not (row["ratio_low"] or row["ratio"]) <= 1 <= (row["ratio_high"] or row["ratio"])
    )
    saved = ((baseline["seconds"] or 0.0) - row["seconds"]) / callers
    extra_one_off = _one_off_seconds(row) - _one_off_seconds(baseline)
    if beyond_noise and saved * extra_one_off > 0:
        row["equal_total_calls"] = ceil(extra_one_off / saved)
