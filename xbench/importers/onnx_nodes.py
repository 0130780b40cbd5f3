"""Readers that record ONNX's elementwise, reducing, indexing and shape ops as steps.

A reader returns None where it does not apply, and the op's function body is read instead.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf, prod
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from xbench.ops.base import Array, Shape, kind_of, resized
from xbench.plugin.export import Export, ExportedTensor


@dataclass(frozen=True)
class OnnxNode:
    """One ONNX node as a reader sees it: its operands and results, and ways to record steps."""

    export: Export
    opset: int
    inputs: Sequence[Any]
    results: Sequence[Array]
    attributes: Mapping[str, Any]
    # Record another ONNX op, given its name, operands and attributes.
    op: Callable[..., ExportedTensor]
    # Run this node on other arrays, without recording it.
    rerun: Callable[..., Array]
    # Record a subgraph, such as the body of an If, on the given operands.
    body: Callable[[Any, Sequence[ExportedTensor]], list[ExportedTensor]]

    @property
    def x(self) -> ExportedTensor:
        """The node's first operand."""
        first: ExportedTensor = self.inputs[0]
        return first

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def operands(self, count: int) -> list[Any]:
        """Return the first `count` operands, with None for those that are absent."""
        return [*self.inputs, *[None] * count][:count]

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """Return an attribute, which later opsets may have moved to the operand at `position`."""
        operand = None if position is None else self.operands(position + 1)[-1]
        return self.attributes.get(name, default) if operand is None else operand.array.tolist()

    def step(self, op: str, inputs: Sequence[Any] = (), **attributes: Any) -> ExportedTensor:
        """Record a step that gives the node's first result, by default from its first operand."""
        return self.export.step(op, inputs or [self.x], self.results[0], **attributes)

    def refuse(self, reason: str) -> Any:
        """Record that the node cannot be translated, and why."""
        return [
            y if y is None else self.export.refuse(self.inputs, y, reason) for y in self.results
        ]

    def reshaped(self, x: ExportedTensor, shape: Sequence[int]) -> ExportedTensor:
        return self.export.step("reshape", [x], x.array.reshape(shape))

    def transposed(self, x: ExportedTensor, *axes: int) -> ExportedTensor:
        """Record a transpose of x. Without `axes`, its last two axes are swapped."""
        axes = axes or (*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2)
        return self.export.step("transpose", [x], x.array.transpose(axes), axes=axes)

    def cut(self, x: ExportedTensor, axis: int, cut: slice) -> ExportedTensor:
        """Record a slice of x along one axis."""
        axis %= len(x.shape)
        return self.export.step(
            "slice", [x], x.array[(slice(None),) * axis + (cut,)], cuts={axis: cut}
        )

    def like(self, x: ExportedTensor, other: ExportedTensor) -> ExportedTensor:
        """Record a cast of x to the dtype of `other`."""
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(other.array.dtype))


Reader = Callable[[OnnxNode], Any]
READERS: dict[str, Reader] = {}


def reads(*ops: str) -> Callable[[Reader], Reader]:
    """Register the decorated function as the reader of these ONNX ops."""

    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(ops, reader))
        return reader

    return register


def _on_all_operands(op: str) -> Reader:
    return lambda node: node.step(op, node.inputs)


def _pairwise(op: str) -> Reader:
    """Return a reader that folds any number of operands with a binary op."""

    def read(node: OnnxNode) -> ExportedTensor:
        y = node.x
        for other in node.inputs[1:]:
            y = node.export.step(op, [y, other], getattr(np, op)(y.array, other.array))
        return y

    return read


def _reduction(op: str, **attributes: Any) -> Reader:
    def read(node: OnnxNode) -> Any:
        axes = node.get("axes", None, 1)
        if not axes and node.get("noop_with_empty_axes"):
            return node.op("Abs", node.x) if op == "norm" else node.x
        name = {"amax": "any", "amin": "all"}[op] if node.x.array.dtype == bool else op
        return node.step(name, axes=axes or range(node.rank), **attributes)

    return read


