"""A case with `vary`. Its call is one pass over the shapes, which share their weights."""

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
Common = dict[tuple[str, object], Any]


class _OneShape(Runnable):
    def __init__(
        self,
        case: Case,
        adapter: Adapter,
        kernels: Sequence[Kernels],
        common: Common,
        own: set[str],
    ) -> None:
        """`own` names the constants that differ from shape to shape."""
        self._common, self._own = common, own
        self.compiled: Function | None = None
        super().__init__(case, adapter, *kernels)

    def _shared(self, slot: Slot, make: Callable[[Slot], Any]) -> Any:
        if slot.kind == "input":
            return make(slot)
        if slot.name in self._own:  # an inference engine must take it as an input
            return self._tensor(slot)
        if (key := (slot.name, slot.placement)) not in self._common:
            self._common[key] = make(slot)
        return self._common[key]

    def _variable(self, slot: Slot) -> Any:
        return self._shared(slot, super()._variable)

    def _fixed_tensor(self, slot: Slot) -> Any:
        return self._shared(slot, super()._fixed_tensor)

    def _prepare_backward(self) -> None:
        """Not yet: it compiles, and the adapter must first learn of the other shapes."""

    def start(self, function: Function | None) -> None:
        """`function` replaces its own."""
        if self.case.graph.nodes:
            function = function or self.code.function()
            # An adapter keeps what it recorded by function, and torch what it compiled by code.
            own = FunctionType(function.__code__, function.__globals__)
            self._program = replace(self._program, function=own)
        super()._prepare_backward()

    def _compiled(self) -> Function:
        self.compiled = self.compiled or super()._compiled()
        return self.compiled

    def operands(self) -> Iterator[tuple[Any, Shape]]:
        """Each tensor of the call that may change its shape, with that shape as it lies."""
        graph, code, program = self.case.graph, self.code, self._program
        slots, tensors = (*code.variables, *code.fixed), (*program.variables, *program.fixed)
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
    first, *others = ({slot.name: slot.constant for slot in slots(case)} for case in cases)
    return {
        name
        for name, array in first.items()
        for other in others
        if array is not None and not np.array_equal(array, other.get(name))  # type: ignore[arg-type]
    }


class Varying(Work):
    def __init__(self, case: Case, adapter: Adapter, kernels: Kernels, variants: Kernels) -> None:
        super().__init__(adapter)
        self._case, self._function, own = case, None, set[str]()
        adapter.begin(case.dtype)
        if case.graph.nodes:
            code = common_code(
                case.apart, lambda one, sizes: generate(one, adapter, kernels, variants, sizes)
            )
            self._function = code.function() if code else None
            own = _changing_constants(
                case.apart, lambda one: generate(one, adapter, kernels, variants).fixed
            )
        common: Common = {}
        self.parts = [
            _OneShape(one, adapter, (kernels, variants), common, own) for one in case.apart
        ]
        # The shape of the latest call.
        self._latest = self.parts[-1]
        self._calls: list[Call | None] = []
        self._weights: tuple[Any, ...] | None = None
        self._note_read_only()

    def _note_read_only(self) -> None:
        self.read_only = {
            f"{name} of shape {number}" if name in part.case.graph.inputs else name: tensor
            for number, part in enumerate(self.parts, 1)
            for name, tensor in part.read_only.items()
        }

    def _open_shapes(self) -> list[tuple[Any, tuple[int | None, ...]]]:
        found = []
        for alike in zip(*(part.operands() for part in self.parts), strict=True):
            sizes = zip(*(shape for _, shape in alike), strict=True)
            shape = tuple(axis[0] if len(set(axis)) == 1 else None for axis in sizes)
            found += [(alike[0][0], shape)] if None in shape else []
        return found

    def build(self) -> Call:
        (first, *others), self._calls = self.parts, [None] * len(self.parts)
        as_one = bool(self._function) and self.adapter.vary(self._open_shapes())
        try:
            first.start(self._function if as_one else None)
            self._calls[0] = first.build()
        except Unsupported:
            if not as_one:
                raise
            self.adapter.begin(self._case.dtype)
            self._function = None
            return self.build()
        if self._case.optimizer != "none" and not as_one:
            raise Unsupported("it needs a function for each shape, which could share no optimizer")
        for part in others:
            part.start(self._function if as_one else None)
            part.compiled = first.compiled if as_one else None
        if first.prelude:
            self.prelude = self._record_each
        return self._pass

    def _record_each(self) -> None:
        for part in self.parts:
            part.before_call()

    def _call(self, index: int) -> Any:
        """A shape is built at its first call, as it would be in use."""
        part = self._latest = self.parts[index]
        call = self._calls[index] = self._calls[index] or part.build()
        if self._case.optimizer == "none":
            return call()
        if self._weights:
            part.take_weights(self._weights)
        results = call()
        self._weights = results[1]
        return results

    def _pass(self) -> Any:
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
        self._note_read_only()
        return self._pass

    def read(self, results: Any) -> dict[str, Array]:
        return self._latest.read(results)

    @property
    def statistics(self) -> set[str]:
        return self._latest.statistics

    def flags(self) -> set[str]:
        apart = self._case.graph.nodes and not self._function
        return self._latest.flags() | ({BUILT_PER_SHAPE} if apart else set())

    def gives_view(self, results: Any) -> bool:
        return self._latest.gives_view(results)
