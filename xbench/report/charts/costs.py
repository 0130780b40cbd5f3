"""Charts of what rows cost apart from their time: peak memory and compile time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xbench.report.charts.canvas import Chart, target_keys
from xbench.report.charts.frames import dot_chart
from xbench.report.charts.scales import BYTES, SECONDS, Scale
from xbench.report.view import View
from xbench.results.schema import METRICS, row_name
from xbench.stats.intervals import Estimate

_MAX_ROWS = 14


_SCALES = {"bytes": BYTES, "seconds": replace(SECONDS, log=False)}


def metric_charts(view: View) -> list[Chart]:
    return [
        chart
        for field, metric in METRICS.items()
        if metric.chart
        for chart in _largest(view, field, *metric.chart, _SCALES[metric.unit])
    ]


def _largest(view: View, field: str, kind: str, title: str, scale: Scale) -> list[Chart]:
    """Chart the rows with the largest values of `field`. The list is empty if no row has one."""
    found: dict[str, dict[str, Estimate]] = {}
    for row in view.document["rows"]:
        values: Mapping[str, Any] = row
        if row["status"] == "ok" and (value := values.get(field)) is not None:
            name = row_name(row, len(view.benchmarks) > 1)
            found.setdefault(name, {})[row["target"]] = Estimate(value)
    names = sorted(found, key=lambda name: -max(e.value for e in found[name].values()))
    shown = names[:_MAX_ROWS]
    which = f"The {len(shown)} largest of {len(names)}. " if len(shown) < len(names) else ""
    series = {key: [found[name].get(t) for name in shown] for t, key in target_keys(view).items()}
    return dot_chart(kind, title, f"{which}These have no intervals.", shown, series, scale)
