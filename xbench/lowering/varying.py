"""Run a case with `vary`. One timed call runs all its input shapes, which share their weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from xbench.errors import Unsupported
from xbench.graph.values import Draw
from xbench.lowering.any_shape import common_code
from xbench.lowering.case import Case
from xbench.lowering.codegen import Kernels, Slot, generate
from xbench.lowering.runnable import Runnable
from xbench.lowering.work import BUILT_PER_SHAPE, Call, Work
from xbench.ops.base import Array, Shape
from xbench.plugin.adapter import Adapter, Function

# The tensors that all shapes use, by the name and the placement of their slot.
SharedTensors = dict[tuple[str, object], Any]


class _OneShape(Runnable):
    """Runs one input shape of a varying case, on weights that it shares with the other shapes."""

    def __init__(
        self,
        case: Case,
        adapter: Adapter,
        kernels: Sequence[Kernels],
        common: SharedTensors,
        own: set[str],
    ) -> None:
        """Share tensors through `common`, except the constants named in `own`, which differ from
        shape to shape."""
        self._common = common
        self._own = own
        self.compiled: Function | None = None
        super().__init__(case, adapter, *kernels)

    def _shared(self, slot: Slot, make: Callable[[Slot], Any]) -> Any:
        if slot.kind == "input":
            return make(slot)
        if slot.name in self._own:  # An inference engine must take this constant as an input.
            return self._tensor(slot)
        if (key := (slot.name, slot.placement)) not in self._common:
            self._common[key] = make(slot)
        return self._common[key]

    def _variable(self, slot: Slot) -> Any:
        return self._shared(slot, super()._variable)

    def _fixed_tensor(self, slot: Slot) -> Any:
        return self._shared(slot, super()._fixed_tensor)

    def _prepare_backward(self) -> None:
        """Do nothing until `start`: recording compiles, so the adapter must first see all
        shapes."""

    def start(self, function: Function | None) -> None:
        """Finish setting this shape up. A given `function` replaces the shape's own generated
        one."""
        if self.case.graph.nodes:
            function = function or self.code.function()
            # Each shape needs its own function object, by which an adapter keeps what it recorded.
            # The code object stays shared, as torch keeps what it compiled by that.
            own = FunctionType(function.__code__, function.__globals__)
            self._program = replace(self._program, function=own)
        super()._prepare_backward()

    def _compiled(self) -> Function:
        self.compiled = self.compiled or super()._compiled()
        return self.compiled

    def operands(self) -> Iterator[tuple[Any, Shape]]:
        """Yield each tensor of the call whose shape may vary, with that shape in the target's order
        of axes."""
        graph = self.case.graph
        program = self._program
        slots = (*self.code.variables, *self.code.fixed)
        tensors = (*program.variables, *program.fixed)
        for slot, tensor in zip(slots, tensors, strict=True):
            if slot.kind == "input":
                yield tensor, slot.placement.shape(graph.inputs[slot.name].shape)
            elif slot.constant is not None:
                yield tensor, slot.constant.shape
        if self.case.phase.has_gradients:
            yield program.output_gradient, self._output_placement.shape(graph.output.shape)

    def take_weights(self, weights: tuple[Any, ...]) -> None:
        self._arguments[0] = weights


def _changing_constants(cases: Sequence[Case], slots: Callable[[Case], list[Slot]]) -> set[str]:
    """Return the names of the constants whose values differ between the cases."""
    first, *others = ({slot.name: slot.constant for slot in slots(case)} for case in cases)
    return {
        name
        for name, array in first.items()
        for other in others
        if array is not None and not np.array_equal(array, other.get(name))  # type: ignore[arg-type]
    }


class Varying(Work):
    """Runs a case at each of its input shapes, one after another, as a single timed call."""

    def __init__(self, case: Case, adapter: Adapter, kernels: Kernels, variants: Kernels) -> None:
        super().__init__(adapter)
        self._case = case
        # The one function that serves all shapes, if there is one.
        self._function: Function | None = None
        own: set[str] = set()
        adapter.begin(case.dtype)
        if case.graph.nodes:
            code = common_code(
                case.apart, lambda one, sizes: generate(one, adapter, kernels, variants, sizes)
            )
            self._function = code.function() if code else None
            own = _changing_constants(
                case.apart, lambda one: generate(one, adapter, kernels, variants).fixed
            )
        common: SharedTensors = {}
        self.parts = [
            _OneShape(one, adapter, (kernels, variants), common, own) for one in case.apart
        ]
        # This is the shape that was called last.
        self._latest = self.parts[-1]
        self._calls: list[Call | None] = []
        self._weights: tuple[Any, ...] | None = None
        self._collect_read_only()

    def _collect_read_only(self) -> None:
        self.read_only = {
            f"{name} of shape {number}" if name in part.case.graph.inputs else name: tensor
            for number, part in enumerate(self.parts, 1)
            for name, tensor in part.read_only.items()
        }

    def _dynamic_shapes(self) -> list[tuple[Any, tuple[int | None, ...]]]:
        """Return each tensor whose shape varies, and its shape with None for the varying axes."""
        found = []
        for alike in zip(*(part.operands() for part in self.parts), strict=True):
            sizes = zip(*(shape for _, shape in alike), strict=True)
            shape = tuple(axis[0] if len(set(axis)) == 1 else None for axis in sizes)
            if None in shape:
                found.append((alike[0][0], shape))
        return found

    def build(self) -> Call:
        first, *others = self.parts
        self._calls = [None] * len(self.parts)
        one_function = bool(self._function) and self.adapter.vary(self._dynamic_shapes())
        try:
            first.start(self._function if one_function else None)
            self._calls[0] = first.build()
        except Unsupported:
            if not one_function:
                raise
            self.adapter.begin(self._case.dtype)
            self._function = None
            return self.build()
        if self._case.optimizer != "none" and not one_function:
            raise Unsupported("it needs a function for each shape, which could share no optimizer")
        for part in others:
            part.start(self._function if one_function else None)
            part.compiled = first.compiled if one_function else None
        if first.prelude:
            self.prelude = self._record_each
        return self._call_all_shapes

    def _record_each(self) -> None:
        for part in self.parts:
            part.before_call()

    def _call(self, index: int) -> Any:
        """Run the shape at `index`. A shape is built at its first call, as it would be in real
        use."""
        part = self._latest = self.parts[index]
        call = self._calls[index] = self._calls[index] or part.build()
        if self._case.optimizer == "none":
            return call()
        if self._weights:
            part.take_weights(self._weights)
        results = call()
        self._weights = results[1]
        return results

    def _call_all_shapes(self) -> Any:
        call, sync, last = self._call, self.adapter.sync, len(self.parts) - 1
        for index in range(last):
            sync(call(index))
        return call(last)

    def calls_per_sync(self) -> int:
        return 1

    def single_calls(self) -> list[Call]:
        return [partial(self._call, index) for index in range(len(self.parts))]

    def refill(self, draw: Draw) -> Call:
        self._calls = [part.refill(draw) for part in self.parts]
        self._collect_read_only()
        return self._call_all_shapes

    def read(self, results: Any) -> dict[str, Array]:
        return self._latest.read(results)

    @property
    def statistics(self) -> set[str]:
        return self._latest.statistics

    def flags(self) -> set[str]:
        per_shape = self._case.graph.nodes and not self._function
        return self._latest.flags() | ({BUILT_PER_SHAPE} if per_shape else set())

    def gives_view(self, results: Any) -> bool:
        return self._latest.gives_view(results)
