"""Check a target on the conformance cases in cases.yaml, in its own worker, as a run would."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from xbench.engine.cases import PlannedRow
from xbench.engine.options import Options
from xbench.engine.records import Record, Side
from xbench.engine.setup import Setup
from xbench.engine.workers.fleet import Fleet, require_all
from xbench.errors import InputError
from xbench.graph.dtypes import DTYPES
from xbench.host import scratch
from xbench.lowering.case import Case
from xbench.lowering.faults import Fault
from xbench.tools.conformance.outcome import Conformance, ConformanceRow, finding
from xbench.tools.conformance.waiting import check_waiting
from xbench.workloads.suite.checking import SuiteChecker
from xbench.workloads.suite.setup import set_up

CASES = Path(__file__).with_name("cases.yaml")
# These also run in the other dtypes, unless the target names one. All of them would take minutes.
_IN_EVERY_DTYPE = ("conv2d", "dense", "batch_norm", "layer_norm", "relu", "softmax", "mse")


def check_target(
    target: str, options: Options, progress: Callable[[str], None] = lambda case: None
) -> Conformance:
    setup = set_up([CASES], options.model_copy(update={"frameworks": [target]}))
    if len(setup.targets) > 1:
        raise InputError(f"{target!r} names several targets; check one at a time")
    findings: list[ConformanceRow] = []
    passed: list[Case] = []
    lacking: dict[str, str] = {}
    with (
        scratch.folder() as folder,
        Fleet(setup.plugins, folder, options.timeout) as fleet,
    ):
        fleet.start(setup.targets)
        require_all(fleet.failures)
        (client,) = fleet.clients
        checker = SuiteChecker([client])
        for row in _rows(setup):
            progress(f"{row} in {row.case.dtype}")
            record = Record()
            checker.untimed([Side(client.target, record, row.case)])
            findings.append(finding(row, record))
            if record.fault is Fault.NO_KERNEL:
                ops = (node.op.kernel_name for node in row.case.graph.nodes)
                lacking[str(record.message)] = next(
                    o for o in ops if o not in client.greeting["ops"]
                )
            if record.status == "ok" and row.scope == "layer":
                passed.append(row.case)
        progress("sync")
        findings += check_waiting(client, passed)
    return Conformance(f"{client.target.id} {fleet.records[0]['version']}", findings, lacking)


def _rows(setup: Setup) -> Iterator[PlannedRow]:
    """Yield every distinct row in the target's dtype. If the target names none, yield them in
    float32, and a few of them in the other dtypes too."""
    rows = _distinct(setup.workload.rows)
    named = setup.targets[0].dtype
    for dtype in [named] if named else DTYPES:
        for row in rows:
            if dtype == (named or "float32") or row.benchmark.name in _IN_EVERY_DTYPE:
                yield replace(row, case=replace(row.case, dtype=dtype))


def _distinct(rows: Sequence[PlannedRow]) -> list[PlannedRow]:
    first: dict[str, PlannedRow] = {}
    for row in rows:
        first.setdefault(row.identity, row)
    return list(first.values())
