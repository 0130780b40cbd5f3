"""Render a suite for `xbench show`: its layers, shapes, parameters and multiply-adds."""

from collections.abc import Sequence
from itertools import groupby

from xbench.graph.benchmark import Benchmark
from xbench.report.grid import Column, Grid
from xbench.report.numbers import quantity, shape_text
from xbench.report.terminal import laid_out


def render_outline(benchmarks: Sequence[Benchmark], width: int) -> str:
    """Render a table for each network. Consecutive single-layer benchmarks share one table."""
    groups = groupby(benchmarks, lambda benchmark: benchmark.name if benchmark.is_network else "")
    grids = (_grid(list(group)) for _, group in groups)
    return "\n".join("".join(f"{line.plain}\n" for line in laid_out(grid, width)) for grid in grids)


def _grid(benchmarks: Sequence[Benchmark]) -> Grid:
    first = benchmarks[0]
    layers = [layer for benchmark in benchmarks for layer in benchmark.summary()["layers"]]
    title = ""
    if first.is_network:
        shape = shape_text(next(iter(first.graph.inputs.values())).shape)
        title = f"{first.name}: batch {first.graph.batch}, input {shape}, {first.dtype}"
        total = {"name": "total", "op": "", "output_shape": [], "params": first.graph.params}
        layers.append({**total, "macs": first.graph.macs})
    batches = [Column("", "batch", [str(benchmark.graph.batch) for benchmark in benchmarks])]
    columns = [
        Column("", "layer", [layer["name"] for layer in layers], right=False),
        Column("", "op", [layer["op"] for layer in layers], right=False),
        *([] if first.is_network else batches),
        Column("", "output", [shape_text(layer["output_shape"]) for layer in layers], right=False),
        Column("", "parameters", [f"{x['params']:,}" if x["params"] else "" for x in layers]),
        Column(
            "",
            "multiply-adds",
            [quantity(x["macs"], digits=3) if x["macs"] else "" for x in layers],
        ),
    ]
    return Grid(title, columns)
