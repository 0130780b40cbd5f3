"""Time hand-written code with `blocked_autorange`, and print the medians as JSON.

python -m benchmarks.handwritten FRAMEWORK layers|steps [MIN_RUN_TIME]
"""

import json
import os
import sys
from importlib import import_module

from torch.utils.benchmark import Timer


def main(framework: str, work: str, min_run_time: str = "0.2") -> None:
    medians = {}
    threads = len(os.sched_getaffinity(0))
    for name, phase, call in getattr(import_module(f"{__package__}.in_{framework}"), work)():
        call()  # compiles
        timer = Timer("call()", globals={"call": call}, num_threads=threads)
        medians[f"{name} {phase}"] = timer.blocked_autorange(
            min_run_time=float(min_run_time)
        ).median
    print(json.dumps(medians))


main(*sys.argv[1:])
