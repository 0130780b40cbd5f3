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
from xbench.tools.tune.candidates import CodeTraits, SearchSpace, Setting, setting_text
from xbench.tools.tune.checking import Checked, SharedChecker
from xbench.tools.tune.referee import UNNAMED, Deadlines, Referee, WeightedCase
from xbench.tools.tune.run import ENOUGH_FINAL_SECONDS, TuneRun
from xbench.tools.tune.search import SettingsSearch
from xbench.workloads.suite.checks.choice import layers_of
from xbench.workloads.suite.workload import SuiteWorkload

# These are shares of the total time, with equal layers counted together. Layers with a large share
# are tuned first, and layers below the minimum are left as they are.
_LARGE_SHARE = 0.1
_MIN_SHARE = 0.02
# If variants speed the layers up this much, the whole network need not be timed to confirm it.
_OBVIOUS_SPEEDUP = 2.0
# A final run with a row for each layer takes about this many times as long as timing each once.
_SURVEYS_IN_A_RUN = 12


class SuiteReferee(Referee):
    """Times tuning candidates on a suite's cases, and checks a winner against the reference."""

    def __init__(
        self,
        original: Target,
        trials: Trials,
        deadlines: Deadlines,
        new_checker: Callable[[Sequence[Client]], SharedChecker],
    ) -> None:
        super().__init__(original, trials, deadlines)
        self._new_checker = new_checker

    def _check(
        self, parts: Sequence[WeightedCase], target: Target
    ) -> Generator[None, None, Record | None]:
        """Check each case and its layers on the target, and return the first failure's record."""
        checker = self._new_checker([self._trials.fleet.by_id[target.id]])
        cases: dict[str, Case] = {}
        for part in parts:
            case = part.case.on_target(target.id, target.dtype)
            cases |= {layer.key: layer for _, layer in layers_of(case)} | {case.key: case}
        for number, case in enumerate(cases.values(), 1):
            text = f"{self._original.id}: checking a candidate, {number} of {len(cases)}"
            self._deadlines.tick(text, checking=True)
            if checker.has_passed(target, case):
                continue
            side = Side(target, Record(), case)
            checker.untimed([side])
            if side.record.status != "ok":
                return side.record
            yield
        return None


