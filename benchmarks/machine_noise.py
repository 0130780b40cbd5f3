"""How much this machine's own speed varies, and what that means for an interval.

python -m benchmarks.machine_noise [SECONDS]

One process alternates two plain torch calls, with nothing of xbench in it. A window stands for a
round. No engine can give a ratio of unlike work in fewer rounds than this shows.
"""

import sys
from collections.abc import Callable
from math import ceil, log, log1p
from statistics import median, stdev
from time import perf_counter

import torch

_WINDOW_SECONDS, _AIM = 0.05, 0.10


def window(call: Callable[[], object]) -> float:
    """The log of the median call."""
    times, end = [], perf_counter() + _WINDOW_SECONDS
    while (start := perf_counter()) < end:
        call()
        times.append(perf_counter() - start)
    return log(median(times))


def main(seconds: str = "20") -> None:
    matrix, vector = torch.randn(384, 384), torch.randn(2**20)
    calls = (lambda: matrix @ matrix, lambda: torch.tanh(vector))
    count = round(float(seconds) / _WINDOW_SECONDS / len(calls))
    products, tanhs = zip(*([window(call) for call in calls] for _ in range(count)), strict=True)
    spread = stdev(a - b for a, b in zip(products, tanhs, strict=True))
    rounds = ceil((1.96 * spread / log1p(_AIM)) ** 2)
    print(
        f"standard deviation from window to window: matrix product {stdev(products):.0%}, "
        f"tanh {stdev(tanhs):.0%}, their ratio {spread:.0%}; ±{_AIM:.0%} takes {rounds} windows"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
