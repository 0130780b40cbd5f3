"""Search the settings of every target, then time each target both as written and tuned."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from xbench.engine.checkpoint import Checkpoint
from xbench.engine.run import Run
from xbench.engine.setup import Setup
from xbench.engine.startup import Listener
from xbench.engine.trials import Trials
from xbench.engine.workers.fleet import target_record
from xbench.engine.workload import Plan
from xbench.errors import InputError
from xbench.host.machine import default_threads
from xbench.results.schema import Document, TargetRecord, Tuning
from xbench.tools.tune.referee import Deadlines, OutOfTime
from xbench.tools.tune.search import SettingsSearch

DEFAULT_BUDGET = 300.0
# The search, a winner's check and the final run should end by these shares of the budget.
_SEARCH_SHARE = 0.55
_CHECKS_SHARE = 0.65
_FINAL_SHARE = 0.9
# A short search need not be followed by a long run.
ENOUGH_FINAL_SECONDS = 30.0


class TuneRun(Run):
    """The base class of a run that first searches for each target's fastest settings.

    The search only proposes settings. Every figure comes from the final run, in new processes.
    """

    def __init__(
        self, setup: Setup, listener: Listener, always_save: bool, lower_precision: bool
    ) -> None:
        ids = {target.id for target in setup.targets}
        if clashes := ids & {f"{name}-tuned" for name in ids}:
            name = min(clashes)
            raise InputError(f"the label {name!r} is needed for a tuned target; choose another")
        command = re.sub(r"^xbench \w+", "xbench tune", setup.command)
        if lower_precision:
            command += " --lower-precision"
        setup = replace(setup, command=command)
        super().__init__(setup, listener, always_save)
        self._lower_precision = lower_precision
        self._budget = setup.options.budget or DEFAULT_BUDGET

    def _searches(self, trials: Trials, deadlines: Deadlines) -> list[SettingsSearch]:
        """Return one search for each target."""
        raise NotImplementedError

    def _set_up_final_run(
        self, setup: Setup, searches: Sequence[SettingsSearch], seconds_left: float
    ) -> Setup:
        """Return the setup, which already has the tuned targets, with the final run's workload."""
        raise NotImplementedError

    def _carry_out(self) -> Document:
        with self._started() as fleet:
            records = fleet.records
            start = fleet.created
            budget = self._budget
            self._setup = self._with_started_targets(records, fleet.failures)
            deadlines = Deadlines(
                start + _SEARCH_SHARE * budget,
                start + _CHECKS_SHARE * budget,
                lambda text: self._listener.progress(text, max(start + budget - monotonic(), 0)),
            )
            searches = self._searches(Trials(fleet), deadlines)

            def save_best() -> Setup:
                setup = self._with_tuned_targets(searches, monotonic() - start)
                self._save_unmeasured(setup, records, start)
                return setup

            try:
                _interleave_searches(searches, save_best)
            finally:
                self._setup = save_best()
        return super()._carry_out()

    def _tuning(self, search: SettingsSearch) -> Tuning:
        space = search.space
        return {
            "of": space.original.id,
            "spec": search.best.spec(space.framework, default_threads()),
            "kept": space.changes(search.best),
            "dropped": search.dropped,
            "finished": search.finished,
        }

    def _with_tuned_targets(self, searches: Sequence[SettingsSearch], spent: float) -> Setup:
        tuned = [replace(one.best, id=f"{one.space.original.id}-tuned") for one in searches]
        left = min(_FINAL_SHARE * self._budget - spent, max(spent, ENOUGH_FINAL_SECONDS))
        setup = replace(
            self._setup,
            targets=[*self._setup.targets, *tuned],
            tunings={t.id: self._tuning(one) for t, one in zip(tuned, searches, strict=True)},
            options=self._setup.options.model_copy(update={"budget": round(max(left, 1.0), 1)}),
            all_installed=False,
        )
        return self._set_up_final_run(setup, searches, self._budget - spent)

    def _save_unmeasured(self, setup: Setup, records: Sequence[TargetRecord], start: float) -> None:
        """Save the best settings so far without times, so that `--resume` can measure them if the
        search is stopped or killed."""
        tuned = [
            target_record(target, {"version": original["version"]})
            for target, original in zip(setup.targets[len(records) :], records, strict=True)
        ]
        plan = Plan(setup.workload.known_benchmarks(), [])
        self._save_first(Checkpoint(setup, plan, [*records, *tuned], start).document(False))


def _interleave_searches(
    searches: Sequence[SettingsSearch], save_best: Callable[[], object]
) -> None:
    """Run the searches step by step, always advancing the one that has had the least time.

    A search in its last stage waits for the others. `save_best` is called after each gain.
    """
    steps = {search: search.steps() for search in searches}
    spent = dict.fromkeys(searches, 0.0)
    try:
        save_best()
        while spent:
            search = min(spent, key=lambda one: (one.in_last_stage, spent[one]))
            started = monotonic()
            best = search.best
            try:
                next(steps[search])
                spent[search] += monotonic() - started
            except (StopIteration, OutOfTime):
                del spent[search]
            if search.best != best:
                save_best()
    finally:
        for unfinished in steps.values():
            unfinished.close()
