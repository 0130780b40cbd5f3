"""Find which kernels a call runs, and how much of the call's time each takes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from xbench.engine.workers.messages import KernelTime, Listed
from xbench.engine.workers.timing import Timer
from xbench.plugin.adapter import Adapter, KernelRun

_SECONDS = 0.05
_MOST_CALLS = 50


def list_kernels(adapter: Adapter, timer: Timer, seconds: float) -> Listed:
    """Run a call of about `seconds` under the framework's profiler, and return its kernels'
    times."""
    # The profiler must not see the work before a call.
    calls = 1 if timer.prelude else max(1, min(int(_SECONDS / seconds), _MOST_CALLS))
    if timer.prelude:
        timer.prelude()
    bare = replace(timer, prelude=None)
    taken = list[float]()
    found = adapter.profile_kernels(lambda: taken.extend(bare.loop(1, calls)))
    runs = None if found is None else list(found)
    if runs is None or not taken:
        return Listed(kernels=None, seconds=seconds)
    return Listed(kernels=per_call(runs, calls), seconds=taken[-1] / calls)


def per_call(runs: Iterable[KernelRun], calls: int) -> list[KernelTime]:
    """Return each kernel's time and count per call, costliest first. Kernels that overlap share
    that time, so the times add up to at most a call."""
    counts: Counter[tuple[str, str, bool]] = Counter()
    edges = []
    for run in runs:
        kind = run.name, run.dtype, run.copies
        if not run.resumed:
            counts[kind] += 1
        if run.end > run.start:
            edges += [(run.start, 1, kind), (run.end, -1, kind)]
    seconds: dict[tuple[str, str, bool], float] = defaultdict(float)
    running: Counter[tuple[str, str, bool]] = Counter()
    before = 0.0
    for moment, change, kind in sorted(edges):
        for other, count in running.items():
            seconds[other] += (moment - before) * count / running.total()
        running += {kind: change}
        before = moment
    return [
        KernelTime(*kind, seconds[kind] / calls, counts[kind] / calls)
        for kind in sorted(seconds, key=lambda kind: -seconds[kind])
    ]
