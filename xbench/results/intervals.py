"""Confidence intervals for the times and ratios of one result's rows, and for sums of rows."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import log
from statistics import fmean

from xbench.host.quiet import full_speed_limit
from xbench.results.schema import Row
from xbench.stats.intervals import CONFIDENCE, Estimate, estimate, estimate_sum, with_slow_spells
from xbench.stats.rounds import paired_logs, robust_logs
from xbench.stats.variance import Variance, of_rounds, pooled_prior


class Intervals:
    """Computes confidence intervals for rows' times and ratios. The variance of a target's other
    rows serves as a prior, since one row has few rounds."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._timed: dict[str, dict[object, Row]] = {}
        for row in rows:
            if row["samples"]:
                place = row["benchmark"], row["layer"], row["phase"]
                self._timed.setdefault(row["target"], {})[place] = row
        self._prior = cache(self._fit_prior)
        readings = (seconds for row in rows for seconds in row.get("probe_seconds") or ())
        self._full_speed_limit = full_speed_limit(sorted(readings))

    def _fit_prior(self, target: str, baseline: str | None) -> Variance | None:
        """Estimate the typical variance of a target's log times, or of its log ratios to `baseline`
        if that is given."""
        rows = _distinct(self._timed.get(target, {}))
        if baseline is None:
            return pooled_prior(robust_logs(row["samples"]) for row in rows.values())
        bases = self._timed.get(baseline, {})
        return pooled_prior(
            paired_logs(row["samples"], bases[place]["samples"])
            for place, row in rows.items()
            if place in bases
        )

    def time(self, rows: Sequence[Row]) -> Estimate:
        """Estimate the summed time of `rows`, which all belong to one target."""
        prior = self._prior(rows[0]["target"], None)
        servers = _servers(rows)
        if len(rows) > 1:
            return estimate_sum([*map(_centred_logs, rows)], prior=prior, servers=servers)
        logs = robust_logs(rows[0]["samples"])
        return estimate(logs, rows[0]["pilot_rounds"], prior=prior, servers=servers)

    def ratio(
        self,
        rows: Sequence[Row],
        baseline: Sequence[Row],
        confidence: float = CONFIDENCE,
        from_round: int = 0,
    ) -> Estimate:
        """Estimate the summed time of `rows` over the summed time of `baseline`.

        `from_round` skips the earlier rounds, and is meant for one row on each side.
        """
        prior = self._prior(rows[0]["target"], baseline[0]["target"])
        servers = 1.0 if from_round else _servers(rows)
        if len(rows) > 1 or len(baseline) > 1:
            parts, base_parts = [*map(_centred_logs, rows)], [*map(_centred_logs, baseline)]
            ratio = estimate_sum(parts, base_parts, confidence, prior, servers)
        else:
            own, base = (side[0]["samples"][from_round:] for side in (rows, baseline))
            pilot = None if from_round else rows[0]["pilot_rounds"]
            ratio = estimate(paired_logs(own, base), pilot, confidence, prior, servers)
        return with_slow_spells(ratio, self._slow_share(rows, from_round), confidence, prior)

    def _slow_share(self, rows: Sequence[Row], from_round: int) -> float:
        """Return the share of rounds in which the machine was below full speed, with each row
        weighted by its time."""
        shares = [
            fmean([seconds > self._full_speed_limit for seconds in readings] or [0])
            for readings in ((row.get("probe_seconds") or [])[from_round:] for row in rows)
        ]
        return fmean(shares, [row["seconds"] or 1.0 for row in rows])

    def variance_of_round(self, row: Row) -> Variance | None:
        """Return the variance of the row's log time between rounds, or None after one round."""
        logs = robust_logs(row["samples"])
        if len(logs) < 2:
            return None
        prior = self._prior(row["target"], None)
        return of_rounds(logs, row["pilot_rounds"], prior)


def _distinct(rows: Mapping[object, Row]) -> dict[object, Row]:
    """Keep one row of each set of equal layers, since they share one measurement."""
    first = {(row["key"], row["samples"][0][0]): place for place, row in rows.items()}
    return {place: rows[place] for place in first.values()}


def _centred_logs(row: Row) -> list[float]:
    """Return a row's log time in each round, shifted so that their mean is the stored time.

    The two differ in results of an earlier release, which counted outliers in full.
    """
    logs = robust_logs(row["samples"])
    shift = log(row["seconds"]) - fmean(logs) if row["seconds"] else 0.0
    return [value + shift for value in logs]


def _servers(rows: Sequence[Row]) -> float:
    """Return the smallest number of servers over which any row's rounds were spread."""
    return min(row.get("servers", 1.0) for row in rows)
