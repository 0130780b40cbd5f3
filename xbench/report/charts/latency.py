"""Charts of single calls: latency histograms, and throughput against latency by batch size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xbench.report.charts.canvas import MUTED, Area, Chart, target_keys
from xbench.report.charts.frames import PLANE_HEIGHT, plane_axes
from xbench.report.charts.scales import FLOPS, NUMBER, SECONDS
from xbench.report.findings.sweeps import curves, families
from xbench.report.view import View
from xbench.results.schema import Row, row_name
from xbench.stats.intervals import Estimate

_BINS = 48
# Times are stored to three digits, so narrower bins would have gaps between them.
_NARROWEST_BIN = 1.011
_MAX_LABELLED = 12


def histogram_charts(view: View) -> list[Chart]:
    found: dict[str, list[Row]] = {}
    for row in view.document["rows"]:
        if row["status"] == "ok" and row.get("latencies"):
            found.setdefault(row_name(row, True), []).append(row)
    return [_histogram(view, name, rows) for name, rows in found.items()]


def _histogram(view: View, name: str, rows: Sequence[Row]) -> Chart:
    keys = [replace(target_keys(view)[row["target"]], line="-") for row in rows]

    def plot(area: Area) -> None:
        axes = plane_axes(area, "time of a call")
        pairs = [np.array(row["latencies"]).T for row in rows]
        low, high = min(t.min() for t, _ in pairs), max(t.max() for t, _ in pairs)
        step = max((high / low) ** (1 / _BINS), _NARROWEST_BIN)
        edges = low * step ** (np.arange(int(np.log(high / low) / np.log(step)) + 3) - 0.5)
        counts = [np.histogram(times, edges, weights=calls)[0] for times, calls in pairs]
        SECONDS.apply(axes, "x", map(Estimate, edges[[0, -1]]))
        floor, _ = NUMBER.apply(axes, "y", [Estimate(0.7), Estimate(max(np.max(counts), 10))])
        for row, key, heights in zip(rows, keys, counts, strict=True):
            axes.stairs(np.maximum(heights, floor), edges, baseline=floor, color=key.colour)
            for seconds, dashes in ((row["p50_seconds"], "--"), (row["p99_seconds"], ":")):
                axes.axvline(seconds or 0, color=key.colour, lw=0.8, ls=dashes)

    caption = "How many calls took each time, on log axes. Dashed is p50, and dotted p99."
    legend = [replace(key, marker="") for key in keys]
    return Chart("latency", f"{name}: single calls", caption, legend, PLANE_HEIGHT, plot)


def throughput_charts(view: View) -> Iterator[Chart]:
    for family, points in families(view).items():
        for curve in curves(family, points, "batch"):
            series = {
                target: [
                    cell.rows[0]
                    for _, line in curve.points
                    if (cell := line.cell(target, curve.phase)) and cell.time
                    if cell.rows[0].get("p50_seconds")
                ]
                for target in view.targets
            }
            if series := {target: rows for target, rows in series.items() if rows}:
                yield _throughput(view, curve.title, series)


def _throughput(view: View, title: str, series: dict[str, list[Row]]) -> Chart:
    keys = {target: replace(target_keys(view)[target], line="-") for target in series}
    every = [row for rows in series.values() for row in rows]
    in_tokens = all(row.get("tokens_per_second") for row in every)

    def rate(row: Row) -> float:
        if in_tokens:
            return row.get("tokens_per_second") or 0
        return 1 / (row["seconds_per_sample"] or 1)

    def plot(area: Area) -> None:
        axes = plane_axes(area, "latency: p50, with a line to p99")
        spans = [Estimate(r["p50_seconds"] or 0, r["p50_seconds"], r["p99_seconds"]) for r in every]
        SECONDS.apply(axes, "x", spans)
        FLOPS.apply(axes, "y", (Estimate(rate(row)) for row in every))
        for target, rows in series.items():
            xs, ys = [row["p50_seconds"] or 0 for row in rows], list(map(rate, rows))
            axes.plot(xs, ys, **keys[target].style)
            tails = [row["p99_seconds"] or 0 for row in rows]
            axes.hlines(ys, xs, tails, color=keys[target].colour, lw=0.6)
            for row, point in zip(rows[:_MAX_LABELLED], zip(xs, ys, strict=True), strict=False):
                axes.annotate(
                    str(row["batch"]),
                    point,
                    (-4, 3),
                    textcoords="offset points",
                    ha="right",
                    c=MUTED,
                )

    caption = (
        f"{'Tokens' if in_tokens else 'Samples'} a second, on log axes. A number is the batch."
    )
    title = f"{title}: throughput against latency"
    return Chart("throughput", title, caption, list(keys.values()), PLANE_HEIGHT, plot)
