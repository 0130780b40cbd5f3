"""Whether an adapter's `sync` waits. If it does not, reading a result waits in its place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xbench.features.conformance.outcome import Finding
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.measure import calibration
from xbench.measure.warnings import impossible
from xbench.runtime.client import Client, Failure
from xbench.runtime.messages import Build, WaitAndRead, Waited

# A call this long dwarfs dispatch, and the scheduler's hiccups.
_LONG_ENOUGH_SECONDS = 0.02
_MOST_BYTES = 2**29
_TRIES = 5
_MOST_LATE_SHARE = 0.3
_WAIT = "Mend `sync`: it must return only when every tensor that it is given is computed."
_COMPUTE = (
    "Mend `compile` or `backward`: each call must compute its results anew. "
    "If it does, `sync` must wait for them."
)


def check_waiting(client: Client, passed: Sequence[Case]) -> Iterator[Finding]:
    """One finding for each phase of which the target has passed a case."""
    for phase in (Phase.FORWARD, Phase.BACKWARD):
        usable = [
            case
            for case in passed
            if case.phase == phase and case.graph.nodes and case.dtype == passed[0].dtype
        ]
        if not usable:
            continue
        try:
            message, cure = _fault(client, _growing(usable))
            status = "mismatch" if message else "ok"
        except Failure as failure:
            status, message, cure = failure.status, str(failure), "Mend it for large inputs."
        yield {
            "case": "sync",
            "op": None,
            "phase": phase.value,
            "dtype": usable[0].dtype,
            "status": status,
            "message": message,
            "cure": cure,
        }


def _growing(usable: Sequence[Case]) -> Iterator[Case]:
    """Ever more work. A long product is best, as its output is quick to read."""
    has_dense = any(case.graph.nodes[0].op.name == "dense" for case in usable)
    busiest = max(usable, key=lambda case: (not case.graph.nodes[0].op.may_be_free, case.flops))
    size = 256
    while True:
        graph = calibration.long_product(size) if has_dense else busiest.graph.with_batch(size)
        case = replace(busiest, graph=graph)
        if case.bytes > _MOST_BYTES and size > 256:
            return
        yield case
        size *= 4


def waited_and_late(tries: Sequence[Waited]) -> tuple[float, float]:
    """The seconds of a call with its sync, and of the work that reading still waited for.

    A second read shows what the copy alone costs. Noise only adds, so each span's least counts.
    """
    waited = min(one.seconds for one in tries)
    until_read = min(one.seconds + one.read_seconds for one in tries)
    copy = min(one.reread_seconds for one in tries)
    late = until_read - waited - copy
    # The page faults of a large copy vary by a good part of its time.
    return waited, late if late > copy else 0.0


def _fault(client: Client, cases: Iterator[Case]) -> tuple[str | None, str | None]:
    for case in cases:
        client.ask(Build(case=case.encode()))
        # The first call may compile.
        waited, late = waited_and_late([client.ask(WaitAndRead()) for _ in range(1 + _TRIES)][1:])
        if waited + late > _LONG_ENOUGH_SECONDS:
            break
    if late > _MOST_LATE_SHARE * (waited + late) and not impossible(case, client.target, late):
        return (
            f"sync returned after {waited * 1e3:.2f} ms, and reading the result then waited "
            f"{late * 1e3:.2f} ms more",
            _WAIT,
        )
    if impossible(case, client.target, waited):
        return f"a repeated call took {waited * 1e6:.0f} µs, faster than any hardware", _COMPUTE
    return None, None
