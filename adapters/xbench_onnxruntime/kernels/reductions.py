"""Implements reductions and cumulative ops as ONNX nodes."""

import math
from functools import partial

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import (
    Kernel,
    Shapes,
    Sizes,
    as_dtype,
    log_of_sum,
)


def _reduction(op: str) -> Kernel:
    return lambda x, *, axes, keep_axes: node(op, x, axes, keepdims=int(keep_axes))


def _of_mask(op: str) -> Kernel:
    return lambda x, *, axes, keep_axes: as_dtype(
        node(op, as_dtype(x, "uint8"), axes, keepdims=int(keep_axes)), "bool"
    )


def _scan_by_doubling(combine: Kernel) -> Kernel:
    """Return a kernel for a cumulative op that ONNX lacks. Each pass doubles the distance."""

    def kernel(x: Symbol, *, axis: int, output_shape: Sizes) -> Symbol:
        size = output_shape[axis]
        for reach in (2**power for power in range((size - 1).bit_length())):
            first, earlier, later = (
                node("Slice", x, (start,), (stop,), (axis,))
                for start, stop in ((0, reach), (0, size - reach), (reach, size))
            )
            x = node("Concat", first, combine(earlier, later), axis=axis)
        return x

    return kernel


mean = _reduction("ReduceMean")
sum = _reduction("ReduceSum")
prod = _reduction("ReduceProd")
amax = _reduction("ReduceMax")
amin = _reduction("ReduceMin")
logsumexp = _reduction("ReduceLogSumExp")
any = _of_mask("ReduceMax")
all = _of_mask("ReduceMin")
cumprod = _scan_by_doubling(partial(node, "Mul"))
logcumsumexp = _scan_by_doubling(log_of_sum)
cummax = _scan_by_doubling(partial(node, "Max"))
cummin = _scan_by_doubling(partial(node, "Min"))
cumsum: Kernel = lambda x, *, axis: node("CumSum", x, axis)
argmax: Kernel = lambda x, *, axis, keep_axes: node("ArgMax", x, axis=axis, keepdims=int(keep_axes))
argmin: Kernel = lambda x, *, axis, keep_axes: node("ArgMin", x, axis=axis, keepdims=int(keep_axes))


def var(
    x: Symbol, *, axes: Sizes, keep_axes: bool, correction: int, input_shapes: Shapes
) -> Symbol:
    centred = node("Sub", x, node("ReduceMean", x, axes))
    count = math.prod(input_shapes[0][axis] for axis in axes) - correction
    return node(
        "Div", node("ReduceSumSquare", centred, axes, keepdims=int(keep_axes)), float(count)
    )


def std(
    x: Symbol, *, axes: Sizes, keep_axes: bool, correction: int, input_shapes: Shapes
) -> Symbol:
    return node(
        "Sqrt",
        var(x, axes=axes, keep_axes=keep_axes, correction=correction, input_shapes=input_shapes),
    )


def norm(x: Symbol, *, axes: Sizes, keep_axes: bool, p: float) -> Symbol:
    if p in (1, 2):
        return node(f"ReduceL{int(p)}", x, axes, keepdims=int(keep_axes))
    return node(
        "Pow", sum(node("Pow", node("Abs", x), float(p)), axes=axes, keep_axes=keep_axes), 1 / p
    )
