"""Convolutions, pools and resizing."""

import math
from typing import Any

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import (
    Pairs,
    Shapes,
    Sizes,
    moved,
    pads,
)


def conv2d(
    x: Symbol,
    *,
    weight: Symbol,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Symbol:
    window = {"strides": stride, "pads": pads(padding), "dilations": dilation}
    return node("Conv", x, weight, bias, group=groups, **window)


conv1d = conv3d = conv2d


def conv_transpose2d(
    x: Symbol,
    *,
    weight: Symbol,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Symbol:
    window = {"strides": stride, "pads": pads(padding), "dilations": dilation}
    return node(
        "ConvTranspose", x, weight, bias, group=groups, output_padding=output_padding, **window
    )


conv_transpose1d = conv_transpose3d = conv_transpose2d


def max_pool2d(x: Symbol, *, kernel: Sizes, stride: Sizes, dilation: Sizes, reach: Pairs) -> Symbol:
    if any(max(pair) >= k for pair, k in zip(reach, kernel, strict=True)):  # too much for the pool
        x, reach = (
            node("Pad", x, pads(((0, 0), (0, 0), *reach)), -math.inf),
            ((0, 0),) * len(kernel),
        )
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
    # The cells that ceil_mode adds are not counted, where the padding is.
    return node("Div", y, node("Div", divisor, float(math.prod(kernel))))


max_pool1d = max_pool3d = max_pool2d
avg_pool1d = avg_pool3d = avg_pool2d


def global_avg_pool(x: Symbol) -> Symbol:
    return node("Flatten", node("GlobalAveragePool", x))


def _by_axis(*tables: Any) -> Any:
    return enumerate((table for table in tables if table is not None), 2)


def _mixed(x: Symbol, rank: int, *tables: Any) -> Symbol:
    for axis, matrix in _by_axis(*tables):
        x = moved(
            node("MatMul", moved(x, rank, axis, -1), node("Transpose", matrix)), rank, -1, axis
        )
    return x


def adaptive_avg_pool2d(
    x: Symbol,
    *,
    size: Sizes,
    input_shapes: Shapes,
    columns: Symbol,
    rows: Any = None,
    planes: Any = None,
) -> Symbol:
    cells, left_over = zip(*map(divmod, input_shapes[0][2:], size), strict=True)
    if not any(left_over):
        return node("AveragePool", x, kernel_shape=cells, strides=cells)
    return _mixed(x, len(size) + 2, planes, rows, columns)


def adaptive_max_pool2d(
    x: Symbol,
    *,
    size: Sizes,
    input_shapes: Shapes,
    columns: Symbol,
    rows: Any = None,
    planes: Any = None,
) -> Symbol:
    cells, left_over = zip(*map(divmod, input_shapes[0][2:], size), strict=True)
    if not any(left_over):
        return node("MaxPool", x, kernel_shape=cells, strides=cells)
    for axis, windows in _by_axis(planes, rows, columns):
        x = node("ReduceMax", node("Gather", x, windows, axis=axis), (axis + 1,), keepdims=0)
    return x


adaptive_avg_pool1d = adaptive_avg_pool3d = adaptive_avg_pool2d
adaptive_max_pool1d = adaptive_max_pool3d = adaptive_max_pool2d


def upsample(x: Symbol, *, output_shape: Sizes, method: str) -> Symbol:
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    how = nearest if method == "nearest" else {"mode": "linear"}
    return node("Resize", x, None, None, output_shape, **how)


def interpolate(
    x: Symbol,
    *,
    method: str,
    align_corners: bool,
    output_shape: Sizes,
    columns: Symbol,
    rows: Any = None,
    planes: Any = None,
) -> Symbol:
    if method.startswith("nearest"):
        for axis, cells in _by_axis(planes, rows, columns):
            x = node("Gather", x, cells, axis=axis)
        return x
    if method == "area" or len(output_shape) == 3:
        return _mixed(x, len(output_shape), planes, rows, columns)
    grid = "align_corners" if align_corners else "half_pixel"
    return node(
        "Resize",
        x,
        None,
        None,
        output_shape,
        mode=method.removeprefix("bi"),
        coordinate_transformation_mode=grid,
    )


def pixel_shuffle(x: Symbol, *, upscale_factor: int) -> Symbol:
    return node("DepthToSpace", x, blocksize=upscale_factor, mode="CRD")


def pixel_unshuffle(x: Symbol, *, downscale_factor: int, output_shape: Sizes) -> Symbol:
    # SpaceToDepth gives the channels in another order.
    batch, _, height, width = output_shape
    blocks = node("Reshape", x, (batch, -1, height, downscale_factor, width, downscale_factor))
    return node("Reshape", node("Transpose", blocks, perm=(0, 1, 3, 5, 2, 4)), output_shape)
