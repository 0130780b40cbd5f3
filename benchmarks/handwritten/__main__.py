"""Time the hand-written CIFAR-10 layers with `blocked_autorange`, and print the medians as JSON.

python -m benchmarks.handwritten FRAMEWORK
"""

import json
import os
import sys
from importlib import import_module

from torch.utils.benchmark import Timer


def main(framework: str) -> None:
    medians = {}
    threads = len(os.sched_getaffinity(0))
    for name, phase, call in import_module(f"{__package__}.in_{framework}").layers():
        call()  # compiles
        timer = Timer("call()", globals={"call": call}, num_threads=threads)
        medians[f"{name} {phase}"] = timer.blocked_autorange().median
    print(json.dumps(medians))


main(*sys.argv[1:])
