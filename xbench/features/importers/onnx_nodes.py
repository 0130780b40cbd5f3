"""The steps that each ONNX op stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf, prod
from typing import Any

import numpy as np

from xbench.ops.attributes import Pairs
from xbench.ops.base import Array
from xbench.ops.windows import dilated, explicit_padding
from xbench.plugin.export import Export, ExportedTensor


@dataclass(frozen=True)
class Node:
    export: Export
    opset: int
    inputs: Sequence[Any]
    results: Sequence[Array]
    attributes: Mapping[str, Any]

    @property
    def x(self) -> ExportedTensor:
        first: ExportedTensor = self.inputs[0]
        return first

    def operands(self, count: int) -> list[Any]:
        return [*self.inputs, *[None] * count][:count]

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, which later opsets may have moved to the operand at `position`."""
        operand = None if position is None else self.operands(position + 1)[-1]
        return self.attributes.get(name, default) if operand is None else operand.array.tolist()

    def step(self, op: str, inputs: Sequence[Any] = (), **attributes: Any) -> ExportedTensor:
        """On the first operand, unless others are given. The rest have to be settings."""
        if not inputs and any(x is not None and x.varies for x in self.inputs[1:]):
            return self.refuse("its settings depend on the input")
        return self.export.step(op, inputs or [self.x], self.results[0], **attributes)

    def refuse(self, reason: str) -> ExportedTensor:
        return self.export.refuse(self.inputs, self.results[0], reason)

    def transposed(self, matrix: ExportedTensor, really: Any) -> ExportedTensor:
        if not really:
            return matrix
        return self.export.step("transpose", [matrix], matrix.array.T, axes=(1, 0))


Reader = Callable[[Node], Any]
READERS: dict[str, Reader] = {}


def _reads(*ops: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(ops, reader))
        return reader

    return register


def _on_all_operands(op: str) -> Reader:
    return lambda node: node.step(op, node.inputs)


_PLAIN = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Exp"),
    *("Erf", "Sqrt", "MatMul", "Where", "Relu", "Sigmoid", "Tanh", "HardSwish"),
)
READERS |= {op: _on_all_operands(op.lower()) for op in _PLAIN}

READERS |= {
    "Identity": lambda node: node.x,
    "Sum": lambda node: node.step("add", node.inputs) if node.inputs[1:] else node.x,
    "Concat": lambda node: node.step("concat", node.inputs, axis=node.get("axis", 1)),
    "LeakyRelu": lambda node: node.step("leaky_relu", slope=node.get("alpha", 0.01)),
    "Gelu": lambda node: node.step("gelu", approximate=node.get("approximate") == "tanh"),
    "Dropout": lambda node: node.step("dropout", rate=node.get("ratio", 0.5, 1)),
    "Expand": lambda node: node.step("expand"),
    "GlobalAveragePool": lambda node: node.step("adaptive_avg_pool"),
}


