"""Implements matrix products, embeddings, and layers without an input, as ONNX nodes."""

from functools import partial
from typing import Any

import numpy as np

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import Shapes, Sizes, as_dtype


def dense(x: Symbol, *, weight: Symbol, bias: Any) -> Symbol:
    y = node("MatMul", x, weight)
    return y if bias is None else node("Add", y, bias)


def grouped_dense(
    x: Symbol, ids: Symbol, *, weight: Symbol, experts: int, capacity: int, input_shapes: Shapes
) -> Symbol:
    batch, _, features = input_shapes[0]
    slots = experts * batch * capacity
    column = node("Unsqueeze", ids, (2,))
    one_hot_ids = as_dtype(node("Equal", column, np.arange(experts)), "int64")
    earlier = node("Sub", node("GatherElements", node("CumSum", one_hot_ids, 1), column, axis=2), 1)
    first = node(
        "Add", node("Mul", column, batch * capacity), np.arange(batch)[:, None, None] * capacity
    )
    # One more slot takes the overflow.
    slot = node("Where", node("Less", earlier, capacity), node("Add", first, earlier), slots)
    zeros = node("Expand", x.graph.initializer(0.0), (slots + 1, features))
    rows = node("Slice", node("ScatterND", zeros, slot, x), (0,), (slots,))
    y = node(
        "MatMul",
        node("Reshape", rows, (experts, -1, features)),
        node("Transpose", weight, perm=(0, 2, 1)),
    )
    return node("GatherND", node("Pad", node("Reshape", y, (slots, -1)), (0, 0, 1, 0)), slot)


def matmul(
    a: Symbol, b: Symbol, *, transpose_a: bool, transpose_b: bool, output_shape: Sizes
) -> Symbol:
    *leading, rows, columns = range(len(output_shape))
    swapped = partial(node, "Transpose", perm=[*leading, columns, rows])
    return node("MatMul", swapped(a) if transpose_a else a, swapped(b) if transpose_b else b)


def einsum(*inputs: Symbol, equation: str) -> Symbol:
    return node("Einsum", *inputs, equation=equation)


def embedding(ids: Symbol, *, weight: Symbol) -> Symbol:
    return node("Gather", weight, ids)


def parameter(*, weight: Symbol, output_shape: Sizes) -> Symbol:
    return node("Expand", weight, output_shape)


constant = parameter
