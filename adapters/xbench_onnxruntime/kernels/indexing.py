"""Implements gathers, scatters and sorts as ONNX nodes."""

import numpy as np

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import Kernel, Shapes, Sizes, moved


def gather(x: Symbol, ids: Symbol, *, axis: int, output_shape: Sizes) -> Symbol:
    wide = node("Expand", x, (*output_shape[:axis], 1, *output_shape[axis + 1 :]))
    return node("GatherElements", wide, node("Expand", ids, output_shape), axis=axis)


def index_select(
    x: Symbol, ids: Symbol, *, axis: int, input_shapes: Shapes, output_shape: Sizes
) -> Symbol:
    shape, places = input_shapes
    if places[0] == 1:
        return node("Gather", x, node("Squeeze", ids, (0,)), axis=axis)
    rows = node("Reshape", moved(x, len(shape), axis, 1), (-1, *shape[1:axis], *shape[axis + 1 :]))
    flat = node("Add", node("Flatten", ids), np.arange(shape[0])[:, None] * shape[axis])
    return node("Reshape", moved(node("Gather", rows, flat), len(shape), 1, axis), output_shape)


def _writing(reduction: str, by_slice: bool) -> Kernel:
    def kernel(
        x: Symbol, ids: Symbol, source: Symbol, *, axis: int, input_shapes: Shapes
    ) -> Symbol:
        shape = input_shapes[2]
        if by_slice:
            ids = node("Reshape", ids, (0, *(-1 if n == axis else 1 for n in range(1, len(shape)))))
        return node(
            "ScatterElements", x, node("Expand", ids, shape), source, axis=axis, reduction=reduction
        )

    return kernel


scatter = _writing("none", by_slice=False)
scatter_add = _writing("add", by_slice=False)
index_copy = _writing("none", by_slice=True)
index_add = _writing("add", by_slice=True)


def topk(x: Symbol, *, k: int, axis: int, largest: bool, indices: bool) -> Symbol:
    return x.graph.add("TopK", (x, (k,)), 2, {"axis": axis, "largest": int(largest)})[indices]


def sort(x: Symbol, *, axis: int, descending: bool, output_shape: Sizes) -> Symbol:
    return topk(x, k=output_shape[axis], axis=axis, largest=descending, indices=False)


def argsort(x: Symbol, *, axis: int, descending: bool, output_shape: Sizes) -> Symbol:
    return topk(x, k=output_shape[axis], axis=axis, largest=descending, indices=True)
