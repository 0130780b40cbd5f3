"""Keep what was compiled for checks and other rows out of the time of a row's first call."""

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from xbench.lowering.case import Case
from xbench.runtime.client import Client
from xbench.verify.choice import is_whole


def _programs(case: Case) -> set[str]:
    """Cases that differ only in their values, or in how those arrive, compile alike."""
    shapes = case.at_each_shape if case.graph.nodes else ()
    return {
        replace(one, seed=0, feed="resident", files={}, draw="usual", varied=(), index=-1).key
        for one in shapes
    }


class CompileCaches:
    def __init__(self) -> None:
        self._built: dict[str, set[str]] = defaultdict(set)

    def note(self, client: Client, case: Case) -> None:
        self._built[client.target.id] |= _programs(case)

    def for_first_call(self, client: Client, case: Case) -> AbstractContextManager[None]:
        """Emptying a cache costs a fresh worker, so it is done only where the call would hit."""
        repeated = not _programs(case).isdisjoint(self._built[client.target.id])
        # Eager JAX compiles op by op, and so finds its layers' programs.
        by_layers = client.target.mode == "eager" and is_whole(case)
        self.note(client, case)
        return client.with_empty_cache() if repeated or by_layers else nullcontext()
