"""Tune the user's own code, using only settings that need no edit of that code."""

import keyword
from collections.abc import Collection, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from typing import Any

from xbench.engine.cases import PlannedRow
from xbench.engine.records import Record
from xbench.engine.setup import Setup
from xbench.engine.trials import Trials, measurement
from xbench.engine.workers.client import Failure
from xbench.engine.workers.environment import settings_of
from xbench.engine.workers.messages import Build, ListKernels
from xbench.graph.phase import Phase
from xbench.plugin.framework import Framework, Retuning
from xbench.results.schema import Tuning
from xbench.spec.targets import Target
from xbench.tools.tune.candidates import CodeTraits, SearchSpace
from xbench.tools.tune.referee import Deadlines, Referee, WeightedCase
from xbench.tools.tune.run import TuneRun
from xbench.tools.tune.search import SettingsSearch
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.entries import CodeEntry
from xbench.workloads.code.planning import CodeCase
from xbench.workloads.code.trial import Operand
from xbench.workloads.code.workload import CodeWorkload


class RaceReferee(Referee):
    """Times a contender's code under candidate settings, and checks a winner against the same code
    as written."""

    def __init__(
        self, original: Target, trials: Trials, deadlines: Deadlines, workload: CodeWorkload
    ) -> None:
        super().__init__(original, trials, deadlines)
        self._workload = workload

    def _prepare_targets(self, parts: Sequence[WeightedCase], targets: Sequence[Target]) -> None:
        for target in targets:
            self._trials.fleet.share_code(target.id, like=self._original.id)
        for part in parts:
            assert isinstance(part.case, CodeCase)
            original = part.case.trials[self._original.id]
            trials = dict(part.case.trials)
            for target in targets:
                dtypes = dict.fromkeys(("own_dtype", "dtype", "precision"), target.dtype)
                trials[target.id] = (
                    original if target.dtype == self._original.dtype else original.but(**dtypes)
                )
            part.case = replace(part.case, trials=trials)

    def _check(
        self, parts: Sequence[WeightedCase], target: Target
    ) -> Generator[None, None, Record | None]:
        fleet = self._trials.fleet
        self._deadlines.tick(f"{self._original.id}: checking a candidate", checking=True)
        self._started_ids.add(self._original.id)
        fleet.start([self._original])
        fleet.lift_limit(target)
        clients = [fleet.by_id[self._original.id], fleet.by_id[target.id]]
        phases = list({part.case.phase for part in parts})
        options = self._workload.options.model_copy(update={"phase": phases, "match": []})
        plan, checker = replace(self._workload, options=options).prepare_on(
            clients, fleet, lambda _: None
        )
        for item in _whole_rows(plan.rows):
            m = measurement(item.case, str(item), [self._original, target])
            for name, failure in item.failures.items():
                m.records[name].fail(failure)
            self._trials.take_round([m], lambda _: None, lambda clients: checker)
            if failed := next((r for r in m.records.values() if r.status != "ok"), None):
                return failed
            yield
        return None


def _whole_rows(rows: Sequence[PlannedRow]) -> list[PlannedRow]:
    """Return one whole-model row for each benchmark: its step, or else its forward pass."""
    return list({item.benchmark.name: item for item in rows if item.scope == "network"}.values())


class RaceSearch(SettingsSearch):
    """Searches for the fastest settings of one contender in a race."""

    def __init__(self, space: SearchSpace, rows: Sequence[PlannedRow], referee: Referee) -> None:
        super().__init__(space, referee)
        self._rows = rows

    def _survey(self) -> Generator[None, None, None]:
        original = self.space.original.id
        for item in _whole_rows([item for item in self._rows if original not in item.failures]):
            if seconds := self._referee.rough_time(item.case, str(item)):
                self._referee.longest_call = max(self._referee.longest_call, seconds)
                self._whole_cases.append(WeightedCase(item.case, str(item), 1 / seconds))
            yield
        self.has_gradients = all(part.case.phase is Phase.STEP for part in self._whole_cases)


