"""Check that an adapter's `sync` really waits for results, on cases that the adapter can run."""

from collections.abc import Iterator, Sequence

from xbench.engine import calibration
from xbench.engine.waiting import growing, sync_fault
from xbench.engine.workers.client import Client, Failure
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.tools.conformance.outcome import ConformanceRow


def check_waiting(client: Client, passed: Sequence[Case]) -> Iterator[ConformanceRow]:
    """Check `sync` in forward and in backward, and yield an outcome for each of those phases in
    which the target has passed a case."""
    for phase in (Phase.FORWARD, Phase.BACKWARD):
        usable = [
            case
            for case in passed
            if case.phase == phase and case.graph.nodes and case.dtype == passed[0].dtype
        ]
        if not usable:
            continue
        try:
            message, fix = sync_fault(client, _growing(usable))
            status = "mismatch" if message else "ok"
        except Failure as failure:
            status, message, fix = failure.status, str(failure), "Fix it for large inputs."
        yield {
            "case": "sync",
            "op": None,
            "phase": phase.value,
            "dtype": usable[0].dtype,
            "status": status,
            "message": message,
            "fix": fix,
            "cure": fix,
        }


def _growing(usable: Sequence[Case]) -> Iterator[Case]:
    """Return ever larger cases to test `sync` on. A long matrix product is used if the adapter has
    `dense`, as its output is quick to read."""
    has_dense = any(case.graph.nodes[0].op.name == "dense" for case in usable)
    busiest = max(usable, key=lambda case: (not case.graph.nodes[0].op.may_be_free, case.flops))
    return growing(busiest, calibration.long_product if has_dense else busiest.graph.with_batch)
