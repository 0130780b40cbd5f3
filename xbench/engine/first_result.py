"""What a fresh process takes to its first result, and over many calls with that included."""

from collections.abc import Mapping
from math import ceil

from xbench.results.schema import Row

# A target's `import_seconds` and `start_seconds`.
Startup = Mapping[str, float]


def _beyond_calls(row: Row) -> float:
    """What its first calls take more than later ones, set-up included."""
    first, seconds = row.get("first_result_seconds") or 0.0, row["seconds"] or 0.0
    if first_pass := row.get("first_pass_seconds"):
        first += first_pass - (row["first_call_seconds"] or 0.0)
    return max(first - seconds * (row.get("shapes") or 1), 0.0)


def add_startup(row: Row, startup: Startup, calls: int, baseline: Row | None) -> None:
    """`baseline` has its own figures already."""
    if not (startup and row["seconds"] and row["first_call_seconds"]):
        return
    callers = row.get("concurrency") or 1
    own = (row.get("build_seconds") or 0.0) + row["first_call_seconds"]
    row["first_result_seconds"] = sum(startup.values()) + own
    row["total_seconds"] = _beyond_calls(row) + calls * row["seconds"] / callers
    if not (baseline and baseline.get("first_result_seconds") and row["ratio"]):
        return
    # A gain within the noise would give a number that means nothing.
    clear = not (row["ratio_low"] or row["ratio"]) <= 1 <= (row["ratio_high"] or row["ratio"])
    saved = ((baseline["seconds"] or 0.0) - row["seconds"]) / callers
    behind = _beyond_calls(row) - _beyond_calls(baseline)
    if clear and saved * behind > 0:
        row["equal_total_calls"] = ceil(behind / saved)
