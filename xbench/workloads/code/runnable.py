"""Put a trial's tensors on the device, and make its call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xbench.graph.dtypes import compute_dtype
from xbench.graph.phase import Phase
from xbench.graph.values import Draw
from xbench.lowering.placement import Placement, channels_last_axes
from xbench.lowering.work import Call, Work, WrongTensor, gradient_label
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter, Program
from xbench.plugin.model import Model, Use, Watcher
from xbench.workloads.code.loading import seed_all
from xbench.workloads.code.nesting import Arguments, flat_function
from xbench.workloads.code.tracing import Captured
from xbench.workloads.code.trial import Input, Trial
from xbench.workloads.code.values import TrialValues


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: str
    placement: Placement
    varies: bool


def operand_of(one: Input, trial: Trial, adapter: Adapter, model: Model) -> Operand:
    placement, is_float = Placement(tuple(range(len(one.shape)))), one.kind == "float"
    if adapter.settings.layout == "channels_last" and is_float and one.batched and one.shape[2:]:
        strided = Placement(placement.axes, channels_last_strides=True)
        placement = strided if model.strided else Placement(channels_last_axes(len(one.shape)))
    dtype = compute_dtype(trial.precision) if is_float else one.dtype
    return Operand(one.name, dtype, placement, is_float and trial.input_gradients)


class CodeRunnable(Work):
    """The whole of a contender, or with `captured`, one call of one of its modules."""

    def __init__(
        self,
        adapter: Adapter,
        model: Model,
        trial: Trial,
        arguments: Arguments,
        captured: Captured | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        super().__init__(adapter)
        self._trial, self._model, self._captured = trial, model, captured
        self._values, phase = TrialValues(trial), trial.phase
        adapter.begin(trial.precision)
        seed_all(adapter.function_model, trial.seed)
        use = Use(
            dtype=trial.precision,
            training=trial.training,
            gradients=phase.has_gradients,
            dropout=trial.dropout,
            seed=trial.seed,
            module=captured.path if captured else (),
            watcher=watcher,
        )
        self._bound = model.bind(adapter, self._values.weight, use)
        self._operands = self._operands_of(captured)
        self._carried: list[Any] = []
        self._outputs = [o for o in trial.outputs if o.value.is_float or not phase.has_gradients]
        self._weights = dict(self._bound.weights) if phase.has_weight_gradients else {}
        self._varying = [o.varies and phase.has_input_gradients for o in self._operands]
        self.tensors = list(map(self._moved, self._arrays(self._values), self._operands))
        self.tensors = [
            adapter.variable(tensor) if varies else tensor
            for tensor, varies in zip(self.tensors, self._varying, strict=True)
        ]
        self._function = self._flat(captured.arguments if captured else arguments)
        self._gradient = self._output_gradient() if phase.has_gradients else None
        self._guard()
        adapter.sync((self._program.variables, self._program.fixed, self._program.state))

    def _operands_of(self, captured: Captured | None) -> list[Operand]:
        trial = self._trial
        if not captured:
            return [operand_of(one, trial, self.adapter, self._model) for one in trial.inputs]
        return [
            Operand(f"input {n + 1}", self._dtype(dtype), Placement(()), n in trial.varying)
            for n, dtype in enumerate(captured.dtypes)
        ]

    def _dtype(self, own: str) -> str:
        """What becomes of a tensor that has that dtype when the contender runs as it is."""
        trial = self._trial
        if "float" not in own or trial.precision == trial.own_dtype:
            return own
        follows = own == compute_dtype(trial.own_dtype) or trial.precision == "float64"
        return compute_dtype(trial.precision) if follows else own

    def _arrays(self, values: TrialValues) -> list[Array]:
        if self._captured:
            pairs = zip(self._operands, self._captured.arrays, strict=True)
            return [values.captured(operand.name, array) for operand, array in pairs]
        pairs = zip(self._operands, map(values.input, self._trial.inputs), strict=True)
        return [operand.placement.to_target(array) for operand, array in pairs]

    def _moved(self, array: Array, operand: Operand) -> Any:
        return self.adapter.to_device(array, operand.dtype)

    def _flat(self, arguments: Arguments) -> Any:
        counts, places = {"variables": 0, "fixed": 0}, []
        for varies in self._varying:
            group = "variables" if varies else "fixed"
            places.append(f"{group}[{counts[group]}]")
            counts[group] += 1
        group = "variables" if self._weights else "fixed"
        weights = f"{group}[{counts[group]}:]" if self._bound.pure else None
        routes = [output.value.route for output in self._outputs]
        return flat_function(self._bound.call, arguments, places, weights, routes)

    def _output_gradient(self) -> Any:
        gradients = []
        for output in self._outputs:
            placement = Placement(tuple(map(int, np.argsort(output.axes))))
            shape = tuple(output.value.shape[axis] for axis in output.axes)
            array = placement.to_target(self._values.output_gradient(output.label, shape))
            gradients.append(self.adapter.to_device(array, self._dtype(output.value.dtype)))
        return gradients[0] if len(gradients) == 1 else tuple(gradients)

    def _guard(self) -> None:
        writes = self._captured and self._captured.writes
        names = (operand.name for operand in self._operands)
        self.read_only = {} if writes else dict(zip(names, self.tensors, strict=True))

    @property
    def _program(self) -> Program:
        pairs = list(zip(self.tensors, self._varying, strict=True))
        variables = [tensor for tensor, varies in pairs if varies] + list(self._weights.values())
        fixed = [tensor for tensor, varies in pairs if not varies]
        if self._bound.pure and not self._weights:
            fixed += self._bound.weights.values()
        state = self._bound.state
        return Program(self._function, tuple(variables), tuple(fixed), state, self._gradient)

    def build(self) -> Call:
        adapter, program, phase = self.adapter, self._program, self._trial.phase
        if not phase.runs_forward:
            self._record()
            self.prelude = self._record if adapter.single_use_record else None
            if self.prelude:
                return lambda: adapter.backward(program, self._saved)()
            self._call = adapter.backward(program, self._saved)
            return self._call
        if phase is Phase.STEP:
            self._compiled = adapter.step(program)
        elif self._model.compiled:
            self._compiled = program.function
        else:
            self._compiled = adapter.compile(program.function, *self._arguments())
        if self._captured and self._captured.writes:
            self.prelude = partial(self._overwrite, self._arrays(self._values))
        return self._with_arguments()

    def _record(self) -> None:
        self._recorded, self._saved = self.adapter.record(self._program)
        self.adapter.sync((self._recorded,))

    def _arguments(self) -> list[Any]:
        program = self._program
        gradient = [program.output_gradient] if self._trial.phase.has_gradients else []
        return [program.variables, program.fixed, program.state, *gradient]

    def _with_arguments(self) -> Call:
        function, arguments = self._compiled, self._arguments()
        if not self._bound.state:
            return partial(function, *arguments)
        # Random keys and counters go on from where they are.
        pairs = zip(self._bound.state, self._carried[2], strict=True) if self._carried else ()
        kept = [first if "float" in self.adapter.dtype_of(first) else last for first, last in pairs]
        arguments[2], self._carried = tuple(kept) or self._bound.state, arguments

        def carrying() -> Any:
            results = function(*arguments)
            arguments[2] = results[-1]
            return results

        return carrying

    def _overwrite(self, arrays: Sequence[Array]) -> None:
        for index, (operand, array) in enumerate(zip(self._operands, arrays, strict=True)):
            old = self.tensors[index]
            new = self.adapter.overwrite(old, array, operand.dtype)
            marks = self._varying[index] and new is not old
            self.tensors[index] = self.adapter.variable(new) if marks else new

    def refill(self, draw: Draw) -> Call:
        """It also sets running statistics back. Backward stays as it is."""
        if not self._trial.phase.runs_forward:
            return self._call if not self.prelude else self.build()
        self._values = TrialValues(self._trial.but(draw=draw))
        self._overwrite(arrays := self._arrays(self._values))
        self.prelude = self.prelude and partial(self._overwrite, arrays)
        self._bound.restore()
        self._guard()
        return self._with_arguments()

    def gives_view(self, results: Any) -> bool:
        """In a whole contender, a view is an honest saving."""
        if not self._captured or self._captured.writes:
            return False
        forward = self._trial.phase.runs_forward
        made = _as_tuple(results[0]) if forward else results[: sum(self._varying)]
        given = self.tensors if forward else _as_tuple(self._gradient)
        return any(a is not None and self.adapter.shares_memory(a, b) for a in made for b in given)

    def read(self, results: Any) -> dict[str, Array]:
        phase, to_host, arrays = self._trial.phase, self.adapter.to_host, {}
        outputs = _as_tuple(results[0] if phase.runs_forward else self._recorded)
        for output, tensor in zip(self._outputs, outputs, strict=True):
            array, wanted = to_host(tensor), self._dtype(output.value.dtype)
            if array.shape != output.value.shape:
                shapes = f"{list(array.shape)}, and had {list(output.value.shape)} at first"
                raise WrongTensor(f"{output.label} has shape {shapes}")
            if self._trial.tentative and self.adapter.dtype_of(tensor) != wanted:
                raise WrongTensor(f"{output.label} is not {wanted}")
            if array.ndim and "float" in wanted:  # a framework may keep others on the host
                self._require_on_device(output.label, tensor)
            arrays[output.label] = array.transpose(output.axes)
        if not phase.has_gradients:
            return arrays
        gradients = iter(results[1] if phase.runs_forward else results)
        for operand, varies in zip(self._operands, self._varying, strict=True):
            if varies and (gradient := next(gradients)) is not None:
                array = to_host(gradient)
                placed = array if self._captured else operand.placement.from_target(array)
                arrays[gradient_label(operand.name)] = placed
        own = {
            n: to_host(g) for n, g in zip(self._weights, gradients, strict=True) if g is not None
        }
        found = own if self._captured else self._values.baseline_gradients(own)
        return arrays | {gradient_label(name): array for name, array in found.items()}


def _as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
