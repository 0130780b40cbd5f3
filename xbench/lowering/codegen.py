"""Write a graph as a straight-line Python function that calls an adapter's kernels.

Such a function costs what hand-written code costs, every tracing compiler can follow it, and it
can be printed. It holds no code from the user: its names are numbered, and its values are literals.
This is the only walk over a graph that targets use.
"""

import inspect
import linecache
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from xbench.errors import Unsupported
from xbench.graph.dtypes import compute_dtype, within_range
from xbench.graph.layout import operand_order
from xbench.graph.model import Node, Order, Tensor
from xbench.lowering.case import Case
from xbench.lowering.kernel_features import require_features
from xbench.lowering.placement import (
    Placement,
    channels_last_axes,
    inverse,
    place_tensor,
    place_weight,
)
from xbench.ops.base import Array, Kind, Op, Shape, kind_of
from xbench.ops.shared import aligned_shapes
from xbench.ops.structure import Contiguous, Reshape, Transpose
from xbench.plugin.adapter import Adapter, Function

Kernels = Mapping[str, Function]
EMPTY: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class Slot:
    """Describes one tensor that a generated function takes, such as an input or a weight."""

    symbol: str
    kind: Literal["input", "weight", "constant", "key", "packed"]
    name: str
    dtype: str
    placement: Placement
    constant: Array | None = None
    # For a packed slot, this is the layer whose weights it holds.
    node: Node | None = None


@dataclass(frozen=True)
class CallSite:
    """Describes one call of a kernel in the source of a generated function."""

    # The shapes of the tensors in scope, by symbol. The kernel's operands come first.
    shapes: dict[str, Shape]
    # The plain values that the kernel gets, by keyword.
    literals: dict[str, Any]


# Expressions to write in place of literals, by the index of a call site and a keyword.
Sizes = Mapping[tuple[int, str], str]


@dataclass(frozen=True)
class Code:
    """Holds the source of a generated `network(variables, fixed, state)`, and its arguments' slots.

    Gradients are wanted for `variables`, each call returns new `state`, and the rest is `fixed`.
    """

    source: str
    # The functions that the source calls, by the names that it uses.
    kernels: dict[str, Function]
    variables: list[Slot]
    fixed: list[Slot]
    state: list[Slot]
    sites: list[CallSite]

    def function(self) -> Function:
        """Compile the source, and return the Python function that it defines."""
        filename = f"<xbench program {hash(self.source):x}>"
        # Tracing compilers look up the source lines of what they trace.
        linecache.cache[filename] = (0, None, self.source.splitlines(keepends=True), filename)
        namespace: dict[str, Any] = {"__name__": __name__, **self.kernels}
        exec(compile(self.source, filename, "exec"), namespace)
        function: Function = namespace["network"]
        return function


def kind_dtype(case: Case, kind: Kind, adapter: Adapter) -> str:
    return {"float": compute_dtype(case.dtype), "int": adapter.index_dtype, "bool": "bool"}[kind]


def input_dtype(case: Case, name: str, adapter: Adapter) -> str:
    return kind_dtype(case, case.graph.inputs[name].kind, adapter)


def generate(
    case: Case,
    adapter: Adapter,
    kernels: Kernels,
    variants: Kernels = EMPTY,
    sizes: Sizes | None = None,
) -> Code:
    """Write the function that runs the case's graph. `kernels` are keyed by op, and `variants` by
    layer name."""
    return _FunctionWriter(case, adapter, kernels, variants, sizes or {}).write()


def _as_tuple(symbols: list[str]) -> str:
    return f"({', '.join(symbols)}{',' if len(symbols) == 1 else ''})"


