"""Test whether an adapter's `sync` waits for the device. If not, reading a result waits instead."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from xbench.engine.warnings import impossible
from xbench.engine.workers.client import Client
from xbench.engine.workers.messages import Build, WaitAndRead, Waited
from xbench.graph.model import Graph
from xbench.lowering.case import Case

# A call this long dwarfs dispatch, and the scheduler's hiccups.
_LONG_ENOUGH_SECONDS = 0.02
_MOST_BYTES = 2**29
_TRIES = 5
_MOST_LATE_SHARE = 0.3
_FIX_SYNC = "Fix `sync`: it must return only when every tensor that it is given is computed."
_FIX_CACHED_RESULTS = (
    "Fix `compile` or `backward`: each call must compute its results anew. "
    "If it does, `sync` must wait for them."
)


def growing(case: Case, graph_of_size: Callable[[int], Graph]) -> Iterator[Case]:
    """Yield the case with a graph four times as large each time, up to a limit on its bytes."""
    size = 256
    while (larger := replace(case, graph=graph_of_size(size))).bytes <= _MOST_BYTES or size == 256:
        yield larger
        size *= 4


def waited_and_late(tries: Sequence[Waited]) -> tuple[float, float]:
    """Return the seconds of a call with its sync, and of the work that was still undone after it.

    That work shows in the time to read the results, and a second read shows what the copy alone
    costs. Noise only adds time, so the least of each span counts.
    """
    waited = min(one.seconds for one in tries)
    until_read = min(one.seconds + one.read_seconds for one in tries)
    copy = min(one.reread_seconds for one in tries)
    late = until_read - waited - copy
    # The page faults of a large copy vary by a good part of its time.
    return waited, late if late > copy else 0.0


def sync_fault(client: Client, cases: Iterable[Case]) -> tuple[str | None, str | None]:
    """Test the target's `sync` on ever larger cases, until one is long enough to judge. Return what
    is wrong and how to fix it, or (None, None)."""
    for case in cases:
        client.ask(Build(case=case.encode()))
        client.ask(WaitAndRead())  # The first call may compile, so it does not count.
        waited, late = waited_and_late([client.ask(WaitAndRead()) for _ in range(_TRIES)])
        if waited + late > _LONG_ENOUGH_SECONDS:
            break
    if late > _MOST_LATE_SHARE * (waited + late) and not impossible(case, client.target, late):
        return (
            f"sync returned after {waited * 1e3:.2f} ms, and reading the result then waited "
            f"{late * 1e3:.2f} ms more",
            _FIX_SYNC,
        )
    if impossible(case, client.target, waited):
        return (
            f"a repeated call took {waited * 1e6:.0f} µs, faster than any hardware",
            _FIX_CACHED_RESULTS,
        )
    return None, None
