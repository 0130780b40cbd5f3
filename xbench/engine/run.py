"""A whole run: lock the machine, start the targets, measure, and save the result along the way."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from time import monotonic

from xbench.engine.calibration import calibrate
from xbench.engine.checking import Checker
from xbench.engine.checkpoint import Checkpoint
from xbench.engine.executor import WorkerExecutor
from xbench.engine.host_profiles import profiles_beside, take_host_profiles
from xbench.engine.latency import time_single_calls
from xbench.engine.on_device import time_on_devices
from xbench.engine.resume import refusal
from xbench.engine.scheduler import Scheduler
from xbench.engine.setup import Setup
from xbench.engine.startup import Listener, start_up
from xbench.engine.workers.fleet import Fleet, require_all
from xbench.errors import InputError
from xbench.results.comparison.thresholds import Thresholds
from xbench.results.overwriting import Kind, require_replaceable
from xbench.results.schema import Document, TargetRecord
from xbench.results.storage import (
    new_result_path,
    require_writable,
    write_atomically,
    write_document,
)

# Saving and reporting may take this share of a run, so large runs do it less often.
_BOOKKEEPING_SHARE = 0.03


class Run:
    """One run of a workload on its targets, from start-up to the saved result. After `execute`,
    even an interrupted one, `document` and `path` hold what was done."""

    def __init__(self, setup: Setup, listener: Listener, always_save: bool = False) -> None:
        self._setup = setup
        self._listener = listener
        self._always_save = always_save
        self.path = Path(setup.options.output) if setup.options.output else None
        self.document: Document | None = None
        self._next_save = self._last_save_seconds = 0.0
        self._seconds_left: float | None = None

    def execute(self) -> Document:
        """Measure the workload, and return the result document."""
        with self._setup.resources:
            return self._execute()

    def _execute(self) -> Document:
        setup = self._setup
        setup.workload.case_ids()  # This refuses a bad choice of rows before anything starts.
        if self.path:
            self._require_output(self.path)
        elif self._always_save:
            require_writable(Path("reports", "result.json"))
        if setup.previous and setup.previous["complete"]:
            self._listener.say("This run is complete; there is nothing to resume.")
            return self._save(setup.previous)
        return self._carry_out()

    def _require_output(self, path: Path) -> None:
        """Refuse an output path that cannot be written, or whose result, log or profiles would
        replace a file that must be kept."""
        inputs = [*self._setup.sources, *self._setup.files]
        require_replaceable(path, Kind.RESULT, inputs)
        require_writable(path)
        side_files = [_log_beside(path)]
        if self._setup.options.host_profile:
            side_files += profiles_beside(path)
        for file in side_files:
            require_replaceable(file, Kind.OTHER, inputs)

    def _started(self) -> AbstractContextManager[Fleet]:
        setup = self._setup
        return start_up(
            setup.targets, setup.plugins, setup.options, self._listener, setup.workload, setup.pool
        )

    def _carry_out(self) -> Document:
        """Start the targets, plan the rows and measure them. Subclasses measure in other ways."""
        with self._started() as fleet:
            setup = self._with_started_targets(fleet.records, fleet.failures)
            plan, checker = setup.workload.prepare(
                fleet, lambda text: self._listener.progress(text, None)
            )
            checkpoint = Checkpoint(setup, plan, fleet.records, fleet.created)
            return self._measure(checkpoint, fleet, checker)

    def _with_started_targets(
        self, records: Sequence[TargetRecord], failures: Mapping[str, str]
    ) -> Setup:
        """Return the setup without the targets that did not start. Refuse to go on if the user
        named one of them, if none started, or if a resumed run's framework has changed version."""
        setup = self._setup
        if not setup.all_installed or not records:
            require_all(failures)
        previous_records = setup.previous["targets"] if setup.previous else ()
        for then, now in zip(previous_records, records, strict=False):
            if then["version"] != now["version"]:
                what = f"{now['framework']} version"
                raise refusal(setup.options.resume, what, then["version"], now["version"])
        left_out = [f"Left out {target}: {cause}" for target, cause in failures.items()]
        targets = [target for target in setup.targets if target.id not in failures]
        return replace(setup, targets=targets, warnings=[*setup.warnings, *left_out])

    def _measure(self, checkpoint: Checkpoint, fleet: Fleet, checker: Checker) -> Document:
        """Calibrate, run the rounds and then the extra passes, saving the result as it grows."""
        options = self._setup.options

        def between_cases(upcoming: str) -> None:
            if (start := monotonic()) >= self._next_save:
                self._publish(checkpoint)
                self._seconds_left = scheduler.seconds_left()
                # The shorter of the last two saves counts, as one may have had to import a library.
                seconds = monotonic() - start
                self._next_save = start + min(seconds, self._last_save_seconds) / _BOOKKEEPING_SHARE
                self._last_save_seconds = seconds
            self._listener.progress(upcoming, self._seconds_left)

        thresholds = options.thresholds or Thresholds()
        executor = WorkerExecutor(
            fleet.clients,
            checker,
            checkpoint.findings,
            fleet.start_seconds,
            gates_memory=thresholds.memory is not None,
        )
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
            if thresholds.time is not None:
                scheduler.retest(partial(checkpoint.doubtful, thresholds), thresholds.time)
            if options.latency:
                for job in checkpoint.jobs:
                    wholes = [m for m in job if m.is_whole]
                    time_single_calls(executor, wholes, options.latency, between_cases)
            for job in checkpoint.jobs:
                time_on_devices(executor, job, between_cases)
            if options.host_profile:
                self._listener.progress("host profiles", None)
                checkpoint.host_profiles, warnings = take_host_profiles(
                    checkpoint.planned,
                    checkpoint.measurements,
                    fleet.clients,
                    fleet.folder,
                    self.path,
                )
                checkpoint.warnings += warnings
        except BaseException:
            self._save(checkpoint.document(complete=False))
            raise
        finally:
            self._save_logs(fleet)
        return self._save(checkpoint.document(complete=True))

    def _publish(self, checkpoint: Checkpoint) -> None:
        """Save the unfinished result, and pass it to the listener."""
        if self.path or self._listener.results:
            document = self._save(checkpoint.document(complete=False))
            if self._listener.results:
                self._listener.results(document)

    def _save_logs(self, fleet: Fleet) -> None:
        """Write the logs of the workers that failed into a file beside the result."""
        logs = [log for client in fleet.clients for log in client.failure_logs]
        if logs and self.path and self.path.is_file():
            file = _log_beside(self.path)
            with suppress(InputError):  # The rows' details still hold the end of each log.
                write_atomically(file, "\n".join(logs).encode(errors="replace"))
                self._listener.say(f"The logs of the workers that failed are in {file}")

    def _save_first(self, document: Document) -> None:
        """Save the result for the first time, choosing its path if one is needed and none was
        given."""
        if self._always_save and not self.path:
            self.path = new_result_path(self._setup.name)
        self._save(document)

    def _save(self, document: Document) -> Document:
        """Keep the document, and write it if there is a path. If a write after the first fails,
        move to a temporary folder."""
        under_way = self.document is not None
        self.document = document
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


def _log_beside(result: Path) -> Path:
    return result.with_name(f"{result.name[:200]}.log")
