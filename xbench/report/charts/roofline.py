"""Roofline charts: each layer's FLOP/s against its device's measured peak and bandwidth."""

from collections.abc import Iterator, Mapping, Sequence

from xbench.report.charts.canvas import INK, Area, Chart, Key, target_keys
from xbench.report.charts.frames import PLANE_HEIGHT, plane_axes
from xbench.report.charts.scales import FLOPS, NUMBER
from xbench.report.numbers import quantity
from xbench.report.view import View
from xbench.results.schema import Row, row_name
from xbench.stats.intervals import Estimate

_ROOF = Key("measured peak", INK, line="-")


def roofline_charts(view: View) -> Iterator[Chart]:
    for device, peaks in view.document["peaks"].items():
        # Equal layers were measured once, and are drawn once.
        rows: dict[str, dict[str, Row]] = {}
        for row in view.document["rows"]:
            here = view.targets[row["target"]]["settings"].get("device") == device
            timed = row["status"] == "ok" and row["scope"] == "layer"
            if here and timed and row["flops"] > 0 and row["bytes"] > 0:
                rows.setdefault(row["target"], {}).setdefault(row["key"], row)
        if rows and {"flops_per_second", "bytes_per_second"} <= peaks.keys():
            yield _chart(view, device, peaks, {t: list(own.values()) for t, own in rows.items()})


def _point(row: Row) -> tuple[float, float]:
    """Return a row's arithmetic intensity, in FLOP per byte, and its FLOP/s."""
    assert row["seconds"]
    return row["flops"] / row["bytes"], row["flops"] / row["seconds"]


def _chart(
    view: View, device: str, peaks: Mapping[str, float], rows: Mapping[str, Sequence[Row]]
) -> Chart:
    keys = target_keys(view)
    top, bandwidth = peaks["flops_per_second"], peaks["bytes_per_second"]
    ridge = top / bandwidth

    def plot(area: Area) -> None:
        axes = plane_axes(area, "FLOP per byte taken and given")
        points = [_point(row) for own in rows.values() for row in own]
        xs = [ridge / 2, ridge * 2, *(x for x, _ in points)]
        left, right = NUMBER.apply(axes, "x", map(Estimate, xs))
        FLOPS.apply(
            axes, "y", map(Estimate, [top * 1.2, left * bandwidth, *(y for _, y in points)])
        )
        axes.plot([left, ridge, right], [left * bandwidth, top, top], **_ROOF.style)
        for target, own in rows.items():
            (dots,) = axes.plot(*zip(*map(_point, own), strict=True), **keys[target].style)
            names = (row_name(row, len(view.benchmarks) > 1) for row in own)
            area.hint(dots, [f"{name}, {target}" for name in names])

    caption = (
        f"The roof is this device's measured {quantity(top, 'FLOP/s')} (a float32 matrix product) "
        f"and {quantity(bandwidth, 'B/s')}. A dot is one phase of a layer with multiply-adds. "
    )
    if any(y > min(top, x * bandwidth) for own in rows.values() for x, y in map(_point, own)):
        caption += (
            "Some lie above the roof: it is the best that a short probe reached, and better "
            "kernels, caches, narrower types or skipped work can beat it."
        )
    legend = [*(key for target, key in keys.items() if target in rows), _ROOF]
    return Chart("roofline", f"Roofline of {device}: FLOP/s", caption, legend, PLANE_HEIGHT, plot)
