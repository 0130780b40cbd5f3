"""The state of a run, which can be turned into a result document at any moment."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from time import monotonic
from typing import Any, cast

from xbench.engine.cases import PlannedRow
from xbench.engine.records import Findings, Job, Measurement, Record, RowRole
from xbench.engine.rows import build_rows, restore
from xbench.engine.scheduler import Allowance
from xbench.engine.setup import Setup
from xbench.engine.warnings import flag, warnings_for
from xbench.engine.workers.client import Failure
from xbench.engine.workers.environment import allocator_settings
from xbench.engine.workload import Plan
from xbench.graph.phase import Phase
from xbench.host.machine import describe_machine
from xbench.results.comparison.build import ComparedRun, compare_targets
from xbench.results.comparison.gate import to_retest
from xbench.results.comparison.thresholds import Thresholds
from xbench.results.row_filter import RowFilter
from xbench.results.schema import (
    FORMAT,
    TIMING,
    VERSION,
    Document,
    HostProfile,
    TargetRecord,
)
from xbench.spec.targets import Target

# Small benchmarks share workers up to this many cases. More would let a worker's memory creep.
_CASES_PER_JOB = 64


class Checkpoint:
    """Holds a run's measurements, restores those of an interrupted run, and builds the result."""

    def __init__(
        self,
        setup: Setup,
        plan: Plan,
        records: Sequence[TargetRecord],
        start: float,
    ) -> None:
        self._setup = setup
        self._plan = plan
        self._records = records
        self._start = start
        self.planned = plan.rows
        self.measurements: dict[str, Measurement] = {}
        self.jobs = self._make_jobs()
        self.findings = Findings()
        self.allowance = Allowance()
        self.warnings = list(setup.warnings)
        self.host_profiles: list[HostProfile] = []
        self._created = datetime.now(UTC).isoformat(timespec="seconds")
        self._dtypes = {target.id: _dtypes(plan, target) for target in setup.targets}
        self._revisions = setup.target_revisions()
        self._machine = {**describe_machine(), "allocator": allocator_settings()}
        if previous := setup.previous:
            restore(previous["rows"], self.planned, self.measurements)
            self.findings = Findings(defaultdict(list, previous["probe"]), previous["peaks"])
            self._created = previous["created"]
            self._start = start - previous["wall_seconds"]
            self.allowance.seconds = setup.options.budget or previous.get("allowed_seconds")
        for item in self.planned:
            for target, failure in item.failures.items():
                self.measurements[item.identity].records[target].fail(failure)

    @property
    def elapsed(self) -> float:
        """The seconds since the run began, including those before an interrupt."""
        return monotonic() - self._start

    def _make_jobs(self) -> list[Job]:
        """Create a measurement for each distinct case, and group them into jobs that share workers.
        A benchmark's new cases stay in one job, so that its sums have rounds in common."""
        jobs: list[list[Measurement]] = [[]]
        for _, items in groupby(self.planned, lambda item: item.benchmark.name):
            if len(jobs[-1]) >= _CASES_PER_JOB:
                jobs.append([])
            for item in items:
                if item.identity not in self.measurements:
                    ids = (t.id for t in self._setup.targets if t.id not in item.absent)
                    records = {name: Record() for name in ids}
                    jobs[-1].append(Measurement(item.case, str(item), records))
                    self.measurements[item.identity] = jobs[-1][-1]
                self.measurements[item.identity].uses.append(_use(item))
        return list(jobs)

    def fail_faulty_targets(self) -> None:
        """Fail every row of the targets whose times calibration found untrustworthy."""
        for target, cause in self.findings.faults.items():
            for measurement in self.measurements.values():
                if target in measurement.records:
                    measurement.records[target].fail(Failure("mismatch", cause))

    def document(self, complete: bool) -> Document:
        """Return the result document for all that has been measured so far."""
        setup, empty_calls = self._setup, self.findings.empty_calls
        for measurement in self.measurements.values():
            for target in setup.targets:
                if target.id in measurement.records:
                    flag(measurement, target, empty_calls.get(target.id, {}))
        startups, calls = self.findings.startups, setup.options.calls
        rows = build_rows(self.planned, self.measurements, setup.targets, startups, calls)
        targets = []
        for target, record in zip(setup.targets, self._records, strict=True):
            settings = {**record["settings"], "dtype": self._dtypes[target.id]}
            empty = empty_calls.get(target.id, {})
            own: dict[str, Any] = {"settings": settings, "empty_call_seconds": empty}
            own |= {**startups.get(target.id, {}), "revision": self._revisions[target.id]}
            if tuning := setup.tunings.get(target.id):
                own |= {"spec": tuning["spec"], "tuning": tuning}
            if target.id in setup.source_targets:
                own["is_source"] = True
            targets.append(cast(TargetRecord, {**record, **own}))
        return {
            "format": FORMAT,
            "version": VERSION,
            "xbench": version("xbench-dl"),
            "created": self._created,
            "command": setup.command,
            "complete": complete,
            "wall_seconds": round(self.elapsed, 1),
            "allowed_seconds": self.allowance.seconds,
            "timing": TIMING,
            "machine": self._machine,
            "options": self._options(),
            "probe": dict(self.findings.probe),
            "peaks": {device: peaks for device, peaks in self.findings.peaks.items() if peaks},
            "suite": {"name": setup.name, "benchmarks": list(self._plan.benchmarks)},
            "warnings": [*self.warnings, *self._plan.warnings, *warnings_for(rows)],
            "targets": targets,
            "rows": rows,
            "host_profiles": self.host_profiles,
        }

    def doubtful(self, thresholds: Thresholds, first: bool) -> set[Measurement]:
        """Return the cases of which a gate wants more rounds. `first` is true for its first
        retest."""
        if len(self._setup.targets) - len(self._setup.source_targets) < 2:
            return set()
        comparison = compare_targets(ComparedRun("", self.document(complete=True)), RowFilter())
        rows = (change.row for change in to_retest(comparison, thresholds, first))
        places = {(row["benchmark"], row["layer"], row["phase"]) for row in rows}
        return {self.measurements[i.identity] for i in self.planned if i.place in places}

    def _options(self) -> dict[str, Any]:
        """Return the options to store in the result, with what `--resume` needs to repeat the
        run."""
        setup, options = self._setup, self._setup.options
        data = str(Path(options.data).resolve()) if options.data else options.data
        return {
            **options.model_dump(
                mode="json", exclude_defaults=True, exclude={"output", "resume", "verbose"}
            ),
            **setup.workload.stored(),
            "sources": list(setup.sources),
            "files": {"plugin": setup.plugins.files, "data": data},
            "targets": [target.encode() for target in setup.targets],
        }


def _dtypes(plan: Plan, target: Target) -> str:
    """Return the dtypes in which the target runs its rows, separated by commas."""
    rows = (row for row in plan.rows if target.id not in row.absent)
    found = [row.case.on_target(target.id, target.dtype).dtype for row in rows]
    found = found or [target.dtype or benchmark["dtype"] for benchmark in plan.benchmarks]
    return ", ".join(dict.fromkeys(found))


def _use(item: PlannedRow) -> RowRole:
    """Return the role that a planned row plays in its benchmark."""
    benchmark = item.benchmark
    is_part = item.scope == "layer" and benchmark.is_network
    # In a network that trains, the step is the main result, and the forward pass is an extra.
    beside_step = benchmark.train and item.case.phase is Phase.FORWARD
    is_main = not benchmark.is_network or (item.scope == "network" and not beside_step)
    is_whole = not benchmark.is_network or item.scope == "network"
    return RowRole(benchmark.name, benchmark.family, is_main, is_part, is_whole)
