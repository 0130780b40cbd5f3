"""For each name on standard input, print the seconds of that hand-written training step.

python -m benchmarks.handwritten.on_request FRAMEWORK
"""

import sys
from importlib import import_module
from timeit import repeat

_WARM_UP_CALLS = 5


def main(framework: str) -> None:
    steps = {name: call for name, _, call in import_module(f"{__package__}.in_{framework}").steps()}
    for call in steps.values():
        repeat(call, number=1, repeat=_WARM_UP_CALLS)
    for name in sys.stdin:
        # The first call wakes the threads and fills the caches.
        print(repeat(steps[name.strip()], number=1, repeat=2)[1], flush=True)


main(*sys.argv[1:])
