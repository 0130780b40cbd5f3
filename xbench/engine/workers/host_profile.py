"""Profile the Python functions that a call runs, with cProfile."""

import cProfile
import pstats
from pathlib import Path
from typing import Any

from xbench.engine.workers.timing import Timer

_MOST_ITERATIONS = 1000
_SECONDS = 0.5
_FUNCTIONS_KEPT = 25


def profile_calls(timer: Timer, file: str) -> dict[str, Any]:
    """Run the timer's call under cProfile, and save the profile in `file`. Return the totals per
    call, and the costliest functions."""
    each = timer.warm_up()[-1].per_call + timer.prelude_seconds
    iterations = max(1, min(_MOST_ITERATIONS, int(_SECONDS / each)))
    call, sync = timer.call, timer.sync
    profiler = cProfile.Profile()
    for _ in range(iterations):
        if timer.prelude:
            timer.prelude()
        profiler.enable()
        sync(call())
        profiler.disable()
    profiler.dump_stats(file)
    entries = vars(pstats.Stats(profiler))["stats"]
    functions = [
        {"name": _name(*where), "calls": calls / iterations, "own_seconds": own / iterations}
        for where, (_, calls, own, _, _) in entries.items()
        if where[0] != cProfile.__file__ and "_lsprof" not in where[2]
    ]
    functions.sort(key=lambda function: -function["own_seconds"])
    return {
        "iterations": iterations,
        "calls": sum(function["calls"] for function in functions),
        "seconds": sum(function["own_seconds"] for function in functions),
        "functions": functions[:_FUNCTIONS_KEPT],
    }


def _name(file: str, line: int, function: str) -> str:
    if file == "~":
        return function.strip("<>").removeprefix("built-in method ")
    return function if file.startswith("<") else f"{function} ({Path(file).name}:{line})"
