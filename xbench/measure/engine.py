"""Run the rounds: a pilot for every case, then more for those that need them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from time import monotonic
from typing import Any

from xbench.lowering.case import Case
from xbench.measure import calibration
from xbench.measure.effort import MOST_ROUNDS, Effort, affordable
from xbench.measure.probe import cpu_peaks, drift_probe
from xbench.measure.processes import Failure, TargetProcess
from xbench.measure.records import Measurement
from xbench.measure.turn import Turns

# Cases that share each round's workers.
Job = Sequence[Measurement]


@dataclass
class Findings:
    """What a run learns about the machine and the targets, apart from its rows."""

    probe: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target, and by phase.
    empty_calls: dict[str, dict[str, float]] = field(default_factory=dict)


class Engine:
    def __init__(
        self,
        processes: Sequence[TargetProcess],
        effort: Effort,
        cold_cache: bool,
        findings: Findings,
        on_progress: Callable[[str], None],
    ) -> None:
        """`on_progress` is called between cases, with the name of the next."""
        self._processes, self._effort, self._cold_cache = processes, effort, cold_cache
        self._findings, self._on_progress = findings, on_progress
        self._measurements: list[Measurement] = []
        # By id(): the rounds that the second stage has granted.
        self._granted: dict[int, int] = {}
        self._start = monotonic()
        self._round_overhead = 0.0

    def run(self, jobs: Sequence[Job], elapsed: float = 0.0) -> None:
        """`elapsed` is the part of the budget that is spent already."""
        self._start = monotonic() - elapsed
        self._measurements = [measurement for job in jobs for measurement in job]
        sampling = self._effort.sampling_seconds(len(self._measurements) * len(self._processes))
        self._turns = Turns(self._processes, self._ensure_worker, sampling)
        self._calibrate()
        for job in jobs:
            self._complete(job)
        if not self._effort.adaptive:
            return
        for measurement in self._measurements:
            measurement.pilot = measurement.pilot or measurement.rounds or None
        seconds = self._effort.second_stage_seconds(self._elapsed)
        self._grant(jobs, seconds)
        deadline = monotonic() + seconds
        for job in jobs:
            self._complete(job, deadline)

    @property
    def _elapsed(self) -> float:
        return monotonic() - self._start

    def _wanted(self, measurement: Measurement) -> int:
        """The rounds that it still lacks."""
        if not measurement.live:
            return 0
        if measurement.pilot is None:
            goal = self._effort.first_stage(measurement, self._elapsed)
        else:
            goal = self._granted.get(id(measurement), 0)
        return max(goal - measurement.rounds, 0)

    def seconds_left(self) -> float | None:
        known = [m.cost for m in self._measurements if m.cost is not None]
        if not known:
            return None
        usual = median(known)
        left = sum(self._wanted(m) * (m.cost or usual) for m in self._measurements)
        if self._effort.adaptive and not self._granted and self._effort.interval is None:
            left += max(self._effort.second_stage_seconds(self._elapsed + left), 0) / 2
        return left

    def shortfall(self) -> list[str]:
        """A warning, if an interval that the user asked for was not reached."""
        effort = self._effort
        if beyond := sum(map(effort.out_of_reach, self._measurements)):
            return [
                f"{beyond} of {len(self._measurements)} cases cannot reach that interval, as some "
                "of a process's luck lasts through every round. Their intervals hold but are "
                "wider; ask for --interval 4% or more."
            ]
        short = sum(
            effort.needed(m) > m.rounds or m.rounds == MOST_ROUNDS for m in self._measurements
        )
        if not short or (effort.interval is None and effort.budget is None):
            return []
        return [
            f"{short} of {len(self._measurements)} cases did not reach the interval in the time "
            "allowed. Their intervals hold but are wider; raise --budget to narrow them."
        ]

    def _grant(self, jobs: Sequence[Job], seconds: float) -> None:
        wanted, costs = [], []
        for job in jobs:
            lacking = [max(self._effort.needed(m) - m.rounds, 0) for m in job]
            shared = self._round_overhead / max(sum(map(bool, lacking)), 1)
            wanted += lacking
            costs += [(m.cost or _cost_from_samples(m)) + shared for m in job]
        for measurement, extra in zip(
            self._measurements, affordable(wanted, costs, seconds), strict=True
        ):
            self._granted[id(measurement)] = measurement.rounds + extra

    def _complete(self, job: Job, deadline: float | None = None) -> None:
        while pending := [measurement for measurement in job if self._wanted(measurement)]:
            start = monotonic()
            threads = max((process.target.threads for process in self._processes), default=1)
            for name, seconds in drift_probe(threads).items():
                self._findings.probe[name].append(float(f"{seconds:.4g}"))
            for process in self._processes:
                with suppress(Failure):  # tried again, and reported, with the first case
                    self._ensure_worker(process)
            self._round_overhead = monotonic() - start
            for measurement in pending:
                if deadline is not None and monotonic() > deadline:
                    self._granted[id(measurement)] = 0
                    continue
                self._on_progress(measurement.name)
                start = monotonic()
                self._turns.take(measurement)
                measurement.cost = monotonic() - start
            for process in self._processes:
                process.end_worker()

    def _ensure_worker(self, process: TargetProcess) -> None:
        if process.has_worker:
            return
        process.start_worker()
        process.ask("describe", patient=True)
        # A process's first call starts thread pools and loads code, which no row should pay for.
        for phase in self._phases:
            self._calibration_run(process, calibration.empty_call(phase))
        if self._cold_cache:
            process.ask("use_cache_flush", patient=True, case=calibration.memory_sweep().encode())

    @property
    def _phases(self) -> list[Any]:
        backward = any(m.case.phase != "forward" for m in self._measurements)
        return ["forward", "backward"][: 1 + backward]

    def _calibration_run(
        self, process: TargetProcess, case: Case, timed: bool = False
    ) -> float | None:
        """None if the target cannot run it, which is no fault of any row."""
        try:
            process.ask("build", patient=True, case=case.encode(), checked=False)
            process.ask("call", patient=True)
            if not timed:
                return None
            process.ask("warm_up", patient=True)
            return float(median(process.ask("slice", patient=True)["samples"]))
        except Failure:
            process.ensure_worker()
            return None

    def _calibrate(self) -> None:
        findings = self._findings
        threads = [p.target.threads for p in self._processes if p.target.device == "cpu"]
        if threads and "cpu" not in findings.peaks:
            findings.peaks["cpu"] = dict(cpu_peaks(max(threads)))
        for process in self._processes:
            if process.target.device != "cpu":
                self._measure_device(process)
            with suppress(Failure):
                self._ensure_worker(process)
                found = {
                    p: self._calibration_run(process, calibration.empty_call(p), True)
                    for p in self._phases
                }
                findings.empty_calls[process.target.id] = {p: s for p, s in found.items() if s}

    def _measure_device(self, process: TargetProcess) -> None:
        product, sweep = calibration.large_product(), calibration.memory_sweep()
        peaks = self._findings.peaks.setdefault(process.target.device, {})
        with suppress(Failure):
            self._ensure_worker(process)
            for name, case, work in (
                ("flops_per_second", product, product.flops),
                ("bytes_per_second", sweep, sweep.bytes),
            ):
                if seconds := self._calibration_run(process, case, timed=True):
                    peaks[name] = max(peaks.get(name, 0.0), work / seconds)
        process.end_worker()


def _cost_from_samples(measurement: Measurement) -> float:
    """For a case that a resumed run has not yet had a turn at."""
    return sum(0.1 + 3 * median(record.samples[0]) for record in measurement.live.values()) or 1.0