class SuiteSearch(SettingsSearch):
    """Searches for one target's fastest kernel variants and settings on a suite."""

    def __init__(self, space: SearchSpace, planned: Sequence[PlannedRow], referee: Referee) -> None:
        super().__init__(space, referee)
        self._planned = planned
        self.survey_seconds = 0.0
        # A key is an op with an input shape, such as `conv2d@3x32x32`. This holds each key whose
        # variants have been tried, with the options that were then in force.
        self._tried_variants: set[tuple[str, str]] = set()
        # These hold the layers of each key, and their weighted time.
        self._groups: dict[str, list[WeightedCase]] = defaultdict(list)
        self._costs: dict[str, float] = defaultdict(float)

    def _before_settings(self) -> Iterator[None]:
        # An option changes which variants are best, so only the costliest layers come before.
        return self._try_variants(_LARGE_SHARE)

    def _after_settings(self) -> Iterator[None]:
        return self._try_variants(_MIN_SHARE)

    def _survey(self) -> Iterator[None]:
        """Time each layer for a call or two, to find the costliest layers and any that cannot
        run."""
        seconds: dict[str, float | None] = {}
        for benchmark in self.space.benchmarks:
            rows = [item for item in self._planned if item.benchmark is benchmark]
            layers = [i for i in rows if i.scope == "layer" and i.case.graph.nodes]
            for item in (item for item in layers if item.identity not in seconds):
                started = monotonic()
                seconds[item.identity] = self._referee.rough_time(item.case, str(item))
                self.survey_seconds += monotonic() - started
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
            self._whole_cases += [WeightedCase(item.case, str(item), 1 / total) for item in wholes]

    def _add_layer(self, item: PlannedRow, weight: float, seconds: float) -> None:
        key = key_of(item.case.graph, item.case.graph.nodes[0])
        self._costs[key] += weight * seconds
        for part in self._groups[key]:
            if part.case.key == item.case.key:
                part.weight += weight
                return
        self._groups[key].append(WeightedCase(item.case, str(item), weight))

    def _try_variants(self, min_share: float) -> Iterator[None]:
        """Try the variants of each kind of layer with more than `min_share` of the time. Undo a
        modest gain unless the whole benchmarks confirm it."""
        before = self.best
        costs = dict(self._costs)
        options = self.space.with_variants(before, {}).id
        earlier = {key for key, _ in self._tried_variants}
        for key in sorted(costs, key=lambda key: (key in earlier, -costs[key])):
            if (
                costs[key] > min_share * sum(costs.values())
                and (key, options) not in self._tried_variants
            ):
                self._tried_variants.add((key, options))
                yield from self._try_variants_of(key)
        if (
            self.best != before
            and sum(self._costs.values()) > sum(costs.values()) / _OBVIOUS_SPEEDUP
        ):
            contest = yield from self._referee.contest(
                self._whole_cases, before, {UNNAMED: self.best}
            )
            if not contest.winner:
                for setting in self.best.variants.items() - before.variants.items():
                    self._referee.dropped[setting_text(setting)] = "no clear gain on the whole"
                self.best, self._costs = before, costs

    def _try_variants_of(self, key: str) -> Iterator[None]:
        """Race the kernel variants of the layers with this op and input shape, and keep any
        winner."""
        space = self.space
        op = key.partition("@")[0]
        parts = self._groups[key]
        if {op, key} & space.original.variants.keys():
            return
        candidates = {UNNAMED: space.with_variants(self.best, {})}
        for name, variant in space.variants.get(op, {}).items():
            if any(fits(variant, part.case.graph, part.case.graph.nodes[0]) for part in parts):
                candidates[f"{key}={name}"] = space.with_variants(self.best, {op: name})
        now = self.best.variants.get(key)
        incumbent = candidates.pop(f"{key}={now}" if now else UNNAMED)
        if found := (yield from self._referee.checked_winner(parts, incumbent, candidates)):
            winner, contest = found
            others = {k: v for k, v in self.best.variants.items() if k != key}
            own = {key: winner.variants[op]} if winner.variants else {}
            self.best = space.with_variants(self.best, {**others, **own})
            self._costs[key] *= contest.ratio(winner.id)
            yield  # This lets the gain be saved before anything can hang.

    def _promising(self, settings: Sequence[Setting]) -> Generator[None, None, list[Setting]]:
        """Return the setting, if any, that wins on the costliest kind of layer. A layer compiles
        sooner than the whole network."""
        parts = self._groups[max(self._costs, key=self._costs.__getitem__)]
        rivals = {setting_text(s): self.space.changed(self.best, s) for s in settings}
        contest = yield from self._referee.contest(parts, self.best, rivals)
        return [s for s in settings if rivals[setting_text(s)].id == contest.winner]


class SuiteTuneRun(TuneRun):
    """Runs `xbench tune` on a suite, sharing the layers' checks between search and final run."""

    _setup: Setup[SuiteWorkload]

    def __init__(
        self, setup: Setup, listener: Listener, always_save: bool, lower_precision: bool
    ) -> None:
        super().__init__(setup, listener, always_save, lower_precision)
        self._checked: Checked = {}

    def _shared_checker(self, clients: Sequence[Client]) -> SharedChecker:
        return SharedChecker(clients, self._setup.plugins, self._checked)

    def _searches(self, trials: Trials, deadlines: Deadlines) -> list[SettingsSearch]:
        plugins = self._setup.plugins
        workload = self._setup.workload
        searches: list[SettingsSearch] = []
        for target in self._setup.targets:
            space = SearchSpace(
                target,
                plugins.framework(target.framework),
                _traits(workload.benchmarks),
                self._lower_precision,
                plugins.variants(target.framework),
                workload.benchmarks,
            )
            referee = SuiteReferee(target, trials, deadlines, self._shared_checker)
            searches.append(SuiteSearch(space, workload.rows, referee))
        return searches

    def _set_up_final_run(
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


def _traits(benchmarks: Sequence[Benchmark]) -> CodeTraits:
    ops = [node.op for benchmark in benchmarks for node in benchmark.graph.nodes]
    return CodeTraits(
        has_images=any(op.layout == "image" for op in ops),
        dtypes={benchmark.dtype for benchmark in benchmarks},
        trains=any(benchmark.train for benchmark in benchmarks),
        ops={op.name for op in ops},
        varies=any(benchmark.varied for benchmark in benchmarks),
    )
