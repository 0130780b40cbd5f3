"""A whole run: take the machine, start the targets, measure, and save along the way."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from time import monotonic
from typing import Any

from xbench.errors import InputError
from xbench.host.lock import exclusive_use
from xbench.measure.calibration import calibrate
from xbench.measure.checking import Checker, SuiteChecker
from xbench.measure.checkpoint import Checkpoint
from xbench.measure.data import read_batches, write_activations
from xbench.measure.executor import WorkerExecutor
from xbench.measure.host_profiles import take_host_profiles
from xbench.measure.latency import time_single_calls
from xbench.measure.on_device import time_on_devices
from xbench.measure.plan import PlannedRow, plan
from xbench.measure.resume import refusal
from xbench.measure.scheduler import Scheduler
from xbench.measure.setup import Setup
from xbench.results.schema import Document, TargetRecord
from xbench.results.storage import (
    new_result_path,
    require_no_other_content,
    require_other_file,
    require_writable,
    write_atomically,
    write_document,
)
from xbench.runtime.fleet import Fleet, require_all, started

# Saving and reporting may take this share of a run, so large runs do it less often.
_BOOKKEEPING_SHARE = 0.03


@dataclass(frozen=True)
class Listener:
    say: Callable[[str], None] = lambda text: None
    # Given what is next, and the seconds left if they can be guessed.
    progress: Callable[[str, float | None], None] = lambda text, left: None


class Run:
    """After `execute`, also one that was interrupted, `document` and `path` hold what was done."""

    def __init__(self, setup: Setup, listener: Listener, always_save: bool = False) -> None:
        self._setup, self._listener, self._always_save = setup, listener, always_save
        self.path = Path(setup.options.output) if setup.options.output else None
        self.document: Document | None = None
        self._next_save = 0.0
        self._seconds_left: float | None = None

    def execute(self) -> Document:
        setup, options = self._setup, self._setup.options
        planned, batches = self._plan()
        inputs = [*setup.sources, options.data, *setup.plugins.files]
        require_other_file(self.path, [*inputs, *(target.plugin for target in setup.targets)])
        require_no_other_content(self.path)
        if self.path or self._always_save:
            require_writable(self.path or Path("reports", "result.json"))
        if setup.previous and setup.previous["complete"]:
            self._listener.say("This run is complete; there is nothing to resume.")
            return self._save(setup.previous)
        return self._carry_out(planned, batches)

    def _plan(self) -> tuple[Sequence[PlannedRow], Any]:
        """The rows, and the real data."""
        setup, data = self._setup, self._setup.options.data
        planned = plan(setup.benchmarks, setup.selection)
        return planned, read_batches(data, setup.benchmarks) if data else {}

    def _carry_out(self, planned: Sequence[PlannedRow], batches: Any) -> Document:
        setup, options = self._setup, self._setup.options
        with exclusive_use(self._listener.say) as scratch:
            start = monotonic()
            self._listener.progress("starting", None)
            echo = self._listener.say if options.verbose else None
            with started(setup.targets, setup.plugins, scratch, options.timeout, echo) as fleet:
                setup = self._with_started_targets(fleet.records, fleet.failures)
                if batches:
                    files = {
                        b.name: write_activations(b, batches[b.name], scratch / f"data{number}")
                        for number, b in enumerate(setup.benchmarks)
                    }
                    planned = plan(setup.benchmarks, setup.selection, files)
                checkpoint = Checkpoint(setup, planned, fleet.records, start)
                return self._measure(checkpoint, fleet, self._checker(fleet), scratch)

    def _checker(self, fleet: Fleet) -> Checker:
        return SuiteChecker(fleet.clients)

    def _with_started_targets(
        self, records: Sequence[TargetRecord], failures: Mapping[str, str]
    ) -> Setup:
        setup = self._setup
        if not setup.all_installed or not records:
            require_all(failures)
        for then, now in zip(
            setup.previous["targets"] if setup.previous else (), records, strict=False
        ):
            if then["version"] != now["version"]:
                what = f"{now['framework']} version"
                raise refusal(setup.options.resume, what, then["version"], now["version"])
        left_out = [f"Left out {target}: {cause}" for target, cause in failures.items()]
        targets = [target for target in setup.targets if target.id not in failures]
        return replace(setup, targets=targets, warnings=[*setup.warnings, *left_out])

    def _measure(
        self, checkpoint: Checkpoint, fleet: Fleet, checker: Checker, scratch: Path
    ) -> Document:
        options = self._setup.options

        def between_cases(upcoming: str) -> None:
            now = monotonic()
            if now >= self._next_save:
                if self.path:
                    self._save(checkpoint.document(complete=False))
                self._seconds_left = scheduler.seconds_left()
                self._next_save = now + (monotonic() - now) / _BOOKKEEPING_SHARE
            self._listener.progress(upcoming, self._seconds_left)

        executor = WorkerExecutor(fleet.clients, checker, checkpoint.findings, fleet.start_seconds)
        checkpoint.allowance.spent = checkpoint.elapsed
        scheduler = Scheduler(
            executor, checkpoint.jobs, self._setup.effort, checkpoint.allowance, between_cases
        )
        self._save_first(checkpoint.document(complete=False))
        try:
            gradients = any(item.case.phase.has_gradients for item in checkpoint.planned)
            calibrate(fleet.clients, gradients, options.cold_cache, checkpoint.findings)
            checkpoint.fail_faulty_targets()
            scheduler.run()
            checkpoint.warnings += scheduler.shortfall()
            if (threshold := options.fail_above) is not None:
                scheduler.retest(lambda: checkpoint.doubtful(threshold), threshold)
            if options.latency:
                for job in checkpoint.jobs:
                    wholes = [m for m in job if m.is_whole]
                    time_single_calls(executor, wholes, options.latency, between_cases)
            for job in checkpoint.jobs:
                time_on_devices(executor, job, between_cases)
            if options.host_profile:
                self._listener.progress("host profiles", None)
                checkpoint.host_profiles, warnings = take_host_profiles(
                    checkpoint.planned, checkpoint.measurements, fleet.clients, scratch, self.path
                )
                checkpoint.warnings += warnings
        except BaseException:
            self._save(checkpoint.document(complete=False))
            raise
        finally:
            self._save_logs(fleet)
        return self._save(checkpoint.document(complete=True))

    def _save_logs(self, fleet: Fleet) -> None:
        logs = [log for client in fleet.clients for log in client.failure_logs]
        if logs and self.path and self.path.is_file():
            file = self.path.with_name(f"{self.path.name[:200]}.log")
            with suppress(InputError):  # the rows' details hold the gist
                write_atomically(file, "\n".join(logs).encode(errors="replace"))
                self._listener.say(f"The logs of the workers that failed are in {file}")

    def _save_first(self, document: Document) -> None:
        if self._always_save and not self.path:
            self.path = new_result_path(self._setup.name)
        self._save(document)

    def _save(self, document: Document) -> Document:
        under_way, self.document = self.document is not None, document
        if not self.path:
            return document
        try:
            write_document(document, self.path)
        except InputError as error:
            if not under_way:
                raise
            # A disk that fills up or goes away must not cost the samples.
            self.path = Path(mkdtemp(prefix="xbench-"), self.path.name)
            self._listener.say(f"{error}. Saving to {self.path} instead.")
            write_document(document, self.path)
        return document
