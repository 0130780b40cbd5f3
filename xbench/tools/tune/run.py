"""Search for every target in turn, then run each as written and tuned."""

from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from xbench.engine.cases import PlannedRow
from xbench.engine.checkpoint import Checkpoint
from xbench.engine.run import Run
from xbench.engine.setup import Setup
from xbench.engine.startup import Listener
from xbench.engine.workers.client import Client
from xbench.engine.workers.fleet import target_record
from xbench.engine.workload import Plan
from xbench.errors import InputError
from xbench.graph.phase import Phase
from xbench.host.machine import default_threads
from xbench.results.schema import Document, TargetRecord, Tuning
from xbench.tools.tune.candidates import Space
from xbench.tools.tune.checking import Checked, SharedChecker
from xbench.tools.tune.referee import Clock, OutOfTime, Referee
from xbench.tools.tune.search import Search
from xbench.workloads.suite.trials import Trials
from xbench.workloads.suite.workload import SuiteWorkload

DEFAULT_BUDGET = 300.0
# As shares of the budget. The rest is for the final run.
_SEARCH_SHARE, _CHECKS_SHARE, _FINAL_SHARE = 0.55, 0.65, 0.9
# A short search need not be followed by a long run.
_ENOUGH_FINAL_SECONDS = 30.0
# A final run with a row for each layer takes about this many times as long as timing each once.
_SURVEYS_IN_A_RUN = 12


class TuneRun(Run):
    """The search only proposes. Every figure comes from the final run, in new processes."""

    _setup: Setup[SuiteWorkload]

    def __init__(self, setup: Setup, listener: Listener, lower_precision: bool) -> None:
        ids = {target.id for target in setup.targets}
        for name in sorted(ids & {f"{name}-tuned" for name in ids}):
            raise InputError(f"the label {name!r} is needed for a tuned target; choose another")
        command = setup.command.replace("xbench run", "xbench tune", 1)
        setup = replace(setup, command=command + " --lower-precision" * lower_precision)
        super().__init__(setup, listener, always_save=True)
        self._lower_precision = lower_precision
        self._checked: Checked = {}
        self._budget = setup.options.budget or DEFAULT_BUDGET

    def _carry_out(self) -> Document:
        with self._started() as fleet:
            records, start, planned = fleet.records, fleet.created, self._setup.workload.rows
            self._setup = self._with_started_targets(records, fleet.failures)
            searches = self._searches(planned, Trials(fleet), start)
            try:
                _take_turns(searches)
            finally:
                self._setup = self._with_tuned_targets(searches, planned, monotonic() - start)
                self._save_unmeasured(records, start)
        return super()._carry_out()

    def _shared_checker(self, clients: Sequence[Client]) -> SharedChecker:
        return SharedChecker(clients, self._setup.plugins, self._checked)

    def _searches(
        self, planned: Sequence[PlannedRow], trials: Trials, start: float
    ) -> list[Search]:
        setup, budget = self._setup, self._budget
        clock = Clock(
            start + _SEARCH_SHARE * budget,
            start + _CHECKS_SHARE * budget,
            lambda text: self._listener.progress(text, max(start + budget - monotonic(), 0)),
        )
        spaces = (
            Space(
                target,
                setup.plugins.framework(target.framework),
                setup.plugins.variants(target.framework),
                setup.workload.benchmarks,
                self._lower_precision,
            )
            for target in setup.targets
        )
        return [
            Search(space, planned, Referee(space.stock, trials, clock, self._shared_checker))
            for space in spaces
        ]

    def _with_tuned_targets(
        self, searches: Sequence[Search], planned: Sequence[PlannedRow], spent: float
    ) -> Setup:
        setup, tuned, tunings = self._setup, [], dict[str, Tuning]()
        for search in searches:
            space, best = search.space, search.best
            tuned.append(replace(best, id=f"{space.stock.id}-tuned"))
            tunings[tuned[-1].id] = {
                "of": space.stock.id,
                "spec": best.spec(space.framework, default_threads()),
                "kept": space.changes(best),
                "dropped": search.dropped,
                "finished": search.finished,
            }
        left = min(_FINAL_SHARE * self._budget - spent, max(spent, _ENOUGH_FINAL_SECONDS))
        changes: dict[str, Any] = {"budget": round(max(left, 1.0), 1)}
        surveyed = sum(search.survey_seconds for search in searches)
        if _SURVEYS_IN_A_RUN * surveyed > max(self._budget - spent, _ENOUGH_FINAL_SECONDS):
            steps = {item.benchmark.name for item in planned if item.case.phase is Phase.STEP}
            if len(steps) == len(setup.workload.benchmarks) and all(
                s.has_gradients for s in searches
            ):
                changes["phase"] = [Phase.STEP]
        options = setup.options.model_copy(update=changes)
        targets = [*setup.targets, *tuned]
        workload = replace(
            setup.workload, selection=options.selection, new_checker=self._shared_checker
        )
        return replace(
            setup,
            workload=workload,
            targets=targets,
            tunings=tunings,
            options=options,
            all_installed=False,
        )

    def _save_unmeasured(self, records: Sequence[TargetRecord], start: float) -> None:
        """After Ctrl-C this holds the best so far, which `--resume` can measure."""
        tuned = [
            target_record(target, {"version": stock["version"]})
            for target, stock in zip(self._setup.targets[len(records) :], records, strict=True)
        ]
        plan = Plan(self._setup.workload.known_benchmarks(), self._setup.workload.rows)
        self._save_first(Checkpoint(self._setup, plan, [*records, *tuned], start).document(False))


def _take_turns(searches: Sequence[Search]) -> None:
    """The next step goes to the search that has had the least time. Late stages wait."""
    steps = {search: search.steps() for search in searches}
    spent = dict.fromkeys(searches, 0.0)
    try:
        while spent:
            search, begun = min(spent, key=lambda one: (one.late, spent[one])), monotonic()
            try:
                next(steps[search])
                spent[search] += monotonic() - begun
            except (StopIteration, OutOfTime):
                del spent[search]
    finally:
        for unfinished in steps.values():
            unfinished.close()
