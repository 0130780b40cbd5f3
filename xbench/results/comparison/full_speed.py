"""Compare two runs by the rounds in which the machine was at its full speed.

A shared machine slows down for seconds at a time, and a row may have had all its rounds then.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import log
from statistics import fmean

from xbench.host.quiet import full_speed_limit
from xbench.results.comparison.model import RowChange
from xbench.results.intervals import Intervals
from xbench.results.schema import Document, Row
from xbench.stats.drift import Probe

_MIN_ROUNDS = 2


def at_full_speed(changes: Sequence[RowChange]) -> list[RowChange]:
    """Drop the rounds in which the machine was slow, from each pair of rows that both have enough
    rounds at full speed."""
    timed = [change for change in changes if change.kind == "timed"]
    readings = [s for change in timed for row in (change.old, change.new) for s in _readings(row)]
    limit = full_speed_limit(sorted(readings))

    def narrowed(change: RowChange) -> RowChange:
        if change.kind != "timed":
            return change
        old, new = _with_rounds_below(change.old, limit), _with_rounds_below(change.new, limit)
        if old and new:
            return replace(change, old=old, new=new, at_full_speed=True)
        return change

    return [narrowed(change) for change in changes]


def probes_at_full_speed(old: Document, new: Document) -> tuple[Probe, Probe]:
    """Return both runs' speed probes, without the rounds in which the Python loop was slow."""
    limit = full_speed_limit(
        sorted(s for run in (old, new) for s in run["probe"].get("python", ()))
    )

    def narrowed(probe: Probe) -> Probe:
        loops = probe.get("python", ())
        return {
            piece: [seconds for seconds, loop in zip(times, loops, strict=False) if loop <= limit]
            for piece, times in probe.items()
        }

    return narrowed(old["probe"]), narrowed(new["probe"])


def machine_shift(old: Row, new: Row) -> float | None:
    """Return the log of how much slower the machine was during the new row's rounds than during the
    old row's. Return None if either row lacks probe times."""
    before, after = _readings(old), _readings(new)
    return fmean(map(log, after)) - fmean(map(log, before)) if before and after else None


def _readings(row: Row | None) -> list[float]:
    """Return the probe loop's time in each of the row's rounds, or [] unless every round has
    one."""
    if not row:
        return []
    found = row.get("probe_seconds") or []
    return found if len(found) == len(row["samples"]) else []


def _with_rounds_below(row: Row | None, limit: float) -> Row | None:
    """Return the row with only the rounds whose probe time is within `limit`, and its time
    estimated from those. Return None if too few rounds remain."""
    readings = _readings(row)
    kept = [number for number, seconds in enumerate(readings) if seconds <= limit]
    if not row or len(kept) < _MIN_ROUNDS:
        return None
    if len(kept) == len(readings):
        return row
    narrowed = row.copy()
    narrowed["samples"] = [row["samples"][number] for number in kept]
    narrowed["probe_seconds"] = [readings[number] for number in kept]
    time = Intervals([]).time([narrowed])
    narrowed["seconds"] = time.value
    narrowed["seconds_low"] = time.low
    narrowed["seconds_high"] = time.high
    return narrowed
