"""Fixed pieces of NumPy work that tell how fast the machine is, whatever the frameworks do."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from statistics import median
from timeit import repeat
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from xbench.host.machine import keeping_cpus, usable_cpus

Reading = TypeVar("Reading")

_MOST_CPUS_PROBED = 4


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _median_seconds(work: Callable[[], object]) -> float:
    return median(repeat(work, number=1, repeat=6)[1:])


def on_each_cpu(threads: int, work: Callable[[], Reading]) -> list[Reading]:
    """Run `work` pinned to each of the first few CPUs that workers use, and return the results. A
    virtual machine's neighbours slow each CPU separately."""
    if not hasattr(os, "sched_setaffinity"):
        return [work()]
    found = []
    with keeping_cpus():
        for cpu in usable_cpus()[: min(threads, _MOST_CPUS_PROBED)]:
            os.sched_setaffinity(0, [cpu])
            found.append(work())
    return found


def drift_probe(threads: int) -> dict[str, float]:
    """Return the seconds of each fixed piece of work on the slowest CPU, which is the one that
    counts, as threads wait for each other."""
    found = on_each_cpu(threads, _pieces)
    return {piece: max(times[piece] for times in found) for piece in found[0]}


def _pieces() -> dict[str, float]:
    """Time a few milliseconds each of arithmetic, memory traffic and the Python interpreter."""
    matrix, product = np.ones((2, 256, 256), np.float32)
    source, copy = np.ones((2, 2**21), np.float32)
    # Use one thread, as a pool would go on spinning into the round.
    with _thread_pools().limit(limits=1):
        return {
            "compute": _median_seconds(lambda: np.matmul(matrix, matrix, out=product)),
            "memory": _median_seconds(lambda: np.copyto(copy, source)),
            "python": _median_seconds(lambda: sum(i * i for i in range(10_000))),
        }


@cache
def cpu_peaks(threads: int) -> dict[str, float]:
    """Measure the best FLOP/s of a float32 matrix product, and the best bytes per second of a
    copy."""
    size = 1024 if threads <= 8 else 4096
    matrix, product = np.ones((2, size, size), np.float32)
    with _thread_pools().limit(limits=threads):
        product_seconds = min(
            repeat(lambda: np.matmul(matrix, matrix, out=product), number=1, repeat=8)
        )
    sources, copies = np.ones((2, threads, 2**24 // min(threads, 4)), np.float32)
    with ThreadPoolExecutor(threads) as pool:
        copy_seconds = min(
            repeat(lambda: list(pool.map(np.copyto, copies, sources)), number=1, repeat=5)
        )
    return {
        "flops_per_second": 2 * size**3 / product_seconds,
        "bytes_per_second": 2 * sources.nbytes / copy_seconds,
    }
