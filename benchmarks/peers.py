"""The same race of torch against itself, with torch.utils.benchmark and with pyperf.

Neither gives an interval for a ratio, so each gets Welch's, from the logs of its own samples.

python -m benchmarks.peers
"""

import sys
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from scipy.stats import ttest_ind

import xbench
from benchmarks.shared import output_of
from xbench.host.machine import default_threads

_SETUP = (
    "import torch, torch.nn.functional as F; last = torch.channels_last; "
    "x = torch.randn({batch}, 16, 16, 16).contiguous(memory_format=last); "
    "w = torch.randn(16, 16, 3, 3).contiguous(memory_format=last); b = torch.randn(16); "
    "d, e = torch.randn(64, 16), torch.randn(64); plain = x.contiguous()"
)
_CONVOLUTION = "F.conv2d(x, w, b)"
_STATEMENTS = (
    _CONVOLUTION,
    "F.max_pool2d(x, 2)",
    "F.linear(plain, d, e)",
    "F.relu(plain)",
    "F.layer_norm(plain, [16], b, b)",
)
_PYPERF_BATCHES = (49, 65)


def _torch_benchmark(statement: str, setup: str) -> list[float]:
    from torch.utils.benchmark import Timer

    return list(Timer(statement, setup, num_threads=default_threads()).blocked_autorange().times)


def _pyperf(statement: str, setup: str) -> list[float]:
    """The mean of each of its 20 processes, which is the unit that favours it most."""
    import pyperf

    with TemporaryDirectory() as folder:
        file = str(Path(folder, "result.json"))
        output_of(sys.executable, "-m", "pyperf", "timeit", "-s", setup, statement, "-o", file)
        runs = pyperf.Benchmark.load(file).get_runs()
    return [float(np.mean(run.values)) for run in runs if run.values]


def _report(name: str, bounds: Sequence[tuple[float, float]], seconds: float) -> None:
    held = sum(low <= 1 <= high for low, high in bounds)
    width = median((high / low) ** 0.5 - 1 for low, high in bounds)
    print(
        f"{name}: {held} of {len(bounds)} hold 1; median half-width {width:.1%}; "
        f"{seconds / len(bounds):.2f} s a row",
        flush=True,
    )


def _race(
    name: str, sample: Callable[[str, str], list[float]], rows: Sequence[tuple[str, int]]
) -> None:
    start, bounds = perf_counter(), []
    for statement, batch in rows:
        a, b = (np.log(sample(statement, _SETUP.format(batch=batch))) for _ in range(2))
        low, high = np.exp(ttest_ind(a, b, equal_var=False).confidence_interval())
        bounds.append((low, high))
    _report(name, bounds, perf_counter() - start)


def main() -> None:
    _race("torch.utils.benchmark", _torch_benchmark, list(product(_STATEMENTS, range(17, 97, 10))))
    _race("pyperf", _pyperf, [(_CONVOLUTION, batch) for batch in _PYPERF_BATCHES])
    sweep = {"batch": list(_PYPERF_BATCHES)}
    layer = xbench.Layer(
        op="conv2d", input=[16, 16, 16], filters=16, kernel=3, train=False, sweep=sweep
    )
    result = xbench.run(layer, "torch,torch", rounds=25)
    bounds = [
        (r["ratio_low"], r["ratio_high"]) for r in result.rows if r["ratio_low"] and r["ratio_high"]
    ]
    _report("xbench --rounds 25, on pyperf's rows", bounds, result["wall_seconds"])


if __name__ == "__main__":
    main()
