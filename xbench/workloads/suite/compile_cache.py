"""Keep what was compiled for checks and other rows out of the time of a row's first call."""

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from xbench.engine.workers.client import Client
from xbench.lowering.case import Case
from xbench.plugin.framework import EAGER
from xbench.workloads.suite.checks.choice import is_whole


def _programs(case: Case) -> set[str]:
    """Cases that differ only in their values, or in how those arrive, compile alike."""
    shapes = (case.apart or [case]) if case.graph.nodes else []
    return {replace(one, feed="resident", files={}).key for one in shapes}


class CompileCaches:
    def __init__(self) -> None:
        self._built: dict[str, set[str]] = defaultdict(set)

    def note(self, client: Client, case: Case) -> None:
        self._built[client.target.id] |= _programs(case)

    def for_first_call(self, client: Client, case: Case) -> AbstractContextManager[None]:
        """Emptying a cache costs a fresh worker, so it is done only where the call would hit."""
        programs, built = _programs(case), self._built[client.target.id]
        repeated = not programs.isdisjoint(built)
        built |= programs
        # Eager JAX compiles op by op, and so finds its layers' programs.
        by_layers = client.target.mode == EAGER and is_whole(case)
        return client.with_empty_cache() if repeated or by_layers else nullcontext()
