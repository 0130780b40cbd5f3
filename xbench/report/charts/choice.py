"""Charts the speed of each run-time against the error of its output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xbench.report.charts.canvas import COLOURS, Area, Chart, target_keys
from xbench.report.charts.frames import PLANE_HEIGHT, plane_axes
from xbench.report.charts.scales import ERROR, FLOPS
from xbench.report.choice import error_of, forward_rows, is_choice, is_lower_precision
from xbench.report.view import View
from xbench.results.schema import Row
from xbench.stats.intervals import Estimate

# A log axis has no zero, so an exact result is drawn at this error.
_LEAST_ERROR = 1e-8
_MOST_CHARTS = 6


def choice_charts(view: View) -> Iterator[Chart]:
    for benchmark in view.benchmarks[:_MOST_CHARTS] if is_choice(view) else ():
        rows = [r for r in forward_rows(benchmark) if r["seconds"] and error_of(r) is not None]
        if len(rows) > 1:
            point = benchmark.name.removeprefix(benchmark.record["family"])
            yield _chart(view, f"Speed against error {point}".strip(), rows)


def _rate(row: Row) -> Estimate:
    rate, seconds = row.get("calls_per_second") or 1.0, row["seconds"] or 1.0
    low, high = (
        bound and rate * seconds / bound for bound in (row["seconds_high"], row["seconds_low"])
    )
    return Estimate(rate, low, high)


def _chart(view: View, title: str, rows: Sequence[Row]) -> Chart:
    frameworks = list(dict.fromkeys(target["framework"] for target in view.targets.values()))
    keys = [
        replace(
            target_keys(view)[row["target"]],
            colour=COLOURS[
                frameworks.index(view.targets[row["target"]]["framework"]) % len(COLOURS)
            ],
            hollow=is_lower_precision(row),
        )
        for row in rows
    ]
    errors = [max(error_of(row) or 0.0, _LEAST_ERROR) for row in rows]
    rates = list(map(_rate, rows))

    def plot(area: Area) -> None:
        axes = plane_axes(area, "relative error of the output")
        ERROR.apply(axes, "x", map(Estimate, [*errors, 10 * min(errors)]))
        FLOPS.apply(axes, "y", rates)
        for key, error, rate in zip(keys, errors, rates, strict=True):
            if rate.low and rate.high:
                axes.plot([error, error], [rate.low, rate.high], color=key.colour, lw=1)
            (dot,) = axes.plot([error], [rate.value], ms=6, **key.style)
            area.hint(dot, [key.label])

    caption = (
        "Calls a second, with 95% intervals, on log axes. Up and to the left is better. A hollow "
        "mark has a lower precision, and an exact result is drawn at the left edge."
    )
    return Chart("choice", title, caption, keys, PLANE_HEIGHT, plot)
