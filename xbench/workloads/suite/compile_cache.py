"""Keep what was compiled for checks and other rows out of the time of a row's first call."""

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from xbench.engine.workers.client import Client
from xbench.lowering.case import Case
from xbench.plugin.framework import EAGER
from xbench.workloads.suite.checks.choice import is_whole


def _programs(case: Case) -> set[str]:
    """Return a key for each program that a case compiles. Cases that differ only in their values,
    or in how those are fed, get the same keys."""
    shapes = (case.apart or [case]) if case.graph.nodes else []
    return {replace(one, feed="resident", files={}).key for one in shapes}


class CompileCaches:
    """A record of the programs that each target has compiled, to keep first calls cold."""

    def __init__(self) -> None:
        self._built: dict[str, set[str]] = defaultdict(set)

    def note(self, client: Client, case: Case) -> None:
        """Record that the client's target has compiled this case."""
        self._built[client.target.id] |= _programs(case)

    def for_first_call(self, client: Client, case: Case) -> AbstractContextManager[None]:
        """Return a context in which a case's first call finds nothing in the compile cache. An
        empty cache costs a fresh worker, so it is used only where the call would hit the cache."""
        programs = _programs(case)
        built = self._built[client.target.id]
        repeated = not programs.isdisjoint(built)
        built |= programs
        # Eager JAX compiles op by op, and so finds its layers' programs.
        by_layers = client.target.mode == EAGER and is_whole(case)
        return client.with_empty_cache() if repeated or by_layers else nullcontext()
