"""What rows cost beside their time: memory and compiling."""

from collections.abc import Callable
from dataclasses import replace

from xbench.report.charts.canvas import Chart, target_keys
from xbench.report.charts.frames import dot_chart
from xbench.report.charts.scales import BYTES, SECONDS, Scale
from xbench.report.view import View
from xbench.results.schema import Row, row_name
from xbench.stats.intervals import Estimate

_MOST_ROWS = 14


def memory_charts(view: View) -> list[Chart]:
    return _largest(view, "memory", "Peak memory of a call", lambda row: row["peak_bytes"], BYTES)


def compile_charts(view: View) -> list[Chart]:
    title = "Compile time: the first call, less a later one"
    scale = replace(SECONDS, log=False)
    return _largest(view, "compile", title, lambda row: row["compile_seconds"], scale)


def _largest(
    view: View, kind: str, title: str, value_of: Callable[[Row], float | None], scale: Scale
) -> list[Chart]:
    found: dict[str, dict[str, Estimate]] = {}
    for row in view.document["rows"]:
        if row["status"] == "ok" and (value := value_of(row)) is not None:
            name = row_name(row, len(view.benchmarks) > 1)
            found.setdefault(name, {})[row["target"]] = Estimate(value)
    names = sorted(found, key=lambda name: -max(e.value for e in found[name].values()))
    shown = names[:_MOST_ROWS]
    which = f"The {len(shown)} largest of {len(names)}. " * (len(shown) < len(names))
    series = {key: [found[name].get(t) for name in shown] for t, key in target_keys(view).items()}
    return dot_chart(kind, title, f"{which}These have no intervals.", shown, series, scale)
