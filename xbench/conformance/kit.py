"""Check a target on the table of cases, in its own worker, as a run would."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from xbench.measure.fleet import started
from xbench.measure.options import Options
from xbench.measure.plan import PlannedRow, plan
from xbench.measure.processes import TargetProcess
from xbench.measure.records import Measurement, Record
from xbench.measure.setup import set_up
from xbench.measure.turn import Turns

CASES = Path(__file__).with_name("cases.yaml")


def _ensure_worker(process: TargetProcess) -> None:
    if not process.has_worker:
        process.start_worker()


def check_target(
    target: str, only: Sequence[str] = (), plugin: Sequence[str] = ()
) -> list[tuple[PlannedRow, Record]]:
    """The outcome of each distinct case."""
    options = Options.read({"frameworks": target, "only": only, "plugin": plugin})
    setup = set_up([CASES], options)
    distinct = {row.identity: row for row in reversed(plan(setup.benchmarks, options.selection))}
    outcomes = []
    with (
        TemporaryDirectory() as folder,
        started(setup.targets, setup.plugins, Path(folder), options.timeout) as fleet,
    ):
        fleet.require_all()
        turns = Turns(fleet.processes, _ensure_worker, sampling_seconds=0)
        for row in reversed(distinct.values()):
            record = Record()
            turns.check(Measurement(row.case, str(row), {setup.targets[0].id: record}))
            outcomes.append((row, record))
    return outcomes
