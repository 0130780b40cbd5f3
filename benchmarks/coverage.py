"""How often do intervals hold? Each framework races itself, so every true ratio is 1.

python -m benchmarks.coverage FOLDER             measures what FOLDER lacks, of 500 rows
python -m benchmarks.coverage FOLDER report 3    only every third batch size
python -m benchmarks.coverage FOLDER tuning      the other layers, on which constants may be tuned

Exits 1 if a target is missed.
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

LEAST_HELD, MOST_ALARMS = 0.93, 0.03
WIDEST = {"torch": 0.04, "jax": 0.06}
_SHORTEST_FOR_WIDTH = 0.0002
_IMAGE, _TOKENS = [16, 16, 16], [24, 96]
# Each kind, at each batch size, is two measurements: forward and backward.
_SETS: dict[str, tuple[Sequence[dict[str, Any]], range]] = {
    "tuning": (
        (
            {"op": "conv2d", "input": _IMAGE, "filters": 16, "kernel": 3},
            {"op": "max_pool2d", "input": _IMAGE, "kernel": 2},
            {"op": "dense", "input": _IMAGE, "units": 64},
            {"op": "relu", "input": _IMAGE},
            {"op": "layer_norm", "input": _IMAGE},
        ),
        range(16, 97, 40),
    ),
    "report": (
        (
            {"op": "conv1d", "input": _TOKENS, "filters": 32, "kernel": 5},
            {"op": "avg_pool2d", "input": [24, 12, 12], "kernel": 3},
            {"op": "dense", "input": [640], "units": 384},
            {"op": "gelu", "input": _TOKENS},
            {"op": "softmax", "input": _TOKENS},
        ),
        range(3, 103, 2),
    ),
}


def distinct_layers(name: str, every: int = 1) -> list[Layer]:
    kinds, batches = _SETS[name]
    return [
        Layer(name=f"{kind['op']} {batch}", batch=batch, **kind)
        for batch, kind in product(batches[::every], kinds)
    ]


def met(name: str, rows: Sequence[Row], seconds: float) -> bool:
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
    count, width = len(ratios), median(widths)
    print(
        f"{name}: {held} of {count} hold 1 ({held / count:.1%}); {alarms} called "
        f"slower or faster ({alarms / count:.1%}); median half-width {width:.1%} "
        f"over {len(widths)} rows above 0.2 ms; {seconds / count:.2f} s a row",
        flush=True,
    )
    return held >= LEAST_HELD * count and alarms <= MOST_ALARMS * count and width <= WIDEST[name]


def main(folder: str, layers: str = "report", every: str = "1") -> None:
    outcomes = []
    for framework in WIDEST:
        output = Path(folder, f"{framework}-{layers}-{every}.json")
        if output.exists():
            result = xbench.run([], resume=output)
        else:
            suite = xbench.Suite(benchmarks=list(distinct_layers(layers, int(every))))
            result = xbench.run(suite, [framework] * 2, output=output)
        outcomes.append(met(framework, result.rows, result["wall_seconds"]))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