class RaceTuneRun(TuneRun):
    """Runs `xbench tune` on the user's own code, and adds the lines to paste to the result."""

    _setup: Setup[CodeWorkload]

    def _searches(self, trials: Trials, deadlines: Deadlines) -> list[SettingsSearch]:
        setup = self._setup
        fleet = trials.fleet
        # The search needs only the calls. The final run checks the contenders against each other.
        options = setup.workload.options.model_copy(update={"unchecked": True})
        plan, checker = replace(setup.workload, options=options).prepare_on(
            fleet.clients, fleet, lambda _: deadlines.progress("loading")
        )
        self._contenders = {one.id: one for one in checker.contenders}
        searches: list[SettingsSearch] = []
        for contender in checker.contenders:
            # Code that cannot be traced has been given an eager target by now.
            original = contender.client.target
            # In a race, a target that names no layout gets its inputs as they are written.
            framework = replace(
                setup.plugins.framework(original.framework), layout="channels_first"
            )
            space = SearchSpace(
                original, framework, _traits(contender, framework), self._lower_precision
            )
            referee = RaceReferee(original, trials, deadlines, setup.workload)
            searches.append(RaceSearch(space, plan.rows, referee))
        return searches

    def _tuning(self, search: SettingsSearch) -> Tuning:
        space = search.space
        tuning = super()._tuning(search)
        contender = self._contenders[space.original.id]
        if tuning["kept"] and space.framework.program_lines:
            entry = self._entry(space.original.id)
            is_model = bool(entry.identity.framework)
            retuning = Retuning(
                changes=space.changed_settings(search.best),
                settings=settings_of(search.best, user_code=True),
                name="model" if is_model or entry.identity.is_factory else _function_name(entry),
                is_model=is_model,
                images=_argument_names(_images(contender), entry),
            )
            tuning["program"] = list(space.framework.program_lines(retuning))
        return tuning

    def _entry(self, target_id: str) -> CodeEntry:
        return next(
            e for e in self._setup.workload.entries if e.target and e.target.id == target_id
        )

    def _set_up_final_run(
        self, setup: Setup, searches: Sequence[SettingsSearch], seconds_left: float
    ) -> Setup:
        changes: dict[str, Any] = {}
        # Each phase would be compiled, and checked, by itself.
        compiles = any(search.best.mode != search.space.original.mode for search in searches)
        if compiles and all(search.has_gradients for search in searches):
            changes["phase"] = [Phase.STEP]
        options = setup.options.model_copy(update=changes)
        original = setup.workload
        tuned = [
            replace(entry, target=target, spec=setup.tunings[target.id]["spec"])
            for entry, target in zip(original.entries, setup.targets[len(searches) :], strict=True)
        ]
        digests = original.record["digests"]
        record = original.record | {
            "digests": [*digests[: len(tuned)], *digests],
            "specs": [*original.record["specs"], *(entry.spec for entry in tuned)],
        }
        return replace(
            setup,
            workload=replace(
                original, entries=[*original.entries, *tuned], options=options, record=record
            ),
            options=options,
            sources=[*setup.sources, *setup.sources],
            revisions={
                **setup.revisions,
                **{name: setup.revisions[one["of"]] for name, one in setup.tunings.items()},
            },
        )


def _images(contender: Contender) -> list[Operand]:
    operands = contender.trial.arguments.operands
    return [one for one in operands if one.batched and one.kind == "float" and len(one.shape) == 4]


def _ops_among(names: Collection[str], contender: Contender) -> set[str] | None:
    """Return the op names that occur in the name of a kernel that the contender runs, or None if
    its kernels cannot be listed."""
    client = contender.client
    kernels = None
    # A compiler would take long, and rename the kernels.
    case = {"trial": contender.trial.but(eager=True).model_dump()}
    with suppress(Failure):
        client.ask(Build(case=case))
        kernels = client.ask(ListKernels(seconds=1.0)).kernels
    if not kernels:
        return None
    return {name for name in names if any(name in kernel.name.lower() for kernel in kernels)}


def _traits(contender: Contender, framework: Framework) -> CodeTraits:
    ops = {op for option in framework.options for op in option.ops}
    return CodeTraits(
        ops=_ops_among(ops, contender) if ops else None,
        # Without strides, another layout means other axes, and so an edit of the code.
        has_images=bool(_images(contender)) and contender.loaded.strided,
        dtypes={contender.trial.dtype},
        trains=contender.has_gradients,
        has_modes=not contender.loaded.compiled,
    )


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _function_name(entry: CodeEntry) -> str:
    name = entry.source.name.rpartition(":")[2].partition("@")[0]
    return name if _is_name(name) else "function"


def _argument_names(images: Sequence[Operand], entry: CodeEntry) -> list[str]:
    """Return a name for each image argument: its own if it has a usable one, or else that of the
    code's next parameter."""
    spare = chain(entry.identity.parameters, (f"x{number}" for number in count(1)))
    named = (one.named or one.origin == "args" for one in images)
    return [
        one.name if has_name and _is_name(one.name) else next(spare)
        for one, has_name in zip(images, named, strict=True)
    ]
