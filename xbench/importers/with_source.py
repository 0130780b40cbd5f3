"""Time an imported model itself, in the same rounds as the suite that it was translated to."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from xbench.engine.cases import PlannedRow, TimedCase
from xbench.engine.checking import Checker
from xbench.engine.records import Side
from xbench.engine.setup import Setup
from xbench.engine.workers.client import Failure, UserCode
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workload import Plan, Workload
from xbench.errors import InputError
from xbench.graph.phase import Phase
from xbench.plugin.discovery import Plugins
from xbench.results.schema import BenchmarkRecord
from xbench.spec.targets import Target
from xbench.spec.user_code import is_onnx
from xbench.workloads.code.setup import set_up_race
from xbench.workloads.code.workload import CodeWorkload
from xbench.workloads.suite.workload import SuiteWorkload

SOURCE = "source"
# The key under which a result's options hold what `--resume` needs of the models.
STORED = "models"


@dataclass(frozen=True)
class ImportedModel:
    """A model that was imported as a suite, with what is needed to call the model itself."""

    # An ONNX file's path, a module:function text, or a live model.
    source: Any
    # The name of its benchmark, and the inputs and batch with which the model itself is called.
    benchmark: str
    inputs: Sequence[str]
    batch: int


@dataclass(frozen=True)
class _SourceModel:
    """An imported model, with the target and the workload that time the model itself."""

    model: ImportedModel
    target: Target
    code: CodeWorkload


class _BothCases:
    """A whole network's case: the original model on the source's target, and the suite
    elsewhere."""

    def __init__(self, translated: Any, source_id: str, source: Any) -> None:
        self._translated, self._source_id, self._source = translated, source_id, source
        # A network of one layer must not share that layer's measurement, which has no source.
        self.identity = f"{translated.identity} and {source_id}"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._translated, name)

    def on_target(self, target: str, dtype: str | None) -> TimedCase:
        case = self._source if target == self._source_id else self._translated
        found: TimedCase = case.on_target(target, dtype)
        return found


class _Checkers(Checker):
    """A checker that passes each target's calls to the checker of that target's workload."""

    def __init__(self, fleet: Fleet, suite: Checker, by_source: Mapping[str, Checker]) -> None:
        super().__init__(fleet.clients)
        self._suite, self._by_source = suite, by_source

    def _split(self, sides: Sequence[Side]) -> Iterator[tuple[Checker, list[Side]]]:
        for checker in (self._suite, *self._by_source.values()):
            if own := [
                s for s in sides if self._by_source.get(s.target.id, self._suite) is checker
            ]:
                yield checker, own

    def host_bytes(self, sides: Sequence[Side]) -> int:
        return sum(checker.host_bytes(own) for checker, own in self._split(sides))

    def before_timing(self, sides: Sequence[Side]) -> None:
        for checker, own in self._split(sides):
            checker.before_timing(own)

    def after_timing(self, sides: Sequence[Side]) -> None:
        for checker, own in self._split(sides):
            checker.after_timing(own)

    def after_release(self, sides: Sequence[Side], first_round: bool) -> None:
        for checker, own in self._split(sides):
            checker.after_release(own, first_round)


@dataclass(frozen=True)
class WorkloadWithSources(Workload):
    """A suite's workload, plus a target for each imported model that times the model itself.

    It runs on one machine, so it is never packed for a cluster.
    """

    suite: SuiteWorkload
    sources: Sequence[_SourceModel]

    def case_ids(self) -> Mapping[str, Collection[str]]:
        return self.suite.case_ids()

    def known_benchmarks(self) -> list[BenchmarkRecord]:
        return self.suite.known_benchmarks()

    def files(self) -> list[str]:
        return [*self.suite.files(), *(file for one in self.sources for file in one.code.files())]

    def stored(self) -> dict[str, Any]:
        return {
            STORED: [
                {
                    **vars(one.model),
                    "source": one.code.entries[0].source.where or None,
                    "digests": one.code.record["digests"],
                }
                for one in self.sources
            ]
        }

    def worker_code(self, scratch: Path) -> dict[str, UserCode]:
        return {k: v for one in self.sources for k, v in one.code.worker_code(scratch).items()}

    def prepare(self, fleet: Fleet, progress: Callable[[str], None]) -> tuple[Plan, Checker]:
        plan, suite_checker = self.suite.prepare(fleet, progress)
        ids = frozenset(one.target.id for one in self.sources)
        rows, checkers = [replace(row, absent=ids) for row in plan.rows], {}
        for source in self.sources:
            if source.target.id not in fleet.by_id:
                continue
            client = fleet.by_id[source.target.id]
            try:
                own, checkers[source.target.id] = source.code.prepare_on([client], fleet, progress)
            except InputError as error:
                plan.warnings.append(_untimed(source.model, error))
                continue
            by_phase = {row.case.phase: row for row in own.rows}
            rows = [_joined(row, source, by_phase) for row in rows]
        return replace(plan, rows=rows), _Checkers(fleet, suite_checker, checkers)

    def pack(self, benchmarks: Collection[str]) -> Any:
        raise NotImplementedError

    @classmethod
    def unpack(
        cls, packed: Any, options: Any, plugins: Plugins, local: Callable[[str], str]
    ) -> Self:
        raise NotImplementedError


def _joined(
    row: PlannedRow, source: _SourceModel, by_phase: Mapping[Phase, PlannedRow]
) -> PlannedRow:
    """Add the source's target to a row, if the row is for the whole network of that model."""
    own, name = by_phase.get(row.case.phase), source.target.id
    if not own or row.scope != "network" or row.benchmark.name != source.model.benchmark:
        return row
    # The suite's own rows are sound, so the run does not fail with its source.
    failures = {key: Failure("unsupported", str(failure)) for key, failure in own.failures.items()}
    case = _BothCases(row.case, name, replace(own.case, flops=row.case.flops))
    return replace(row, case=case, absent=row.absent - {name}, failures=failures)