_SAME_NAME = (
    *("Add", "Sub", "Mul", "Pow", "MatMul", "Where", "Neg", "Abs", "Exp", "Log", "Erf", "Sqrt"),
    *("Reciprocal", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh"),
    *("Atanh", "Floor", "Ceil", "Round", "Sign", "Relu", "Sigmoid", "Tanh", "HardSwish", "Mish"),
    *("Softplus", "Softsign"),
)
_OTHER_NAME = {
    **{"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"},
    **{op: f"logical_{op.lower()}" for op in ("Not", "And", "Or", "Xor")},
}
READERS |= {op: _on_all_operands(op.lower()) for op in _SAME_NAME}
READERS |= {op: _on_all_operands(name) for op, name in _OTHER_NAME.items()}
READERS |= {f"Reduce{op}": _reduction(op.lower()) for op in ("Mean", "Sum", "Prod", "LogSumExp")}
READERS |= {
    "ReduceMax": _reduction("amax"),
    "ReduceMin": _reduction("amin"),
    "ReduceL1": _reduction("norm", p=1.0),
    "ReduceL2": _reduction("norm", p=2.0),
    "Max": _pairwise("maximum"),
    "Min": _pairwise("minimum"),
    "Identity": lambda node: node.x,
    "Sum": lambda node: node.step("add", node.inputs) if node.inputs[1:] else node.x,
    "Mean": lambda node: node.op("Div", node.op("Sum", *node.inputs), float(len(node.inputs))),
    "Mod": lambda node: node.step("fmod" if node.get("fmod") else "remainder", node.inputs),
    "Concat": lambda node: node.step("concat", node.inputs, axis=node.get("axis", 1)),
    "LeakyRelu": lambda node: node.step("leaky_relu", slope=node.get("alpha", 0.01)),
    "Elu": lambda node: node.step("elu", alpha=node.get("alpha", 1.0)),
    "Celu": lambda node: node.step("celu", alpha=node.get("alpha", 1.0)),
    "Selu": lambda node: None if node.attributes else node.step("selu"),
    "ThresholdedRelu": lambda node: node.step("threshold", threshold=node.get("alpha", 1.0)),
    "HardSigmoid": lambda node: node.step(
        "hardsigmoid", slope=node.get("alpha", 0.2), offset=node.get("beta", 0.5)
    ),
    "Gelu": lambda node: node.step("gelu", approximate=node.get("approximate") == "tanh"),
    "IsNaN": lambda node: node.step("ne", [node.x, node.x]),
    "Expand": lambda node: node.step("expand"),
    "Tile": lambda node: node.step("tile"),
    "Trilu": lambda node: node.step(
        "triu" if node.get("upper", 1) else "tril", diagonal=int(np.sum(node.get("k", 0, 1)))
    ),
    "Einsum": lambda node: node.step("einsum", node.inputs, equation=node.get("equation")),
}


@reads("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(node: OnnxNode) -> ExportedTensor:
    return node.step("reshape")


@reads("Transpose")
def _transpose(node: OnnxNode) -> ExportedTensor:
    return node.step("transpose", axes=node.get("perm", range(node.rank)[::-1]))


@reads("Cast", "CastLike")
def _cast(node: OnnxNode) -> Any:
    old, new = node.x.array, node.results[0]
    if new.dtype.kind not in "fiub" and new.dtype.name != "bfloat16":
        return node.refuse(f"to {new.dtype}")
    if kind_of(old) == kind_of(new) == "float" and old.dtype != new.dtype:
        node.export.changed_precision(old.dtype.name, new.dtype.name)
    if old.dtype == new.dtype:
        return node.x
    return node.step("reshape" if kind_of(old) == kind_of(new) else "cast")


@reads("Div")
def _divide(node: OnnxNode) -> ExportedTensor:
    a, b = node.inputs
    if kind_of(a.array) == "float":
        return node.step("div", node.inputs)
    if (a.array * b.array >= 0).all():
        return node.step("floor_divide", node.inputs)
    return node.step("trunc", [node.export.step("div", node.inputs, a.array / b.array)])


@reads("Dropout")
def _dropout(node: OnnxNode) -> Any:
    if node.get("training_mode", False, 2) and node.get("ratio", 0.5, 1):
        return node.refuse("it is random")
    kept = [ExportedTensor(mask) for mask in node.results[1:] if mask is not None]
    return [node.step("dropout", rate=node.get("ratio", 0.5, 1)), *kept]


@reads("Clip")
def _clip(node: OnnxNode) -> ExportedTensor:
    y, low, high = node.operands(3)
    if not any(bound and bound.origin != "constant" for bound in (low, high)):
        bounds = (node.get("min", -inf, 1), node.get("max", inf, 2))
        return node.step("clip", low=float(np.sum(bounds[0])), high=float(np.sum(bounds[1])))
    y = node.op("Max", y, low) if low else y
    return node.op("Min", y, high) if high else y


@reads("IsInf")
def _is_infinite(node: OnnxNode) -> ExportedTensor:
    signs = [
        sign for sign, name in ((-1, "negative"), (1, "positive")) if node.get(f"detect_{name}", 1)
    ]
    if len(signs) == 2:
        return node.op("Equal", node.op("Abs", node.x), inf)
    return node.op("Equal", node.x, signs[0] * inf)


@reads("PRelu")
def _prelu(node: OnnxNode) -> Any:
    x, slope = node.inputs
    spatial = [1] * (node.rank - 2)
    by_channel = node.rank > 1 and (1, *slope.shape)[-node.rank :] == (1, x.shape[1], *spatial)
    if not slope.varies and (by_channel or slope.array.size == 1):
        return node.step("prelu", node.inputs)
    return node.op("Where", node.op("Less", x, 0.0), node.op("Mul", x, slope), x)


def _along_axis(op: str) -> Reader:
    def read(node: OnnxNode) -> ExportedTensor:
        x, axis = node.x, node.get("axis", -1 if node.opset >= 13 else 1) % node.rank
        # Before opset 13 it ran over all axes from `axis` on.
        if node.opset >= 13 or prod(x.shape[axis:]) == x.shape[axis]:
            return _normalized(node, op, x, axis, node.results[0])
        shape = (*x.shape[:axis], -1)
        flat = _normalized(node, op, node.reshaped(x, shape), axis, node.results[0].reshape(shape))
        return node.step("reshape", [flat])

    return read


def _normalized(
    node: OnnxNode, op: str, x: ExportedTensor, axis: int, result: Array
) -> ExportedTensor:
    """Record a softmax, a log-softmax or a hardmax along one axis."""
    if op != "hardmax":
        return node.export.step(op, [x], result, axis=axis)
    places = np.arange(x.shape[axis]).reshape(-1, *[1] * (len(x.shape) - axis - 1))
    return node.like(node.op("Equal", node.op("ArgMax", x, axis=axis), places), x)


READERS |= {
    "Softmax": _along_axis("softmax"),
    "LogSoftmax": _along_axis("log_softmax"),
    "Hardmax": _along_axis("hardmax"),
}


def _arg_extreme(op: str) -> Reader:
    """Return the reader of ArgMax or ArgMin."""

    def read(node: OnnxNode) -> ExportedTensor:
        axis, keeps = node.get("axis", 0), node.get("keepdims", 1)
        if not node.get("select_last_index"):
            return node.step(op.lower(), axis=axis)
        from_the_end = node.op(
            op, node.cut(node.x, axis, slice(None, None, -1)), axis=axis, keepdims=keeps
        )
        return node.op("Sub", node.x.shape[axis] - 1, from_the_end)

    return read


def _cumulative(op: str, neutral: int) -> Reader:
    """Return the reader of a cumulative sum or product, whose identity element is `neutral`."""

    def read(node: OnnxNode) -> ExportedTensor:
        axis = int(np.sum(node.get("axis", 0, 1))) % node.rank
        order = slice(None, None, -1 if node.get("reverse") else 1)
        x = node.cut(node.x, axis, order)
        if node.get("exclusive"):
            first = np.full(resized(x.shape, axis, 1), neutral, x.array.dtype)
            x = node.op("Concat", first, node.cut(x, axis, slice(-1)), axis=axis)
        return node.cut(
            node.export.step(op, [x], getattr(np, op)(x.array, axis), axis=axis), axis, order
        )

    return read


READERS |= {op: _arg_extreme(op) for op in ("ArgMax", "ArgMin")}
READERS |= {"CumSum": _cumulative("cumsum", 0), "CumProd": _cumulative("cumprod", 1)}


@reads("TopK")
def _topk(node: OnnxNode) -> list[ExportedTensor]:
    values, places = node.results
    axis = node.get("axis", -1) % node.rank
    largest, k = bool(node.get("largest", 1)), places.shape[axis]
    ids = node.export.step("topk", [node.x], places, k=k, axis=axis, largest=largest, indices=True)
    return [node.export.step("gather", [node.x, ids], values, axis=axis), ids]


@reads("LpNormalization")
def _normalize(node: OnnxNode) -> ExportedTensor:
    return node.op(
        "Div", node.x, node.op(f"ReduceL{node.get('p', 2)}", node.x, [node.get("axis", -1)])
    )


@reads("OneHot")
def _one_hot(node: OnnxNode) -> ExportedTensor:
    ids, depth, values = node.inputs
    classes, axis = int(depth.array.item()), node.get("axis", -1) % (node.rank + 1)
    ids = _non_negative(node, node.op("Cast", ids, to=TensorProto.INT64), classes)
    places = np.arange(classes).reshape(-1, *[1] * (node.rank - axis))
    return node.op(
        "Where", node.op("Equal", node.op("Unsqueeze", ids, [axis]), places), *values.array[::-1]
    )


def _non_negative(node: OnnxNode, ids: ExportedTensor, size: int) -> ExportedTensor:
    """Convert negative indices to ones that count from the start."""
    if ids.array.min() >= 0:
        return ids
    return node.export.step("remainder", [ids, ExportedTensor(np.array(size))], ids.array % size)


@reads("DepthToSpace", "SpaceToDepth", "ReverseSequence", "Compress")
def _moved(node: OnnxNode) -> ExportedTensor:
    """Record an op that only moves values. Running it on their positions shows where they go."""
    if node.get("mode") == "CRD" and node.results[0].shape[1] < node.x.shape[1]:
        return node.step("pixel_shuffle", upscale_factor=node.get("blocksize"))
    numbers = np.arange(1, node.x.array.size + 1, dtype=np.float64).reshape(node.x.shape)
    zeros = ExportedTensor(np.zeros_like(node.results[0]))
    return node.step("overlay", [zeros, node.x], positions=node.rerun(numbers).astype(int) - 1)


@reads("Gather")
def _gather(node: OnnxNode) -> ExportedTensor:
    x, ids = node.inputs
    axis = node.get("axis", 0) % node.rank
    ids = _non_negative(node, ids, x.shape[axis])
    if not x.varies and axis == 0 and ids.shape:
        return node.step("embedding", [ids, x])
    picked = ids.array.ravel()
    if ids.origin == "constant" and (np.diff(picked) == 1).all():
        return node.step("slice", cuts={axis: slice(int(picked[0]), int(picked[-1]) + 1)})
    return node.step("index_select", [x, ids], axis=axis)


def _cut_to(node: OnnxNode, x: ExportedTensor, shape: Shape, but: int) -> ExportedTensor:
    """Crop x to `shape` on every axis except `but`."""
    for axis, size in enumerate(shape):
        x = x if axis == but else node.cut(x, axis, slice(size))
    return x


@reads("GatherElements")
def _gather_elements(node: OnnxNode) -> ExportedTensor:
    x, ids = node.inputs
    axis = node.get("axis", 0) % node.rank
    operands = [_cut_to(node, x, ids.shape, axis), _non_negative(node, ids, x.shape[axis])]
    return node.step("gather", operands, axis=axis)


@reads("ScatterElements", "Scatter")
def _scatter_elements(node: OnnxNode) -> Any:
    x, ids, source = node.inputs
    axis = node.get("axis", 0) % node.rank
    if (reduction := node.get("reduction", "none")) not in ("none", "add"):
        return node.refuse(f"its reduction is {reduction}")
    operands = [x, _non_negative(node, ids, x.shape[axis]), source]
    return node.step("scatter" if reduction == "none" else "scatter_add", operands, axis=axis)


def _as_rows(node: OnnxNode, batch_axes: int) -> tuple[ExportedTensor, ExportedTensor]:
    """Return the first operand with its indexed axes joined, and flat indices into that axis."""
    x, ids = node.inputs[:2]
    last = batch_axes + ids.shape[-1]
    sizes = np.array(x.shape[batch_axes:last])
    ids = node.op("Mod", ids, sizes) if ids.array.min() < 0 else ids
    strides = np.array([prod(x.shape[axis + 1 : last]) for axis in range(batch_axes, last)])
    flat = node.op("ReduceSum", node.op("Mul", ids, strides), [-1], keepdims=0)
    if batch_axes:
        first = np.arange(prod(x.shape[:batch_axes])) * sizes.prod()
        flat = node.op(
            "Add", flat, first.reshape(*x.shape[:batch_axes], *[1] * (len(flat.shape) - batch_axes))
        )
    return node.reshaped(x, (-1, *x.shape[last:])), flat


@reads("GatherND")
def _gather_nd(node: OnnxNode) -> Any:
    if node.inputs[1].origin == "constant":
        return _moved(node)
    return node.op("Gather", *_as_rows(node, node.get("batch_dims", 0)))


@reads("ScatterND")
def _scatter_nd(node: OnnxNode) -> Any:
    if (reduction := node.get("reduction", "none")) not in ("none", "add"):
        return node.refuse(f"its reduction is {reduction}")
    rows, flat = _as_rows(node, 0)
    operands = [
        rows,
        node.reshaped(flat, [-1]),
        node.reshaped(node.inputs[2], (-1, *rows.shape[1:])),
    ]
    op = "index_copy" if reduction == "none" else "index_add"
    return node.step(
        "reshape", [node.export.step(op, operands, node.results[0].reshape(rows.shape), axis=0)]
    )


@reads("Slice")
def _slice(node: OnnxNode) -> ExportedTensor:
    starts, stops = node.get("starts", None, 1), node.get("ends", None, 2)
    axes = [axis % node.rank for axis in node.get("axes", range(len(starts)), 3)]
    cuts = map(slice, starts, stops, node.get("steps", [1] * len(starts), 4))
    return node.step("slice", cuts=dict(zip(axes, cuts, strict=True)))


@reads("Split")
def _split(node: OnnxNode) -> list[ExportedTensor]:
    axis = node.get("axis", 0) % node.rank
    stops = accumulate(part.shape[axis] for part in node.results)
    return [
        node.export.step("slice", [node.x], part, cuts={axis: slice(stop - part.shape[axis], stop)})
        for part, stop in zip(node.results, stops, strict=True)
    ]


@reads("Pad")
def _pad(node: OnnxNode) -> ExportedTensor:
    pads, padding = node.get("pads", None, 1), [(0, 0)] * node.rank
    for index, axis in enumerate(node.get("axes", range(len(padding)), 3)):
        padding[axis] = (pads[index], pads[index + len(pads) // 2])
    mode = node.get("mode", "constant")
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return node.step(
        "pad", padding=padding, value=float(np.sum(node.get("value", 0.0, 2))), mode=mode
    )


@reads("If")
def _branch(node: OnnxNode) -> Any:
    if node.x.origin != "constant":
        return None
    return node.body(node.get("then_branch" if node.x.array.item() else "else_branch"), [])


@reads("Scan")
def _unrolled_scan(node: OnnxNode) -> Any:
    if node.attributes.keys() != {"body", "num_scan_inputs"} or node.opset < 9:
        return None
    carried = len(node.inputs) - node.get("num_scan_inputs")
    states, scanned = list(node.inputs[:carried]), node.inputs[carried:]
    made = []
    for index in range(scanned[0].shape[0]):
        items = [node.op("Gather", x, index) for x in scanned]
        outputs = node.body(node.get("body"), [*states, *items])
        states = outputs[:carried]
        made.append([node.reshaped(y, (1, *y.shape)) for y in outputs[carried:]])
    return [*states, *(node.op("Concat", *parts, axis=0) for parts in zip(*made, strict=True))]
