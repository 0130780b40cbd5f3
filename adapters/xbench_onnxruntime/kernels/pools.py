"""Implements max and average pooling as ONNX nodes."""

import math

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import (
    Pairs,
    Sizes,
    pads,
)


def max_pool2d(x: Symbol, *, kernel: Sizes, stride: Sizes, dilation: Sizes, reach: Pairs) -> Symbol:
    if any(max(pair) >= k for pair, k in zip(reach, kernel, strict=True)):
        # MaxPool's own padding must be smaller than its kernel.
        x = node("Pad", x, pads(((0, 0), (0, 0), *reach)), -math.inf)
        reach = ((0, 0),) * len(kernel)
    return node(
        "MaxPool", x, kernel_shape=kernel, strides=stride, dilations=dilation, pads=pads(reach)
    )


def avg_pool2d(
    x: Symbol,
    *,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    reach: Pairs,
    count_padding: bool,
    divisor: Symbol,
) -> Symbol:
    window = {"kernel_shape": kernel, "strides": stride, "pads": pads(reach)}
    y = node("AveragePool", x, count_include_pad=int(count_padding), **window)
    if not count_padding or reach == padding:
        return y
    # The padding counts toward the mean, but the cells that ceil_mode adds do not.
    return node("Div", y, node("Div", divisor, float(math.prod(kernel))))


max_pool1d = max_pool3d = max_pool2d
avg_pool1d = avg_pool3d = avg_pool2d


def global_avg_pool(x: Symbol) -> Symbol:
    return node("Flatten", node("GlobalAveragePool", x))
