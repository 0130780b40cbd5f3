"""On a GPU: xbench's rows beside hand-written timing. That is by CUDA events in torch, and in
JAX, which has none, by a long queue of calls.

python -m benchmarks.gpu_events

Exits 1 if a row is over 5% away.
"""

import sys
from collections.abc import Callable
from statistics import median
from timeit import timeit
from typing import Any

import xbench

TOLERANCE = 0.05
_SIZES, _CALLS, _TRIES = (2048, 4096), 100, 9


def in_torch(size: int) -> Callable[[], float]:
    import torch

    x, weight = torch.randn(2, size, size, device="cuda")

    def seconds() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(_CALLS):
            torch.nn.functional.linear(x, weight)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end) / 1000)

    return seconds


def in_jax(size: int) -> Callable[[], float]:
    import jax

    x, weight = jax.random.normal(jax.random.key(0), (2, size, size))
    product = jax.jit(lambda a, b: jax.numpy.matmul(a, b, precision="highest"))

    def queue() -> Any:
        for _ in range(_CALLS):
            y = product(x, weight)
        return y.block_until_ready()

    return lambda: timeit(queue, number=1)


def main() -> None:
    layers = [
        xbench.Layer(name=str(n), op="dense", batch=n, input=[n], units=n, bias=False, train=False)
        for n in _SIZES
    ]
    # First, while this process holds none of the GPU's memory.
    rows, ratios = xbench.run([*layers], "torch,jax", device="cuda", rounds=5).rows, []
    for row in rows:
        seconds = {"torch": in_torch, "jax": in_jax}[row["target"]](row["batch"])
        by_hand = median(seconds() for _ in range(_TRIES)) / _CALLS
        ratios.append((row["seconds"] or 0) / by_hand)
        print(f"{row['batch']} in {row['target']}: {ratios[-1]:.3f}")
    sys.exit(any(abs(ratio - 1) > TOLERANCE for ratio in ratios))


if __name__ == "__main__":
    main()