class _FunctionWriter:
    """Walks a graph once, and writes the Python statements that call each layer's kernel."""

    def __init__(
        self, case: Case, adapter: Adapter, kernels: Kernels, variants: Kernels, sizes: Sizes
    ) -> None:
        self._case = case
        self._graph = case.graph
        self._adapter = adapter
        self._kernels = kernels
        self._variants = variants
        self._sizes = sizes
        self._sites: list[CallSite] = []
        self._input_shapes: dict[str, Shape] = {}
        self._mixed_precision = compute_dtype(case.dtype) != case.dtype
        self._values = case.values
        self._used_functions: dict[str, Function] = {}
        self._slots: dict[str, Slot] = {}
        self._state: list[Slot] = []
        self._symbols: dict[str, str] = {}

    def write(self) -> Code:
        graph = self._graph
        for name, tensor in graph.inputs.items():
            dtype = input_dtype(self._case, name, self._adapter)
            slot = self._slot("input", name, dtype, place_tensor(tensor, self._adapter))
            self._symbols[name] = slot.symbol
            self._input_shapes[slot.symbol] = slot.placement.shape(tensor.shape)
        readers_left = Counter(name for node in graph.nodes for name in node.inputs)
        strided_output, strided_gradients = self._may_give_views()
        body = [
            [f"{self._symbols[name]} = {self._contiguous(self._symbols[name], tensor)}"]
            for name, tensor in graph.inputs.items()
            if strided_gradients and name in self._case.variables
        ]
        body += [self._statement(node, readers_left) for node in graph.nodes]
        output = self._symbols[graph.nodes[-1].name]
        if strided_output and self._case.phase.runs_forward and graph.output.shape:
            output = self._contiguous(output, graph.output)

        variables = [self._slots[name] for name in self._case.variables]
        taken = {slot.symbol for slot in (*variables, *self._state)}
        fixed = [slot for slot in self._slots.values() if slot.symbol not in taken]
        groups = {"variables": variables, "fixed": fixed, "state": self._state}
        symbols = {group: _as_tuple([s.symbol for s in slots]) for group, slots in groups.items()}
        lines = [f"{symbols[group]} = {group}" for group, slots in groups.items() if slots]
        lines += [line for statement in body for line in statement]
        lines.append(f"return {output}, {symbols['state']}")
        source = "def network(variables, fixed, state):\n" + "".join(f"    {x}\n" for x in lines)
        used = (
            {**self._used_functions, "size_of": self._adapter.size_of}
            if self._sizes
            else self._used_functions
        )
        return Code(source, used, variables, fixed, self._state, self._sites)

    def _may_give_views(self) -> tuple[bool, bool]:
        """Return whether the output, and whether the inputs' gradients, may be strided views.

        The next layer's row takes contiguous tensors, so this row must then pay for the copy, as it
        does in a framework without strides.
        """
        if not (self._adapter.strided and {"reshape", "transpose"} <= self._kernels.keys()):
            return False, False
        graph = self._graph
        leaves_layout = self._strided_channels_last and any(
            graph.tensors[name].order == "image"
            for node in graph.nodes
            if node.op.may_be_free and node.output.order == "plain"
            for name in node.inputs
        )
        return (
            leaves_layout or any(node.op.traits.strided_output for node in graph.nodes),
            leaves_layout or any(node.op.traits.strided_gradients for node in graph.nodes),
        )

    def _contiguous(self, expression: str, tensor: Tensor) -> str:
        """Return an expression that makes the tensor contiguous, by flattening and reshaping it.

        Flattening copies a tensor only if it is strided, and does the same to its gradient.
        """
        rank = len(tensor.shape)
        last = place_tensor(tensor, self._adapter).channels_last_strides
        axes = channels_last_axes(rank) if last else tuple(range(rank))
        expression = self._transposed(expression, tensor.shape, axes)
        held = Placement(axes).shape(tensor.shape)
        flat = (prod(held),)
        steps: list[tuple[Op, Shape, Shape]] = [(Reshape(shape=(1,)), held, flat)]
        if Contiguous.name in self._kernels:  # Evenly spaced values flatten without a copy.
            steps.append((Contiguous(), flat, flat))
        steps.append((Reshape(shape=held[1:] or (1,)), flat, held))
        for op, old, new in steps:
            expression = self._call(op, [expression], [old], [old], new, {})
        return self._transposed(expression, held, inverse(axes))

    def _slot(
        self, kind: Any, name: str, dtype: str, placement: Placement, constant: Array | None = None
    ) -> Slot:
        if name not in self._slots:
            symbol = f"{kind}{len(self._slots)}"
            self._slots[name] = Slot(symbol, kind, name, dtype, placement, constant)
        return self._slots[name]

    def _constant(self, name: str, array: Array) -> Slot:
        kind = kind_of(array)
        dtype = kind_dtype(self._case, kind, self._adapter)
        array = within_range(array, dtype) if kind == "float" else array
        return self._slot("constant", name, dtype, Placement(tuple(range(array.ndim))), array)

    def _statement(self, node: Node, readers_left: Counter[str]) -> list[str]:
        """Return the lines of source that run one layer, and count its inputs as read."""
        graph = self._graph
        operands = [graph.tensors[name] for name in node.inputs]
        order = operand_order(node, operands)
        arguments = [self._in_order(name, order) for name in node.inputs]
        held = [
            place_tensor(replace(t, order=order), self._adapter).shape(t.shape) for t in operands
        ]
        op = node.op
        shapes = graph.input_shapes(node)
        placement = Placement(tuple(range(len(shapes[0]) if shapes else 0)))
        if order == "image":
            placement = place_tensor(replace(operands[0], order=order), self._adapter)
        if op.traits.aligns_axes:
            for index, wanted in enumerate(aligned_shapes(held)):
                if wanted != held[index]:
                    reshape = Reshape(shape=wanted[1:])
                    old = [held[index]]
                    arguments[index] = self._call(reshape, [arguments[index]], old, old, wanted, {})
            held, shapes = aligned_shapes(held), aligned_shapes(shapes)
        if steps := op.split_in_two(shapes):
            first, op = steps
            made = first.output_shape(shapes)
            first = first.on_axes(placement.axes)
            arguments = [self._call(first, arguments, shapes, held, placement.shape(made), {})]
            shapes, held = [made], [placement.shape(made)]
        for number in op.number_operands(shapes):
            array = np.array(number).astype(operands[0].kind)
            arguments.append(self._constant(node.weight_name("number"), array).symbol)
        if order == "image":
            op = op.on_axes(placement.axes)
        if node.output.order == "flat" and order == "image" and self._strided_channels_last:
            shape = held[0]
            axes = channels_last_axes(len(shape))
            arguments = [self._transposed(arguments[0], shape, axes)]
            held = [Placement(axes).shape(shape)]
        if self._mixed_precision and op.traits.loss_target:
            arguments = [
                self._cast(argument, "float32") if tensor.kind == "float" else argument
                for argument, tensor in zip(arguments, operands, strict=True)
            ]

        tensors, updated = self._tensors(node)
        shape = place_tensor(node.output, self._adapter).shape(node.output.shape)
        kinds = {
            "input_kinds": tuple(tensor.kind for tensor in operands),
            "output_dtype": kind_dtype(self._case, node.output.kind, self._adapter),
        }
        call = self._call(
            op, arguments, shapes, held, shape, tensors, kinds, self._variants.get(node.name)
        )

        # Free each activation after its last reader, as code that rebinds `x` does.
        readers_left.subtract(node.inputs)
        unneeded = [
            self._symbols[name]
            for name in dict.fromkeys(node.inputs)
            if not readers_left[name] and name not in graph.inputs
        ]
        symbol = self._symbols[node.name] = unneeded[0] if unneeded else f"x{len(self._symbols)}"
        lines = [f"{', '.join([symbol, *updated])} = {call}"]
        if self._mixed_precision and op.float32_weights:
            lines.append(f"{symbol} = {self._cast(symbol, compute_dtype(self._case.dtype))}")
        return lines + [f"del {name}" for name in unneeded[1:]]

    @property
    def _strided_channels_last(self) -> bool:
        return self._adapter.strided and self._adapter.settings.layout == "channels_last"

    def _tensors(self, node: Node) -> tuple[dict[str, str], list[str]]:
        """Return the expressions for a layer's weights, constants and random key, by keyword, and
        the symbols of the state that its kernel updates."""
        graph = self._graph
        dtype = self._case.dtype
        wanted = inspect.signature(
            self._variants.get(node.name) or self._kernel(node.op.kernel_name)
        ).parameters
        tensors = {}
        state = []
        for local_name, weight in graph.node_weights(node).items():
            if local_name == "weight" and node.op.quantization_scheme:
                tensors[local_name] = self._packed(node).symbol
                continue
            placement = place_weight(graph, node, local_name, self._adapter)
            name = node.weight_name(local_name)
            slot = self._slot("weight", name, self._values.dtype_of_weight(name), placement)
            held = slot.placement
            axes = tuple(map(held.axes.index, placement.axes))
            expression = self._transposed(slot.symbol, held.shape(weight.shape), axes)
            if slot.dtype != compute_dtype(dtype) and not node.op.float32_weights:
                expression = self._cast(expression, compute_dtype(dtype))
            tensors[local_name] = expression
            if weight.updated:
                state.append(slot)
        for name, array in node.op.constants(graph.input_shapes(node)).items():
            if name in wanted:
                if not node.op.traits.typed_tables:
                    array = array.astype(float)
                tensors[name] = self._constant(node.weight_name(name), array).symbol
        if "key" in wanted and node.op.random:
            slot = self._slot("key", node.weight_name("key"), "", Placement(()))
            tensors["key"] = slot.symbol
            state.append(slot)
        self._state += state
        return tensors, [slot.symbol for slot in state]

    def _packed(self, node: Node) -> Slot:
        source = place_tensor(self._graph.tensors[node.inputs[0]], self._adapter)
        rank = len(self._graph.node_weights(node)["weight"].shape)
        placement = Placement(tuple(range(rank)), source.flat_channels)
        name = f"{node.name} packed"
        self._slots[name] = replace(self._slot("packed", name, "", placement), node=node)
        return self._slots[name]

    def _kernel(self, op: str) -> Function:
        if op not in self._kernels:
            raise Unsupported(f"the adapter has no kernel for {op}")
        return self._kernels[op]

    def _call(
        self,
        op: Op,
        arguments: list[str],
        shapes: list[Shape],
        held: list[Shape],
        output_shape: Shape,
        tensors: dict[str, str],
        kinds: Mapping[str, Any] = EMPTY,
        variant: Function | None = None,
    ) -> str:
        """Return the source of one kernel call, with only the keywords that the kernel takes.

        `shapes` are the inputs' shapes with axes as written. `held` (the same shapes) and
        `output_shape` have their axes in the order in which the target holds them.
        """
        name = op.kernel_name
        kernel = variant or self._kernel(name)
        parameters = inspect.signature(kernel).parameters
        require_features(op, shapes, parameters)
        # The source uses the names `cast` and `size_of` for the adapter's own methods.
        if not name.isidentifier() or name in ("cast", "size_of"):
            name = f"kernel{list(self._kernels).index(name)}"
        if variant:
            name += f"_variant{list(self._variants.values()).index(variant)}"
        self._used_functions[name] = kernel
        settings = self._adapter.settings
        literals = {
            "channels_last": settings.layout == "channels_last",
            "input_shapes": tuple(held),
            "output_shape": output_shape,
            "mode": settings.mode,
            "key": None,
            **kinds,
            **op.arguments(shapes),
            "bias": None,  # A kernel gets a tensor or None, never the op's boolean attribute.
        }
        literals = {key: value for key, value in literals.items() if key in parameters}
        site = len(self._sites)
        named = {x: shape for x, shape in zip(arguments, held, strict=False) if x.isidentifier()}
        self._sites.append(CallSite({**named, **self._input_shapes}, literals))
        written = {key: self._sizes.get((site, key), repr(v)) for key, v in literals.items()}
        offered = {**written, **tensors}
        keywords: dict[str, str] = {}
        for parameter in parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                keywords |= tensors
            elif parameter.name in offered:
                keywords[parameter.name] = offered[parameter.name]
        return f"{name}({', '.join([*arguments, *(f'{k}={v}' for k, v in keywords.items())])})"

    def _in_order(self, name: str, order: Order) -> str:
        """Return an expression for the named tensor, transposed if needed to the given order."""
        tensor = self._graph.tensors[name]
        held = place_tensor(tensor, self._adapter)
        wanted = place_tensor(replace(tensor, order=order), self._adapter)
        axes = tuple(inverse(held.axes)[axis] for axis in wanted.axes)
        return self._transposed(self._symbols[name], held.shape(tensor.shape), axes)

    def _transposed(self, expression: str, shape: Shape, axes: Shape) -> str:
        if list(axes) == sorted(axes):
            return expression
        output_shape = tuple(shape[axis] for axis in axes)
        return self._call(Transpose(axes=axes), [expression], [shape], [shape], output_shape, {})

    def _cast(self, expression: str, dtype: str) -> str:
        self._used_functions["cast"] = self._adapter.cast
        return f"cast({expression}, {dtype!r})"
