"""Wrap the user's call as the flat function that an adapter compiles and differentiates."""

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
OutputSpecs = list[tuple[str, tuple[int, ...], str]]


class UnexpectedOutputs(Exception):
    """Raised when a call's outputs do not fit the output gradients that were made for them, as
    happens when their sizes depend on the data."""

    def __init__(self, specs: OutputSpecs | None) -> None:
        """Keep the outputs' real names, shapes and dtypes, or None if their sizes are unknown."""
        self.specs = specs


def exhausted(output: Any) -> Any:
    """Run a generator to its end, since it works only on demand. Other outputs pass through."""
    return list(output) if isinstance(output, Iterator) else output


class FlatCall:
    """The user's call as a function of flat tuples of tensors. That function returns the outputs,
    and then a tuple of the new state and everything else that the check must read."""

    def __init__(
        self,
        call: Callable[..., Any],
        bound: Bound,
        operands: Operands,
        arrays: Arrays,
        trial: Trial,
    ) -> None:
        """Wrap `call`, which is `bound.call` or a compiled version of it."""
        self._call, self._bound, self._operands, self._arrays = call, bound, operands, arrays
        self._trial, self._has_gradients = trial, trial.phase.has_gradients
        self._listed = {output.name: output for output in trial.outputs}
        self.weights = dict(bound.weights) if trial.phase.has_weight_gradients else {}
        self._varying = [operands.varies(array) for array in operands.drawn.arrays]
        self._dtype_names: dict[Any, str] = {}
        # The stand-ins from a compiler's trace: the output, the named arguments, the input
        # tensors, and the tensors that the flat function returned.
        self._traced: tuple[Any, dict[str, Any], Sequence[Any], Sequence[Any]]
        self.output_gradient: Any = None
        # TensorFlow traces code whose sizes follow the data, and knows them only when it runs.
        self.has_open_sizes = False
        if self._has_gradients:
            specs = [
                (output.name, output.shape, dtype_in(trial, output.dtype, trial.own_dtype))
                for output in trial.outputs
            ]
            self.expect([spec for spec in specs if real_dtype(spec[2])])

    def expect(self, specs: OutputSpecs) -> None:
        """Make the output gradients for outputs of these names, shapes and dtypes."""
        self._specs = specs
        gradients = []
        for name, shape, dtype in specs:
            output = self._listed.get(name) or Output(
                name=name, label=output_label(name), shape=shape, dtype=dtype
            )
            array = self._gradient_values(output, shape, kind_of(dtype) == "complex")
            gradients.append(self._arrays.adapter.to_device(array, dtype))
        self.output_gradient = gradients[0] if len(gradients) == 1 else tuple(gradients)

    def measure(self, state: tuple[Any, ...]) -> None:
        """Run the function eagerly to learn its outputs' shapes, and make gradients to fit them."""
        program = self.program(state)
        self.has_open_sizes = True
        try:
            program.function(program.variables, program.fixed, state)
        except UnexpectedOutputs as found:
            self.expect(found.specs or [])

    def _gradient_values(self, output: Output, shape: tuple[int, ...], is_complex: bool) -> Array:
        """Draw an output gradient in the baseline's layout, and move it to the contender's axes."""
        axes = output.axes if len(output.axes) == len(shape) else tuple(range(len(shape)))
        sizes = tuple(shape[axis] for axis in axes)
        dtype = compute_dtype(self._trial.dtype)

        def drawn(name: str) -> Array:
            return representable(normal(name, sizes).reshape(-1), dtype).reshape(sizes)

        array = drawn(f"gradient of {output.label}") if shape else np.array(1.0)
        if is_complex:
            sign = -1 if self._arrays.conjugates_gradients else 1
            array = np.asarray(array + sign * 1j * drawn(f"gradient of {output.label} imag"))
        return np.array(array.transpose(np.argsort(axes).astype(int)), order="C")

    def program(self, state: tuple[Any, ...]) -> Program:
        """Return the flat function and its tensors, split by whether their gradients are wanted."""
        pairs = list(zip(self._operands.tensors, self._varying, strict=True))
        variables = [tensor for tensor, varies in pairs if varies] + list(self.weights.values())
        fixed = [tensor for tensor, varies in pairs if not varies]
        if self._bound.pure and not self.weights:
            fixed += self._bound.weights.values()
        function = self._by_reference if self._arrays.by_reference else self._by_value
        return Program(function, tuple(variables), tuple(fixed), state, self.output_gradient)

    def _invoke(self, filled: Any, variables: Any, fixed: Any, state: Any) -> tuple[Any, Any]:
        """Call the user's code, with weights and state if it is pure. Return output and new
        state."""
        if not self._bound.pure:
            return exhausted(self._call(*filled.args, **filled.kwargs)), ()
        count = sum(self._varying)
        weights = variables[count:] if self.weights else fixed[len(self._varying) - count :]
        output, state = self._call(weights, state, *filled.args, **filled.kwargs)
        return exhausted(output), state

    def _by_reference(self, variables: Any, fixed: Any, state: Any) -> Any:
        """Run the code on the real tensors, for a framework whose tensors record their history."""
        output, state = self._invoke(self._operands.filled, variables, fixed, state)
        return _lone_or_all(self._differentiable(output)), (*state, output)

    def _by_value(self, variables: Any, fixed: Any, state: Any) -> Any:
        """Run the code on the given stand-ins, for a framework that traces functions, as JAX
        does."""
        fixed_left, variables_left = iter(fixed), iter(variables)
        tensors = [next(variables_left if varies else fixed_left) for varies in self._varying]
        filled = self._operands.drawn.fill(tensors)
        output, state = self._invoke(filled, variables, fixed, state)
        first = (
            self._differentiable(output)
            if self._has_gradients
            else _without_numpy(arrays_in(output))
        )
        others: list[Any] = []
        if self._has_gradients:
            known = set(map(id, first))
            others = [
                array for array in _without_numpy(arrays_in(output)) if id(array) not in known
            ]
        if self._trial.effects.changes_arguments:
            known = set(map(id, tensors))
            others += [
                array for array in _without_numpy(arrays_in(filled.named)) if id(array) not in known
            ]
        self._traced = output, filled.named, tensors, [*first, *others]
        return _lone_or_all(first), (*state, *others)

    def _differentiable(self, output: Any) -> list[Any]:
        """Return the outputs that get a gradient. Raises UnexpectedOutputs if they are not as
        expected."""
        if not self._has_gradients:
            return []
        found, specs = [], []
        for name, array in named_arrays(output):
            if isinstance(array, np.ndarray) or (
                self._trial.only_listed and name not in self._listed
            ):
                continue
            if real_dtype(dtype := self._dtype_name(array)):
                found.append(array)
                specs.append((name, tuple(array.shape), dtype))
        if specs != self._specs:
            if all(size is not None for _, shape, _ in specs for size in shape):
                raise UnexpectedOutputs(specs)
            if not self.has_open_sizes:
                raise UnexpectedOutputs(None)
        return found

    def _dtype_name(self, array: Any) -> str:
        if array.dtype not in self._dtype_names:
            self._dtype_names[array.dtype] = self._arrays.adapter.dtype_of(array)
        return self._dtype_names[array.dtype]

    def unpack(self, first: Any, rest: Sequence[Any]) -> tuple[Any, Any, Callable[[Any], Any]]:
        """Split the flat function's results into the user's output, the named arguments, and a
        function that maps each of their leaves to the real array that it became."""
        others = rest[len(self._bound.state) :]
        if self._arrays.by_reference:
            return others[0], self._operands.filled.named, lambda leaf: leaf
        output, named, tensors, returned = self._traced
        real = [*self._operands.tensors, *as_tuple(first), *others]
        by_id = dict(zip(map(id, [*tensors, *returned]), real, strict=True))
        return output, named, lambda leaf: by_id.get(id(leaf), leaf)


def _without_numpy(arrays: Sequence[Any]) -> list[Any]:
    """Leave out NumPy arrays, which are constants to a compiler."""
    return [array for array in arrays if not isinstance(array, np.ndarray)]


def _lone_or_all(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
