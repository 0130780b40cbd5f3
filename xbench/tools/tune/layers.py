"""Tune a suite: the variants of its layers' kernels, and then the targets' settings."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from time import monotonic

from xbench.engine.cases import PlannedRow
from xbench.engine.records import Record, Side
from xbench.engine.setup import Setup
from xbench.engine.startup import Listener
from xbench.engine.trials import Trials
from xbench.engine.workers.client import Client
from xbench.graph.benchmark import Benchmark
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.plugin.variants import fits, key_of
from xbench.spec.targets import Target
from xbench.tools.tune.candidates import Setting, Space, TunedCode, written
from xbench.tools.tune.checking import Checked, SharedChecker
from xbench.tools.tune.referee import UNNAMED, Clock, Referee, WeightedCase
from xbench.tools.tune.run import ENOUGH_FINAL_SECONDS, TuneRun
from xbench.tools.tune.search import SettingsSearch
from xbench.workloads.suite.checks.choice import layers_of
from xbench.workloads.suite.workload import SuiteWorkload

# Of the time, for equal layers together. Those with less than the least are left as they are.
_LARGE_SHARE, _LEAST_SHARE = 0.1, 0.02
# If variants speed the layers up this much, the whole need not be timed to confirm it.
_OBVIOUS = 2.0
# A final run with a row for each layer takes about this many times as long as timing each once.
_SURVEYS_IN_A_RUN = 12


class SuiteReferee(Referee):
    def __init__(
        self,
        stock: Target,
        trials: Trials,
        clock: Clock,
        new_checker: Callable[[Sequence[Client]], SharedChecker],
    ) -> None:
        super().__init__(stock, trials, clock)
        self._new_checker = new_checker

    def _check(
        self, parts: Sequence[WeightedCase], target: Target
    ) -> Generator[None, None, Record | None]:
        """The record of the first case that fails."""
        checker, cases = self._new_checker([self._trials.fleet.by_id[target.id]]), dict[str, Case]()
        for part in parts:
            case = part.case.on_target(target.id, target.dtype)
            cases |= {layer.key: layer for _, layer in layers_of(case)} | {case.key: case}
        for number, case in enumerate(cases.values(), 1):
            text = f"{self._stock.id}: checking a candidate, {number} of {len(cases)}"
            self._clock.tick(text, checking=True)
            if checker.has_passed(target, case):
                continue
            checker.untimed([side := Side(target, Record(), case)])
            if side.record.status != "ok":
                return side.record
            yield
        return None


class SuiteSearch(SettingsSearch):
    def __init__(self, space: Space, planned: Sequence[PlannedRow], referee: Referee) -> None:
        super().__init__(space, referee)
        self._planned, self.survey_seconds = planned, 0.0
        # Each key whose variants have been tried, with the options that were then in force.
        self._settled: set[tuple[str, str]] = set()
        # The layers that one key of a variant stands for, and their weighted time.
        self._groups: dict[str, list[WeightedCase]] = defaultdict(list)
        self._costs: dict[str, float] = defaultdict(float)

    def _before_settings(self) -> Iterator[None]:
        # An option changes which variants are best, so only the costliest layers come before.
        return self._try_variants(_LARGE_SHARE)

    def _after_settings(self) -> Iterator[None]:
        return self._try_variants(_LEAST_SHARE)

    def _survey(self) -> Iterator[None]:
        """A call or two of each layer, to find the costliest and those that cannot run."""
        seconds: dict[str, float | None] = {}
        for benchmark in self.space.benchmarks:
            rows = [item for item in self._planned if item.benchmark is benchmark]
            layers = [i for i in rows if i.scope == "layer" and i.case.graph.nodes]
            for item in (item for item in layers if item.identity not in seconds):
                begun = monotonic()
                seconds[item.identity] = self._referee.glance(item.case, str(item))
                self.survey_seconds += monotonic() - begun
                yield
            failed = {item.case.phase for item in layers if not seconds[item.identity]}
            self.has_gradients &= not failed
            if Phase.FORWARD in failed:
                continue
            rows = [item for item in rows if not (failed and item.case.phase.has_gradients)]
            times = [(item, seconds[item.identity] or 0.0) for item in layers if item in rows]
            total = sum(taken for _, taken in times)
            self._referee.longest_call = max(self._referee.longest_call, total)
            for item, taken in times:
                self._add_layer(item, 1 / total, taken)
            wholes = [item for item in rows if item.scope == "network"][-1:] or rows
            self._wholes += [WeightedCase(item.case, str(item), 1 / total) for item in wholes]

    def _add_layer(self, item: PlannedRow, weight: float, seconds: float) -> None:
        key = key_of(item.case.graph, item.case.graph.nodes[0])
        self._costs[key] += weight * seconds
        for part in (part for part in self._groups[key] if part.case.key == item.case.key):
            part.weight += weight
            return
        self._groups[key].append(WeightedCase(item.case, str(item), weight))

    def _try_variants(self, least_share: float) -> Iterator[None]:
        before, costs = self.best, dict(self._costs)
        options = self.space.with_variants(before, {}).id
        earlier = {key for key, _ in self._settled}
        for key in sorted(costs, key=lambda key: (key in earlier, -costs[key])):
            if (
                costs[key] > least_share * sum(costs.values())
                and (key, options) not in self._settled
            ):
                self._settled.add((key, options))
                yield from self._try_variants_of(key)
        if self.best != before and sum(self._costs.values()) > sum(costs.values()) / _OBVIOUS:
            contest = yield from self._referee.contest(self._wholes, before, {UNNAMED: self.best})
            if not contest.winner:
                for setting in self.best.variants.items() - before.variants.items():
                    self._referee.dropped[written(setting)] = "no clear gain on the whole"
                self.best, self._costs = before, costs

    def _try_variants_of(self, key: str) -> Iterator[None]:
        op, space, parts = key.partition("@")[0], self.space, self._groups[key]
        if {op, key} & space.stock.variants.keys():
            return
        written_as = {UNNAMED: space.with_variants(self.best, {})}
        for name, variant in space.variants.get(op, {}).items():
            if any(fits(variant, part.case.graph, part.case.graph.nodes[0]) for part in parts):
                written_as[f"{key}={name}"] = space.with_variants(self.best, {op: name})
        now = self.best.variants.get(key)
        holder = written_as.pop(f"{key}={now}" if now else UNNAMED)
        if found := (yield from self._referee.checked_winner(parts, holder, written_as)):
            winner, contest = found
            others = {k: v for k, v in self.best.variants.items() if k != key}
            own = {key: winner.variants[op]} if winner.variants else {}
            self.best = space.with_variants(self.best, {**others, **own})
            self._costs[key] *= contest.ratio(winner.id)
            yield  # so that it is saved before anything can hang

    def _promising(self, settings: Sequence[Setting]) -> Generator[None, None, list[Setting]]:
        """The one that does best on the costliest layer, which compiles sooner than the whole."""
        parts = self._groups[max(self._costs, key=self._costs.__getitem__)]
        rivals = {written(s): self.space.changed(self.best, s) for s in settings}
        contest = yield from self._referee.contest(parts, self.best, rivals)
        return [s for s in settings if rivals[written(s)].id == contest.winner]


class SuiteTuneRun(TuneRun):
    _setup: Setup[SuiteWorkload]

    def __init__(
        self, setup: Setup, listener: Listener, always_save: bool, lower_precision: bool
    ) -> None:
        super().__init__(setup, listener, always_save, lower_precision)
        self._checked: Checked = {}

    def _shared_checker(self, clients: Sequence[Client]) -> SharedChecker:
        return SharedChecker(clients, self._setup.plugins, self._checked)

    def _searches(self, trials: Trials, clock: Clock) -> list[SettingsSearch]:
        plugins, workload = self._setup.plugins, self._setup.workload
        searches: list[SettingsSearch] = []
        for target in self._setup.targets:
            space = Space(
                target,
                plugins.framework(target.framework),
                _traits(workload.benchmarks),
                self._lower_precision,
                plugins.variants(target.framework),
                workload.benchmarks,
            )
            referee = SuiteReferee(target, trials, clock, self._shared_checker)
            searches.append(SuiteSearch(space, workload.rows, referee))
        return searches

    def _final(
        self, setup: Setup, searches: Sequence[SettingsSearch], seconds_left: float
    ) -> Setup:
        options, workload = setup.options, setup.workload
        surveyed = sum(s.survey_seconds for s in searches if isinstance(s, SuiteSearch))
        steps = {item.benchmark.name for item in workload.rows if item.case.phase is Phase.STEP}
        all_step = len(steps) == len(workload.benchmarks) and all(s.has_gradients for s in searches)
        if all_step and _SURVEYS_IN_A_RUN * surveyed > max(seconds_left, ENOUGH_FINAL_SECONDS):
            options = options.model_copy(update={"phase": [Phase.STEP]})
        workload = replace(workload, selection=options.selection, new_checker=self._shared_checker)
        return replace(setup, workload=workload, options=options)


def _traits(benchmarks: Sequence[Benchmark]) -> TunedCode:
    ops = [node.op for benchmark in benchmarks for node in benchmark.graph.nodes]
    return TunedCode(
        has_images=any(op.layout == "image" for op in ops),
        dtypes={benchmark.dtype for benchmark in benchmarks},
        trains=any(benchmark.train for benchmark in benchmarks),
        ops={op.name for op in ops},
        varies=any(benchmark.varied for benchmark in benchmarks),
    )
