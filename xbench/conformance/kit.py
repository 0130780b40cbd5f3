"""Check a target on the table of cases, in its own worker, as a run would."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from xbench.conformance.outcome import Conformance, Finding, finding
from xbench.conformance.waiting import check_waiting
from xbench.errors import InputError
from xbench.graph.dtypes import DTYPES
from xbench.lowering.case import Case
from xbench.measure.fleet import require_all, started
from xbench.measure.options import Options
from xbench.measure.plan import PlannedRow, plan
from xbench.measure.processes import TargetProcess
from xbench.measure.records import Measurement, Record
from xbench.measure.setup import Setup, set_up
from xbench.measure.turn import Turns

CASES = Path(__file__).with_name("cases.yaml")
# These also run in the other dtypes, unless the target names one. All of them would take minutes.
_IN_EVERY_DTYPE = ("conv2d", "dense", "batch_norm", "layer_norm", "relu", "softmax", "mse")


def check_target(
    target: str, options: Options, progress: Callable[[str], None] = lambda case: None
) -> Conformance:
    setup = set_up([CASES], options.model_copy(update={"frameworks": [target]}))
    if len(setup.targets) > 1:
        raise InputError(f"{target!r} names several targets; check one at a time")
    findings: list[Finding] = []
    passed: list[Case] = []
    with (
        TemporaryDirectory() as folder,
        started(setup.targets, setup.plugins, Path(folder), options.timeout) as fleet,
    ):
        require_all(fleet.failures)
        (process,) = fleet.processes
        turns = Turns([process], TargetProcess.ensure_worker, sampling_seconds=0)
        for row in _rows(setup):
            progress(f"{row} in {row.case.dtype}")
            record = Record()
            turns.check(Measurement(row.case, str(row), {process.target.id: record}))
            findings.append(finding(row, record))
            passed += [row.case] if record.status == "ok" and row.scope == "layer" else []
        progress("sync")
        findings += check_waiting(process, passed)
    return Conformance(f"{process.target.id} {fleet.records[0]['version']}", findings)


def _rows(setup: Setup) -> Iterator[PlannedRow]:
    rows = _distinct(plan(setup.benchmarks, setup.selection))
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