def _untimed(model: ImportedModel, cause: object) -> str:
    return (
        f"{model.benchmark} itself cannot be timed, so nothing shows that its translation takes "
        f"the same time: {cause}"
    )


def with_sources(setup: Setup[SuiteWorkload], models: Sequence[ImportedModel]) -> Setup:
    """Return the setup with one more target for each model whose whole network has rows."""
    if not models:
        return setup
    network_rows = {
        row.benchmark.name: row for row in setup.workload.rows if row.scope == "network"
    }
    sources, warnings = list[_SourceModel](), list(setup.warnings)
    for model in models:
        if model.benchmark not in network_rows:
            continue
        taken = {target.id for target in (*setup.targets, *(one.target for one in sources))}
        names = (SOURCE, *(f"{SOURCE}#{number}" for number in range(2, len(taken) + 2)))
        name = next(name for name in names if name not in taken)
        try:
            if setup.options.ray:
                raise InputError("a cluster runs only the suite; drop --ray")
            race = _race(model, name, setup, network_rows[model.benchmark].benchmark.train)
        except InputError as error:
            warnings.append(_untimed(model, error))
        else:
            sources.append(_SourceModel(model, race.targets[0], race.workload))
    if not sources:
        return replace(setup, warnings=warnings)
    return replace(
        setup,
        workload=WorkloadWithSources(setup.workload, sources),  # type: ignore[arg-type]
        targets=[*setup.targets, *(one.target for one in sources)],
        source_targets={one.target.id for one in sources},
        warnings=warnings,
    )


def _race(model: ImportedModel, name: str, setup: Setup, trains: bool) -> Setup[CodeWorkload]:
    """Set up a race of the model alone, with the device and threads of its framework's target.

    If the run has no target in that framework, they come from the first target.
    """
    framework = "onnxruntime" if is_onnx(model.source) else "torch"
    like = next((one for one in setup.targets if one.framework == framework), setup.targets[0])
    options = {
        "input": list(model.inputs),
        "batch": model.batch,
        "inference": not trains,
        "dtype": setup.options.dtype,
        "device": str(like.device),
        "threads": like.threads,
        "plugin": setup.plugins.files,
        "timeout": setup.options.timeout,
    }
    return set_up_race({name: model.source}, options)


def resumed_with_sources(setup: Setup[SuiteWorkload], models: Sequence[ImportedModel]) -> Setup:
    """Add the models' targets to a resumed run, and refuse a model that has changed.

    `models` are those that were given again. The others are found from the stored result.
    """
    assert setup.previous
    stored, file = setup.previous["options"].get(STORED, []), setup.options.resume
    given = {model.benchmark: model.source for model in models}
    found = []
    for one in stored:
        source = given.get(one["benchmark"], one["source"])
        if source is None:
            raise InputError(
                f"{file}: its model is a Python object; repeat the call of xbench.run with resume="
            )
        found.append(ImportedModel(source, one["benchmark"], one["inputs"], one["batch"]))
    earlier = {target["id"] for target in setup.previous["targets"] if target.get("is_source")}
    setup = replace(setup, targets=[target for target in setup.targets if target.id not in earlier])
    resumed = with_sources(setup, found)
    now = resumed.workload.stored().get(STORED, [])
    if [one["digests"] for one in now] != [one["digests"] for one in stored]:
        raise InputError(
            f"{file}: cannot be resumed, as its model has changed or moved; restore that, or "
            "start a new run"
        )
    return resumed