@_reads("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(node: Node) -> ExportedTensor:
    return node.step("reshape")


@_reads("Transpose")
def _transpose(node: Node) -> ExportedTensor:
    return node.step("transpose", axes=node.get("perm", range(node.x.array.ndim)[::-1]))


@_reads("Cast", "CastLike")
def _cast(node: Node) -> ExportedTensor:
    old, new = node.x.array.dtype, node.results[0].dtype
    if old == new or {old.name, new.name} == {"int32", "int64"}:
        return node.x
    return node.export.refuse([node.x], node.results[0], f"from {old} to {new}")


@_reads("Clip")
def _clip(node: Node) -> ExportedTensor:
    return node.step("clip", low=node.get("min", -inf, 1), high=node.get("max", inf, 2))


@_reads("HardSigmoid")
def _hard_sigmoid(node: Node) -> ExportedTensor:
    return node.step("hardsigmoid", slope=node.get("alpha", 0.2), offset=node.get("beta", 0.5))


@_reads("Softmax")
def _softmax(node: Node) -> ExportedTensor:
    if node.opset >= 13:
        return node.step("softmax", axis=node.get("axis", -1))
    # Until then it ran over all axes from `axis` on.
    x, axis = node.x, node.get("axis", 1)
    if prod(x.shape[axis:]) == x.shape[axis]:
        return node.step("softmax", axis=axis)
    shape = (*x.shape[:axis], -1)
    flat = node.export.step("reshape", [x], x.array.reshape(shape))
    shares = node.export.step("softmax", [flat], node.results[0].reshape(shape), axis=-1)
    return node.step("reshape", [shares])


def _window(node: Node, kernel: Sequence[int]) -> dict[str, Any]:
    axes, mode = len(kernel), node.get("auto_pad", "NOTSET")
    stride, dilation = (tuple(node.get(key, [1] * axes)) for key in ("strides", "dilations"))
    pads = node.get("pads", [0] * 2 * axes)
    padding: Pairs = tuple(zip(pads[:axes], pads[axes:], strict=True))
    if mode.startswith("SAME"):
        same = explicit_padding("same", node.x.shape[2:], dilated(tuple(kernel), dilation), stride)
        padding = same if mode == "SAME_UPPER" else tuple((b, a) for a, b in same)
    return {"stride": stride, "padding": padding, "dilation": dilation}


@_reads("Conv")
def _conv(node: Node) -> ExportedTensor:
    window = _window(node, node.inputs[1].shape[2:])
    return node.step("conv", node.operands(3), **window, groups=node.get("group", 1))


@_reads("ConvTranspose")
def _conv_transpose(node: Node) -> ExportedTensor:
    if node.get("output_shape") or node.get("auto_pad", "").startswith("SAME"):
        return node.refuse("its padding is not given as pads")
    window = _window(node, node.inputs[1].shape[2:])
    extra, groups = node.get("output_padding", [0]), node.get("group", 1)
    return node.step(
        "conv_transpose", node.operands(3), **window, output_padding=extra, groups=groups
    )


def _pool(node: Node, op: str, **attributes: Any) -> ExportedTensor:
    kernel = node.get("kernel_shape")
    window = _window(node, kernel)
    if max(window.pop("dilation")) > 1:
        return node.refuse("it is dilated")
    return node.step(
        op, kernel=kernel, **window, ceil_mode=bool(node.get("ceil_mode")), **attributes
    )


@_reads("MaxPool")
def _max_pool(node: Node) -> ExportedTensor:
    return _pool(node, "max_pool")


@_reads("AveragePool")
def _average_pool(node: Node) -> ExportedTensor:
    return _pool(node, "avg_pool", count_padding=bool(node.get("count_include_pad")))


@_reads("GlobalMaxPool")
def _global_max_pool(node: Node) -> ExportedTensor:
    sizes = node.x.shape[2:]
    return node.step("max_pool", kernel=sizes, stride=sizes, padding=[(0, 0)] * len(sizes))


@_reads("Gemm")
def _gemm(node: Node) -> ExportedTensor:
    a, b, bias = node.operands(3)
    if node.get("alpha", 1) != 1 or (bias is not None and node.get("beta", 1) != 1):
        return node.refuse("its alpha or beta is not 1")
    x, weight = node.transposed(a, node.get("transA")), node.transposed(b, not node.get("transB"))
    return node.step("dense", [x, weight, bias])


@_reads("BatchNormalization")
def _batch_norm(node: Node) -> ExportedTensor:
    if node.get("training_mode") or not node.get("spatial", 1):
        return node.refuse("it is in training mode, or not spatial")
    momentum = round(1 - node.get("momentum", 0.9), 6)
    return node.step("batch_norm", node.inputs, eps=node.get("epsilon", 1e-5), momentum=momentum)


@_reads("InstanceNormalization")
def _instance_norm(node: Node) -> ExportedTensor:
    groups = node.x.shape[1]
    return node.step("group_norm", node.inputs, groups=groups, eps=node.get("epsilon", 1e-5))


@_reads("GroupNormalization")
def _group_norm(node: Node) -> ExportedTensor:
    groups = node.get("num_groups")
    return node.step("group_norm", node.inputs, groups=groups, eps=node.get("epsilon", 1e-5))


def _last_axes_norm(op: str) -> Reader:
    return lambda node: node.step(
        op,
        node.operands(3),
        axes=len(node.x.shape[node.get("axis", -1) :]),
        eps=node.get("epsilon", 1e-5),
    )


READERS["LayerNormalization"] = _last_axes_norm("layer_norm")
READERS["RMSNormalization"] = _last_axes_norm("rms_norm")


@_reads("LRN")
def _local_response_norm(node: Node) -> ExportedTensor:
    settings = {"alpha": node.get("alpha", 1e-4), "beta": node.get("beta", 0.75)}
    return node.step(
        "local_response_norm", size=node.get("size"), **settings, k=node.get("bias", 1)
    )


@_reads("ReduceMean")
def _mean(node: Node) -> ExportedTensor:
    axes = node.get("axes", None, 1)
    if not axes and node.get("noop_with_empty_axes"):
        return node.x
    return node.step("mean", axes=axes or range(node.x.array.ndim))


@_reads("Gather")
def _gather(node: Node) -> ExportedTensor:
    x, ids = node.inputs
    axis = node.get("axis", 0) % x.array.ndim
    if not x.varies and axis == 0 and ids.array.ndim:
        return node.step("embedding", [ids, x])
    picked = ids.array.ravel() % x.shape[axis]
    if ids.varies or not picked.size or (np.diff(picked) != 1).any():
        return node.refuse("it is neither an embedding nor a slice")
    return node.step("slice", cuts={axis: slice(int(picked[0]), int(picked[-1]) + 1)})


@_reads("Slice")
def _slice(node: Node) -> ExportedTensor:
    starts, stops = node.get("starts", None, 1), node.get("ends", None, 2)
    axes = [axis % node.x.array.ndim for axis in node.get("axes", range(len(starts)), 3)]
    cuts = map(slice, starts, stops, node.get("steps", [1] * len(starts), 4))
    return node.step("slice", cuts=dict(zip(axes, cuts, strict=True)))


@_reads("Split")
def _split(node: Node) -> list[ExportedTensor]:
    axis = node.get("axis", 0) % node.x.array.ndim
    stops = accumulate(part.shape[axis] for part in node.results)
    return [
        node.export.step("slice", [node.x], part, cuts={axis: slice(stop - part.shape[axis], stop)})
        for part, stop in zip(node.results, stops, strict=True)
    ]


@_reads("Pad")
def _pad(node: Node) -> ExportedTensor:
    if node.get("mode", "constant") != "constant":
        return node.refuse(f"its mode is {node.get('mode')}")
    pads, padding = node.get("pads", None, 1), [(0, 0)] * node.x.array.ndim
    for index, axis in enumerate(node.get("axes", range(len(padding)), 3)):
        padding[axis] = (pads[index], pads[index + len(pads) // 2])
    return node.step("pad", padding=padding, value=float(np.sum(node.get("value", 0.0, 2))))


@_reads("Resize", "Upsample")
def _resize(node: Node) -> ExportedTensor:
    mode, old = node.get("mode", "nearest"), node.opset < 11
    grid = node.get("coordinate_transformation_mode", "asymmetric" if old else "half_pixel")
    rounding = node.get("nearest_mode", "floor" if old else "round_prefer_floor")
    centred = grid in ("half_pixel", "pytorch_half_pixel")
    if mode == "linear" and centred:
        return node.step("upsample", method="bilinear")
    if mode == "nearest" and (
        (grid, rounding) == ("asymmetric", "floor") or (centred and rounding.startswith("round"))
    ):
        return node.step("upsample", method="nearest")
    return node.refuse(f"its mode is {mode}, on {grid} coordinates")
