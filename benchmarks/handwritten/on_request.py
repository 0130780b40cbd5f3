"""Print the calls' names. Then for each name on standard input, print that call's seconds.

python -m benchmarks.handwritten.on_request MODULE FUNCTION
"""

import sys
from importlib import import_module
from statistics import median
from timeit import timeit

_WARM_UP_CALLS = 5
_LOOP_SECONDS, _BLOCKS = 0.2, 20


def main(module: str, kind: str) -> None:
    calls, guesses = {}, {}
    for name, phase, call in getattr(import_module(f"{__package__}.{module}"), kind)():
        calls[f"{name} {phase}"] = call
        guesses[f"{name} {phase}"] = min(timeit(call, number=1) for _ in range(_WARM_UP_CALLS))
    print(*calls, sep=",", flush=True)
    for name in map(str.strip, sys.stdin):
        count = max(round(_LOOP_SECONDS / guesses[name]), 2)
        size = max(count // _BLOCKS, 1)
        blocks = [timeit(calls[name], number=size) / size for _ in range(count // size)]
        # The first half wakes the threads and fills the caches.
        print(median(blocks[len(blocks) // 2 :]), flush=True)


main(*sys.argv[1:])
