"""How often do intervals hold? Each framework races itself, so every true ratio is 1.

python -m benchmarks.coverage FOLDER      measures what FOLDER lacks
"""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import xbench
from xbench import Layer
from xbench.results.schema import Row

_SHORTEST_FOR_WIDTH = 0.0002
_BUDGET_SECONDS = 90
_KINDS: tuple[dict[str, Any], ...] = (
    {"op": "conv2d", "filters": 16, "kernel": 3},
    {"op": "max_pool2d", "kernel": 2},
    {"op": "dense", "units": 64},
    {"op": "relu"},
    {"op": "layer_norm"},
)


def distinct_layers(batches: Sequence[int]) -> list[Layer]:
    """Ten measurements for each batch size: five ops, forward and backward."""
    return [
        Layer(name=f"{kind['op']} {batch}", input=[16, 16, 16], batch=batch, **kind)
        for batch, kind in product(batches, _KINDS)
    ]


def report(name: str, rows: Sequence[Row], seconds: float) -> None:
    ratios = [
        (r, r["ratio_low"], r["ratio_high"]) for r in rows if r["ratio_low"] and r["ratio_high"]
    ]
    held = sum(low <= 1 <= high for _, low, high in ratios)
    alarms = sum(row["verdict"] in ("slower", "faster") for row in rows)
    widths = [
        (high / low) ** 0.5 - 1
        for r, low, high in ratios
        if (r["seconds"] or 0) > _SHORTEST_FOR_WIDTH
    ]
    print(
        f"{name}: {held} of {len(ratios)} hold 1 ({held / len(ratios):.1%}); {alarms} called "
        f"slower or faster ({alarms / len(ratios):.1%}); median half-width {median(widths):.1%} "
        f"over {len(widths)} rows above 0.2 ms; {seconds / len(ratios):.2f} s a row",
        flush=True,
    )


def main(folder: str) -> None:
    rows, seconds = [], 0.0
    runs = ((None, range(4, 98, 2)), ("5%", (33, 49, 65)))
    for (interval, batches), framework in product(runs, ("torch", "jax")):
        suite = xbench.Suite(benchmarks=list(distinct_layers(batches)))
        output = Path(folder, f"{framework}-{'interval' if interval else 'default'}.json")
        result = xbench.load_result(output) if output.exists() else None
        if not result or not result["complete"]:
            budget = _BUDGET_SECONDS if interval else None
            targets = [framework] * 2
            result = xbench.run(suite, targets, interval=interval, budget=budget, output=output)
        report(output.stem, result.rows, result["wall_seconds"])
        rows += result.rows
        seconds += result["wall_seconds"]
    report("all", rows, seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
