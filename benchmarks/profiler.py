"""Is `xbench.profile` right, and cheap? Training steps of ResNet-18 in torch, on the CPU.

    python -m benchmarks.profiler

It exits with 1 if a figure misses its limit.
"""

import argparse
import gc
import os
import platform
import sys
import tempfile
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import permutations
from math import exp, log, sqrt
from pathlib import Path
from statistics import mean, median, stdev
from time import perf_counter
from typing import Any

import torch
from scipy import stats
from torch import nn

import xbench

Step = Callable[[], float]
Times = dict[str, list[float]]

PARAMETERS = 11_689_512
CONVOLUTION_OPS = ("aten::convolution", "aten::convolution_backward")
MEMORY_STEPS = (10, 40)
# A single float kept for each module of each step would take more.
MOST_BYTES_A_STEP = 500


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, filters: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, filters, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(filters)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(filters)
        self.downsample = None
        if stride > 1:
            shortcut = nn.Conv2d(inputs, filters, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(filters))

    def forward(self, x: Any) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.downsample(x) if self.downsample else x
        return self.relu(y)


def resnet18() -> Any:
    stages = ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2))
    model = nn.Sequential(
        nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *(nn.Sequential(Block(i, f, stride), Block(f, f, 1)) for i, f, stride in stages),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )
    assert sum(parameter.numel() for parameter in model.parameters()) == PARAMETERS
    return model


def stepper(model: Any, batch: int, size: int) -> Step:
    """A call that runs forward, loss and backward, and returns the seconds that they took."""
    x, y = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,))

    def step() -> float:
        model.zero_grad()
        start = perf_counter()
        nn.functional.cross_entropy(model(x), y).backward()
        return perf_counter() - start

    return step


def interleaved(model: Any, step: Step, seconds: float) -> Times:
    """Rounds of one step of each kind, in every order, so that drift favours none."""
    times: Times = defaultdict(list)

    def plain() -> None:
        times["plain"].append(step())

    def ours() -> None:
        with xbench.profile(model) as profile:
            times["profiled"].append(step())
        own = [
            (r["type"], r["forward_own_seconds"] + r["backward_own_seconds"]) for r in profile.rows
        ]
        times["parts"].append(sum(time for _, time in own))
        times["our convolutions"].append(sum(time for kind, time in own if kind == "Conv2d"))

    def theirs() -> None:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            step()
        events = [event for event in profile.key_averages() if event.key in CONVOLUTION_OPS]
        times["their convolutions"].append(sum(event.cpu_time_total for event in events) / 1e6)

    for kind in (plain, ours, theirs):
        kind()
    times.clear()
    # What is alive now is not scanned again, which keeps each collection short.
    gc.freeze()
    deadline = perf_counter() + seconds
    while not times or perf_counter() < deadline:
        for order in permutations((plain, ours, theirs)):
            for kind in order:
                # No step pays for the garbage that reading a profile left.
                gc.collect()
                kind()
    return times


def within(title: str, over: Sequence[float], under: Sequence[float], limit: float) -> bool:
    """Print the geometric mean of the rounds' ratios, with its 95% interval."""
    logs = [log(a / b) for a, b in zip(over, under, strict=True)]
    half = stats.t.ppf(0.975, len(logs) - 1) * stdev(logs) / sqrt(len(logs))
    ratio, low, high = (exp(mean(logs) + shift) for shift in (0, -half, half))
    met = abs(ratio - 1) < limit
    sure = 1 - limit < low and high < 1 + limit
    verdict = "met" if sure else "met, but the interval crosses it" if met else "MISSED"
    print(f"{title:<40}{ratio:.3f} ({low:.3f}–{high:.3f})  within {limit:.0%}: {verdict}")
    return met


def growth(model: Any, trace: Path | None) -> float:
    """Bytes of Python memory that each further step leaves held. Graphs hold Python hooks, so a
    graph that was kept would show too."""
    step, held = stepper(model, 2, 32), []
    tracemalloc.start()
    with xbench.profile(model, trace=trace):
        for count in MEMORY_STEPS:
            for _ in range(count):
                step()
            gc.collect()
            # Python keeps a bounded, changing set of attribute names there.
            sys._clear_type_cache()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return (held[1] - held[0]) / MEMORY_STEPS[1]


def main() -> int:
    parser = argparse.ArgumentParser(description="Check xbench.profile on ResNet-18.")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--size", type=int, default=224, help="the images' height and width")
    parser.add_argument("--seconds", type=float, default=300, help="for the timed rounds")
    options = parser.parse_args()

    # Or torch.profiler logs each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch.manual_seed(0)
    model = resnet18()
    times = interleaved(model, stepper(model, options.batch, options.size), options.seconds)
    print(
        f"ResNet-18, {options.batch}×3×{options.size}×{options.size}, torch {torch.__version__}, "
        f"{torch.get_num_threads()} threads, {platform.machine()}, {len(times['plain'])} rounds"
    )
    for name, values in times.items():
        print(f"{name + ', median':<40}{median(values) * 1e3:.1f} ms")
    convolutions = times["our convolutions"], times["their convolutions"]
    met = [
        within("parts ÷ profiled step", times["parts"], times["profiled"], 0.05),
        within("profiled step ÷ plain step", times["profiled"], times["plain"], 0.05),
        within("convolutions ÷ torch.profiler's", *convolutions, 0.10),
    ]
    with tempfile.TemporaryDirectory() as folder:
        untraced, traced = growth(model, None), growth(model, Path(folder, "trace.json"))
    # The trace must show, or this way of measuring is blind.
    met.append(untraced < MOST_BYTES_A_STEP < traced)
    print(
        f"{'memory growth a step':<40}{untraced:.0f} B ({traced:.0f} B with a trace)  "
        f"under {MOST_BYTES_A_STEP} B: {'met' if met[-1] else 'MISSED'}"
    )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
