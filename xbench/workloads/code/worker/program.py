"""The user's call as a Program: the flat function that an adapter compiles and differentiates."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from xbench.graph.dtypes import compute_dtype, representable
from xbench.graph.values import normal
from xbench.ops.base import Array
from xbench.plugin.adapter import Program
from xbench.plugin.arrays import Arrays
from xbench.plugin.model import Bound
from xbench.workloads.code.dtypes import kind_of, real_dtype
from xbench.workloads.code.nesting import arrays_in, named_arrays
from xbench.workloads.code.results import output_label
from xbench.workloads.code.trial import Output, Trial
from xbench.workloads.code.worker.drawing import dtype_in
from xbench.workloads.code.worker.operands import Operands

# The name, shape and dtype of each output that has a gradient.
Forms = list[tuple[str, tuple[int, ...], str]]


class OtherOutputs(Exception):
    """The outputs do not fit the gradients made for them, as their sizes follow the data."""

    def __init__(self, forms: Forms | None) -> None:
        """`forms` is None if a compiler has left the sizes open."""
        self.forms = forms


def exhausted(output: Any) -> Any:
    """A function that yields does its work only when its items are asked for."""
    return list(output) if isinstance(output, Iterator) else output


class FlatCall:
    """Its function returns the outputs, and then the new state followed by all else to be read."""

    def __init__(
        self,
        call: Callable[..., Any],
        bound: Bound,
        operands: Operands,
        arrays: Arrays,
        trial: Trial,
    ) -> None:
        """`call` is `bound.call`, perhaps compiled."""
        self._call, self._bound, self._operands, self._arrays = call, bound, operands, arrays
        self._trial, self._has_gradients = trial, trial.phase.has_gradients
        self._listed = {output.name: output for output in trial.outputs}
        self.weights = dict(bound.weights) if trial.phase.has_weight_gradients else {}
        self._varying = [operands.varies(array) for array in operands.drawn.arrays]
        self._dtype_names: dict[Any, str] = {}
        # While a compiler traced: the output, the arguments, their tensors, and those returned.
        self._traced: tuple[Any, dict[str, Any], Sequence[Any], Sequence[Any]]
        self.output_gradient: Any = None
        # TensorFlow traces code whose sizes follow the data, and knows them only when it runs.
        self.has_open_sizes = False
        if self._has_gradients:
            forms = [
                (output.name, output.shape, dtype_in(trial, output.dtype, trial.own_dtype))
                for output in trial.outputs
            ]
            self.expect([form for form in forms if real_dtype(form[2])])

    def expect(self, forms: Forms) -> None:
        """Make the gradients of such outputs."""
        self._forms, gradients = forms, []
        for name, shape, dtype in forms:
            output = self._listed.get(name) or Output(
                name=name, label=output_label(name), shape=shape, dtype=dtype
            )
            array = self._gradient_values(output, shape, kind_of(dtype) == "complex")
            gradients.append(self._arrays.adapter.to_device(array, dtype))
        self.output_gradient = gradients[0] if len(gradients) == 1 else tuple(gradients)

    def measure(self, state: tuple[Any, ...]) -> None:
        """Call it eagerly, and make the gradients for the outputs that it then has."""
        program, self.has_open_sizes = self.program(state), True
        try:
            program.function(program.variables, program.fixed, state)
        except OtherOutputs as found:
            self.expect(found.forms or [])

    def _gradient_values(self, output: Output, shape: tuple[int, ...], is_complex: bool) -> Array:
        """They are drawn for the baseline's output, and moved to the contender's axes."""
        axes = output.axes if len(output.axes) == len(shape) else tuple(range(len(shape)))
        sizes, dtype = tuple(shape[axis] for axis in axes), compute_dtype(self._trial.dtype)

        def drawn(name: str) -> Array:
            return representable(normal(name, sizes).reshape(-1), dtype).reshape(sizes)

        array = drawn(f"gradient of {output.label}") if shape else np.array(1.0)
        if is_complex:
            sign = -1 if self._arrays.conjugates_gradients else 1
            array = np.asarray(array + sign * 1j * drawn(f"gradient of {output.label} imag"))
        return np.array(array.transpose(np.argsort(axes).astype(int)), order="C")

    def program(self, state: tuple[Any, ...]) -> Program:
        pairs = list(zip(self._operands.tensors, self._varying, strict=True))
        variables = [tensor for tensor, varies in pairs if varies] + list(self.weights.values())
        fixed = [tensor for tensor, varies in pairs if not varies]
        if self._bound.pure and not self.weights:
            fixed += self._bound.weights.values()
        function = self._by_reference if self._arrays.by_reference else self._by_value
        return Program(function, tuple(variables), tuple(fixed), state, self.output_gradient)

    def _invoke(self, filled: Any, variables: Any, fixed: Any, state: Any) -> tuple[Any, Any]:
        if not self._bound.pure:
            return exhausted(self._call(*filled.args, **filled.kwargs)), ()
        count = sum(self._varying)
        weights = variables[count:] if self.weights else fixed[len(self._varying) - count :]
        output, state = self._call(weights, state, *filled.args, **filled.kwargs)
        return exhausted(output), state

    def _by_reference(self, variables: Any, fixed: Any, state: Any) -> Any:
        output, state = self._invoke(self._operands.filled, variables, fixed, state)
        return _lone_or_all(self._differentiable(output)), (*state, output)

    def _by_value(self, variables: Any, fixed: Any, state: Any) -> Any:
        groups = iter(fixed), iter(variables)
        tensors = [next(groups[varies]) for varies in self._varying]
        filled = self._operands.drawn.fill(tensors)
        output, state = self._invoke(filled, variables, fixed, state)
        first = self._differentiable(output) if self._has_gradients else _own(arrays_in(output))
        others: list[Any] = []
        if self._has_gradients:
            known = set(map(id, first))
            others = [array for array in _own(arrays_in(output)) if id(array) not in known]
        if self._trial.effects.changes_arguments:
            known = set(map(id, tensors))
            others += [array for array in _own(arrays_in(filled.named)) if id(array) not in known]
        self._traced = output, filled.named, tensors, [*first, *others]
        return _lone_or_all(first), (*state, *others)

    def _differentiable(self, output: Any) -> list[Any]:
        if not self._has_gradients:
            return []
        found, forms = [], []
        for name, array in named_arrays(output):
            if isinstance(array, np.ndarray) or (
                self._trial.only_listed and name not in self._listed
            ):
                continue
            if real_dtype(dtype := self._dtype_name(array)):
                found.append(array)
                forms.append((name, tuple(array.shape), dtype))
        if forms != self._forms:
            if all(size is not None for _, shape, _ in forms for size in shape):
                raise OtherOutputs(forms)
            if not self.has_open_sizes:
                raise OtherOutputs(None)
        return found

    def _dtype_name(self, array: Any) -> str:
        if array.dtype not in self._dtype_names:
            self._dtype_names[array.dtype] = self._arrays.adapter.dtype_of(array)
        return self._dtype_names[array.dtype]

    def unpack(self, first: Any, rest: Sequence[Any]) -> tuple[Any, Any, Callable[[Any], Any]]:
        """From what the function returned: the output, the arguments, and a function that gives
        the array which each of their leaves became."""
        others = rest[len(self._bound.state) :]
        if self._arrays.by_reference:
            return others[0], self._operands.filled.named, lambda leaf: leaf
        output, named, tensors, returned = self._traced
        real = [*self._operands.tensors, *as_tuple(first), *others]
        by_id = dict(zip(map(id, [*tensors, *returned]), real, strict=True))
        return output, named, lambda leaf: by_id.get(id(leaf), leaf)


def _own(arrays: Sequence[Any]) -> list[Any]:
    """NumPy's arrays are constants to a compiler."""
    return [array for array in arrays if not isinstance(array, np.ndarray)]


def _lone_or_all(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
