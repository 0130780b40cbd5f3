"""Plan the rows of a race, as the benchmarks and cases that the engine measures."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, cast

from xbench.engine.cases import PlannedRow, Scope, Selection
from xbench.engine.workers.client import Failure
from xbench.errors import InputError
from xbench.graph.codec import Json
from xbench.graph.dtypes import item_bytes
from xbench.graph.phase import Phase
from xbench.ops.base import Shape
from xbench.results.schema import BenchmarkRecord
from xbench.spec.selection import layer_names, select
from xbench.workloads.code.arguments.benchmarks import FAMILY, RaceBenchmark
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.modules import Module, ModuleUse
from xbench.workloads.code.results import output_label
from xbench.workloads.code.trial import Output, Trial


@dataclass(frozen=True)
class CodeCase:
    """What one row of a race computes: one phase of a whole contender, or of one of its modules."""

    benchmark: str
    key: str
    phase: Phase
    dtype: str
    batch: int
    output_shape: Shape
    layers: Sequence[str]
    tokens: int
    # How many values it takes and gives.
    size: int
    # The trial of each contender that can run this case, by the contender's id.
    trials: Mapping[str, Trial] = field(repr=False)
    target: str = ""
    # xbench does not know what the user's code computes.
    shapes: int = 1
    flops: int = 0
    touches_all_bytes: bool = False

    @property
    def identity(self) -> str:
        return f"{self.key} {self.benchmark}"

    @property
    def total_batch(self) -> int:
        return self.batch

    @property
    def bytes(self) -> int:
        return self.size * item_bytes(self.dtype) * (2 if self.phase.has_gradients else 1)

    @property
    def trial(self) -> Trial:
        return self.trials[self.target]

    def on_target(self, target: str, dtype: str | None) -> "CodeCase":
        own = self.trials[target].dtype if target in self.trials else dtype or self.dtype
        return replace(self, target=target, dtype=own)

    def encode(self) -> Json:
        return {"trial": self.trial.model_dump()}


@dataclass(frozen=True)
class _Info:
    """The facts about a race's benchmark that the engine keeps with each of its rows."""

    name: str
    sweep: dict[str, Any]
    train: bool
    family: str = FAMILY
    is_network: bool = True


