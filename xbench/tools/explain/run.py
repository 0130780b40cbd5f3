"""Study a suite's largest gaps on this machine, and add the findings to the result's rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from xbench.engine.calibration import calibrate
from xbench.engine.cases import Selection
from xbench.engine.options import Options
from xbench.engine.setup import require_cpus
from xbench.engine.startup import Listener, start_up
from xbench.engine.trials import Trials
from xbench.engine.workers.fleet import require_all
from xbench.errors import InputError
from xbench.graph.codec import decode_benchmark
from xbench.graph.phase import Phase
from xbench.host.machine import default_threads
from xbench.lowering.case import Case
from xbench.plugin.discovery import Plugins
from xbench.results.schema import Document, Row, row_name
from xbench.spec.targets import Target
from xbench.tools.explain.choice import Question
from xbench.tools.explain.findings import findings
from xbench.tools.explain.recording import kernel_totals, warn, warn_if_environment_changed
from xbench.tools.explain.study import Study, StudyRunner
from xbench.workloads.suite.plan import plan


class Explainer:
    """Measures the chosen rows of a suite's result again, and adds findings to them.

    It writes into the document as it goes, so an interrupt keeps the rows that are done.
    """

    def __init__(self, document: Document, asked: Sequence[Question], options: Options) -> None:
        self._document = document
        self._asked = asked
        self._options = options
        rows = [row for question in asked for row in (question.row, question.other) if row]
        try:
            self._plugins = Plugins(options.plugin or document["options"]["files"]["plugin"])
            targets = (Target(**fields) for fields in document["options"]["targets"])
            by_id = {t.id: replace(t, threads=t.threads or default_threads()) for t in targets}
            self._targets = {row["target"]: by_id[row["target"]] for row in rows}
            self._cases = [self._case(question.row) for question in asked]
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise InputError(
                "its suite or its targets are damaged; restore it, or run again"
            ) from None
        require_cpus(list(self._targets.values()))

    def _case(self, row: Row) -> Case:
        stored = next(
            b for b in self._document["suite"]["benchmarks"] if b["name"] == row["benchmark"]
        )
        benchmark = decode_benchmark(cast(dict[str, Any], stored), self._plugins.ops)
        whole = [str(row["layer"])] if row["scope"] == "group" else []
        planned = plan([benchmark], Selection(phases=[Phase(row["phase"])], whole=whole))
        return {(item.scope, item.layer): item.case for item in planned}[row["scope"], row["layer"]]

    def execute(self, listener: Listener) -> None:
        with start_up(self._targets.values(), self._plugins, self._options, listener) as fleet:
            require_all(fleet.failures)
            trials = Trials(fleet)
            warn_if_environment_changed(self._document, fleet, listener)
            if self._document["options"].get("data"):
                seeded = "The rows had real data, and the explanations have seeded values."
                warn(self._document, listener, seeded)
            cold = bool(self._document["options"].get("cold_cache"))
            gradients = any(case.phase.has_gradients for case in self._cases)
            calibrate(fleet.clients, gradients, cold, trials.findings)
            fleet.opening = fleet.clients[0].start
            for question, case in zip(self._asked, self._cases, strict=True):
                rows = [row for row in (question.row, question.other) if row]
                name = row_name(question.row, with_benchmark=True)
                seconds = {row["target"]: row["seconds"] or 0.0 for row in rows}
                student = StudyRunner(
                    trials, name, seconds, lambda text: listener.progress(text, None)
                )
                study = student.study(case, [self._targets[row["target"]] for row in rows])
                self._store(study, question, trials)

    def _store(self, study: Study, question: Question, trials: Trials) -> None:
        """Write a study's kernels and findings into its rows, and into the rows of equal layers."""
        kernels = {
            t.id: kernel_totals(p) for t, p in zip(study.targets, study.profiles, strict=False) if p
        }
        keys = {row["target"]: row["key"] for row in (question.row, question.other) if row}
        found = findings(study, trials.findings.peaks)
        for row in self._document["rows"]:
            if keys.get(row["target"]) == row["key"]:
                if row["target"] in kernels:
                    row["kernels"] = kernels[row["target"]]
                if row["target"] == question.row["target"]:
                    row["findings"] = found
