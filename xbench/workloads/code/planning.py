"""The rows of a race, as the engine's benchmark and cases."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

from xbench.engine.cases import PlannedRow, Scope, Selection
from xbench.engine.workers.client import Failure
from xbench.errors import InputError
from xbench.graph.benchmark import Benchmark
from xbench.graph.codec import Json, encode_benchmark
from xbench.graph.dtypes import item_bytes
from xbench.graph.model import Graph, Node, Tensor
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.ops.base import Op, Shape
from xbench.spec.selection import layer_names, select
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.modules import Module
from xbench.workloads.code.survey import own_outputs
from xbench.workloads.code.trial import Trial


class Code(Op):
    """Stands in a graph for code that xbench calls but does not know."""

    name = "code"
    may_be_free = True


@dataclass(frozen=True)
class CodeCase(Case):
    name: str = ""
    shape: Shape = ()
    # How many values it takes and gives.
    size: int = 0
    samples: int = 1
    # By contender, for those that have it; and why each of the others does not.
    trials: Mapping[str, Trial] = field(default_factory=dict)
    failures: Mapping[str, Failure] = field(default_factory=dict)
    training: bool = True
    target: str = ""

    def on_target(self, target: str, dtype: str | None) -> "CodeCase":
        return replace(self, target=target, dtype=dtype or self.dtype)

    @property
    def trial(self) -> Trial:
        return self.trials[self.target]

    def encode(self) -> Json:
        return {"trial": self.trial.model_dump()}

    @cached_property
    def key(self) -> str:
        """The code is no part of it, so that results from before and after a change compare."""
        inputs = [[tensor.shape, tensor.kind] for tensor in self.graph.inputs.values()]
        text = json.dumps(["race", inputs, self.name, self.shape, self.phase, self.training])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @cached_property
    def flops(self) -> int:
        return 0

    @cached_property
    def tokens(self) -> int:
        """A model that takes a row of whole numbers for each sample, and no floats, takes ids."""
        inputs = self.graph.inputs.values()
        if self.name or any(tensor.kind == "float" for tensor in inputs):
            return 0
        return max((t.size for t in inputs if t.kind == "int" and len(t.shape) == 2), default=0)

    @cached_property
    def bytes(self) -> int:
        return self.size * item_bytes(self.dtype) * (1 + self.phase.has_gradients)

    @property
    def batch(self) -> int:
        return self.samples

    @property
    def output_shape(self) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Race(Benchmark):
    facts: Mapping[str, Any] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        return {"name": self.name, "macs": 0, **self.facts}


def has_gradients(lead: Contender) -> bool:
    trial = lead.trial
    variables = any(weight.trainable for weight in lead.weights.described.values())
    variables |= any(one.kind == "float" for one in trial.inputs)
    return variables and (not trial.outputs or any(o.value.is_float for o in trial.outputs))


class Planner:
    def __init__(
        self, name: str, contenders: Sequence[Contender], modules: Sequence[Module], train: bool
    ) -> None:
        self._contenders, self._modules, self._train = contenders, modules, train
        self._lead = next((c for c in contenders if c.calls), contenders[0])
        trial = self._lead.trial
        self._inputs = {one.name: Tensor(one.shape, one.kind) for one in trial.inputs}
        self._batch = next((one.shape[0] for one in trial.inputs if one.batched), 1)
        self._params = sum(
            prod(w.shape) for w in self._lead.weights.described.values() if w.trainable
        )
        leaves = [module for module in modules if module.is_leaf]
        layers = [
            {
                "name": m.name,
                "op": m.kind,
                "output_shape": list(m.shape),
                "params": m.params,
                "macs": 0,
            }
            for m in leaves
        ]
        self.benchmark = Race(
            name,
            Graph(self._inputs, tuple(Node(m.path, Code(), (), Tensor(m.shape)) for m in leaves)),
            dtype=trial.dtype,  # type: ignore[arg-type]
            train=train,
            family=name,
            facts={
                "batch": self._batch,
                "params": self._params,
                "layers": layers,
                "training": trial.training,
            },
        )

    @property
    def record(self) -> Any:
        return encode_benchmark(self.benchmark)

    def rows(self, selection: Selection) -> list[PlannedRow]:
        phases = [phase for phase in selection.phases if self._train or not phase.has_gradients]
        names = [layer_names(m.path, number) for number, m in enumerate(self._modules, 1)]
        chosen = select(selection.layers, names, "layer") if selection.layers else range(len(names))
        rows = [
            row for index in sorted(chosen) for row in self._of_module(self._modules[index], phases)
        ]
        rows.sort(key=lambda row: row.scope != "layer")
        if not selection.layers:
            rows += [self._whole(phase) for phase in phases if phase.runs_forward]
        if not rows:
            raise InputError(
                f"no row has the phase {' or '.join(selection.phases)}: backward needs --layers, "
                "and a step needs gradients; choose another --phase"
            )
        return rows

    def _case(self, path: tuple[str, ...], phase: Phase, **facts: Any) -> CodeCase:
        nodes = tuple(node for node in self.benchmark.graph.nodes if node.path[: len(path)] == path)
        graph = Graph(self._inputs, nodes or (Node(("code",), Code(), (), Tensor(())),))
        trial = self._lead.trial
        return CodeCase(
            graph,
            phase,
            trial.dtype,
            name="/".join(path),
            samples=self._batch,
            training=trial.training,
            **facts,
        )

    def _whole(self, phase: Phase) -> PlannedRow:
        failures = {c.id: failure for c in self._contenders if (failure := c.failure(phase))}
        # Training needs no gradient of a model's input.
        trials = {
            c.id: c.trial.but(phase=phase, input_gradients=not self._params)
            for c in self._contenders
        }
        shapes = [output.value.shape for output in self._lead.trial.outputs]
        size = sum(map(prod, shapes)) + self._params + sum(t.size for t in self._inputs.values())
        case = self._case(
            (), phase, shape=next(iter(shapes), ()), size=size, trials=trials, failures=failures
        )
        return PlannedRow(self.benchmark, "network", None, None, self._params, case, failures)

    def _of_module(self, module: Module, phases: Sequence[Phase]) -> Iterator[PlannedRow]:
        scope: Scope = "layer" if module.is_leaf else "group"
        for phase in (phase for phase in phases if phase is not Phase.STEP):
            trials, failures = {}, {}
            for contender in self._contenders:
                use = module.uses.get(contender.id)
                if failure := contender.failure(phase):
                    failures[contender.id] = failure
                elif not use or not use.has(phase):
                    failures[contender.id] = Failure(
                        "unsupported", "none of its modules computes just this"
                    )
                elif use.call.obstacle:
                    message = f"it is given a {use.call.obstacle}, which a call may change"
                    failures[contender.id] = Failure("unsupported", message)
                else:
                    outputs = own_outputs(use.call.outputs)
                    trials[contender.id] = contender.trial.but(
                        phase=phase, call=use.index, varying=use.varying, outputs=outputs
                    )
            if any(use.has(phase) for use in module.uses.values()):
                case = self._case(
                    module.path,
                    phase,
                    shape=module.shape,
                    size=module.size,
                    trials=trials,
                    failures=failures,
                )
                yield PlannedRow(
                    self.benchmark,
                    scope,
                    module.name,
                    module.kind if module.is_leaf else None,
                    module.params,
                    case,
                    failures,
                )