class Planner:
    """The builder of one race benchmark's rows, and of that benchmark's record in the result."""

    def __init__(
        self,
        benchmark: RaceBenchmark,
        contenders: Sequence[Contender],
        modules: Sequence[Module],
        train: bool,
    ) -> None:
        self._contenders = contenders
        self._modules = modules
        self._info = _Info(benchmark.name, benchmark.sweep, train)
        self._constants = benchmark.arguments.constants
        self._lead = next((c for c in contenders if c.output), contenders[0])
        self._operands = self._lead.trial.arguments.operands
        first_axes = (one.shape[0] for one in self._operands if one.batched)
        self._batch = benchmark.arguments.batch or next(first_axes, 1) or 1
        self._callers = benchmark.callers
        self._params = sum(
            prod(w.shape) for w in self._lead.weights.described.values() if w.trainable
        )
        self._leaves = [module for module in modules if module.is_leaf]
        self._training = self._lead.trial.training and self._lead.loaded.training

    def record(self, compared: Mapping[str, Mapping[str, int]]) -> BenchmarkRecord:
        """Return the benchmark's record for the result file. `compared` says, by phase, how many
        things of each kind the check compares."""
        inputs = {
            one.name: {"shape": list(one.shape)}
            | ({} if one.kind == "float" else {"kind": one.kind})
            for one in self._operands
        }
        nodes = [
            {
                "path": list(m.path),
                "op": "code",
                "attributes": {},
                "inputs": [],
                "output": {"shape": list(m.shape)},
                "shared": {},
            }
            for m in self._leaves
        ]
        layers = [
            {
                "name": m.name,
                "op": m.kind,
                "output_shape": list(m.shape),
                "params": m.params,
                "macs": 0,
            }
            for m in self._leaves
        ]
        record = {
            **vars(self._info),
            "dtype": self._lead.trial.dtype,
            "batch": self._batch,
            "params": self._params,
            "macs": 0,
            "layers": layers,
            "training": self._training,
            "compared": {str(phase): counts for phase, counts in compared.items()},
            "graph": {"inputs": inputs, "nodes": nodes},
        }
        return cast(BenchmarkRecord, record)

    def rows(self, selection: Selection) -> list[PlannedRow]:
        """Return the selected rows: layers first, then groups of layers, then whole contenders."""
        phases = [
            phase for phase in selection.phases if self._info.train or not phase.has_gradients
        ]
        names = [layer_names(m.path, number) for number, m in enumerate(self._modules, 1)]
        chosen = select(selection.layers, names, "layer") if selection.layers else range(len(names))
        rows = [
            row
            for index in sorted(chosen)
            for row in self._module_rows(self._modules[index], phases)
        ]
        rows.sort(key=lambda row: row.scope != "layer")
        if not selection.layers:
            rows += [self._whole_row(phase) for phase in phases if phase.runs_forward]
        if not rows:
            raise InputError(
                f"no row has the phase {' or '.join(selection.phases)}: backward needs --layers, "
                "and a step needs gradients; choose another --phase"
            )
        return rows

    def _key(self, name: str, shape: Shape, phase: Phase) -> str:
        """Return the hash by which a row is paired across results. The code is left out of it, so
        that results from before and after a change can be compared."""
        inputs = [[one.shape, one.kind] for one in self._operands]
        parts = [FAMILY, inputs, name, shape, phase, self._training]
        parts += [extra for extra in (self._constants, self._callers) if extra]
        text = json.dumps(parts)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def _tokens(self) -> int:
        """The number of tokens in one call, or 0. Inputs count as token ids if they are a row of
        integers for each sample, with no floats. For code that generates, only new tokens count."""
        is_function_of_args = not self._params and any(x.origin == "args" for x in self._operands)
        if self._lead.generated_tokens is not None:
            return self._lead.generated_tokens
        if is_function_of_args or any(one.kind == "float" for one in self._operands):
            return 0
        rows = (one for one in self._operands if one.kind == "int" and len(one.shape) == 2)
        return max((prod(one.shape) for one in rows), default=0)

    def _case(
        self,
        path: tuple[str, ...],
        phase: Phase,
        shape: Shape,
        size: int,
        trials: Mapping[str, Trial],
    ) -> CodeCase:
        inside = [module.name for module in self._leaves if module.path[: len(path)] == path]
        return CodeCase(
            benchmark=self._info.name,
            key=self._key("/".join(path), shape, phase),
            phase=phase,
            dtype=self._lead.trial.dtype,
            batch=self._batch,
            output_shape=shape,
            layers=inside or ["code"],
            tokens=0 if path else self._tokens,
            size=size,
            trials=trials,
        )

    def _whole_row(self, phase: Phase) -> PlannedRow:
        """Return the row that times each whole contender in `phase`."""
        timed = [one for one in self._contenders if not one.hidden]
        failures = {c.id: failure for c in timed if (failure := self._failure(c, phase))}
        # Training needs no gradient of a model's input.
        wanted = not (self._params and phase.has_gradients)
        changes = {"phase": phase, "input_gradients": wanted, "callers": self._callers}
        trials = {c.id: c.trial.but(**changes) for c in self._contenders}
        shapes = [output.shape for output in self._lead.trial.outputs]
        dense = [one.shape for one in self._operands if not one.indices_file]
        size = sum(map(prod, [*shapes, *dense])) + self._params
        case = self._case((), phase, next(iter(shapes), ()), size, trials)
        fields = {one.id: self._fields(one, phase) for one in timed}
        return PlannedRow(
            self._info, "network", None, None, self._params, case, failures, fields=fields
        )

    def _failure(self, contender: Contender, phase: Phase) -> Failure | None:
        """Return why a contender has no whole row in `phase`, or None if it has one."""
        effects = contender.trial.effects
        keeps_state = effects.keeps_state or any(a.evolves for a in contender.state.values())
        changes_arguments = (
            effects.changes_arguments or effects.consumed or effects.spoils_arguments
        )
        if self._callers and (keeps_state or changes_arguments) and not contender.failure(phase):
            what = "its state" if keeps_state else "its arguments"
            return Failure("unsupported", f"each call changes {what}, which callers cannot share")
        return contender.failure(phase)

    def _fields(self, contender: Contender, phase: Phase) -> dict[str, Any]:
        fields: dict[str, Any] = {"concurrency": self._callers or None}
        if phase is Phase.FORWARD:
            fields |= contender.row_fields
        if contender.trial.effects.yields and contender.output:
            fields["items"] = len(contender.output.items)
        return fields

    def _module_rows(self, module: Module, phases: Sequence[Phase]) -> Iterator[PlannedRow]:
        """Yield a module's row for each phase, other than a step, in which it has work to do."""
        scope: Scope = "layer" if module.is_leaf else "group"
        for phase in phases:
            if phase is Phase.STEP or not any(use.has(phase) for use in module.uses.values()):
                continue
            trials, failures = {}, {}
            for contender in self._contenders:
                if contender.hidden:
                    continue
                use = module.uses.get(contender.id)
                if failure := contender.failure(phase) or _obstacle(use, phase):
                    failures[contender.id] = failure
                elif use:
                    trials[contender.id] = _module_trial(contender.trial, use, phase)
            case = self._case(module.path, phase, module.shape, module.size, trials)
            op = module.kind if module.is_leaf else None
            yield PlannedRow(self._info, scope, module.name, op, module.params, case, failures)


def _obstacle(use: ModuleUse | None, phase: Phase) -> Failure | None:
    """Return why a module call cannot be timed by itself in `phase`, or None if it can."""
    if not use or not use.has(phase):
        return Failure("unsupported", "none of its modules computes just this")
    if use.call.obstacle:
        return Failure("unsupported", f"it is given a {use.call.obstacle}, which a call may change")
    return None


def _module_trial(whole: Trial, use: ModuleUse, phase: Phase) -> Trial:
    """Narrow the trial of a whole model to one call of one of its modules."""
    outputs = [
        Output(
            name=value.name, label=output_label(value.name), shape=value.shape, dtype=value.dtype
        )
        for value in use.call.outputs
    ]
    return whole.but(
        phase=phase, call=use.index, varying=use.varying, outputs=outputs, only_listed=False
    )
