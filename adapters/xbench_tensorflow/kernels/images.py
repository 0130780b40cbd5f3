"""Convolutions, pools and resizing."""

from functools import partial, reduce
from itertools import product
from math import inf, prod
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import (
    Pairs,
    Sizes,
    data_format,
    in_float32,
    mean_of,
    moved,
    widened,
    with_bias,
)


def _on_image(spatial: Any, other: Any, channels_last: bool) -> list[Any]:
    """One entry per axis of an image, with `other` for the batch and the channels."""
    return [other, *spatial, other] if channels_last else [other, other, *spatial]


def _padding(x: Tensor, span: Any, stride: Sizes, padding: Pairs, channels_last: bool) -> Any:
    """VALID or SAME where one of them is meant, as more kernels take those; else the list."""
    if not any(map(any, padding)):
        return "VALID"
    sizes = x.shape[1:-1] if channels_last else x.shape[2:]
    totals = [
        max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, span, stride, strict=True)
    ]
    if padding == tuple((total // 2, total - total // 2) for total in totals):
        return "SAME"
    return _on_image(map(list, padding), [0, 0], channels_last)


def conv2d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Tensor:
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    edges, layout = _padding(x, span, stride, padding, channels_last), data_format(x, channels_last)
    dilated = max(dilation) > 1 and max(stride) == 1
    depthwise = groups > 1 and weight.shape[2] == 1 and stride[0] == stride[1]
    depthwise = depthwise and (dilated or max(dilation) == 1)
    # With a list, these have no CPU kernel, or crash the graph optimizer.
    if isinstance(edges, list) and (dilated or groups > 1):
        x, edges = tf.pad(x, edges), "VALID"
    if depthwise:
        weight = tf.reshape(weight, [*kernel, groups, -1])
        strides = _on_image(stride, 1, channels_last)
        y = tf.nn.depthwise_conv2d(x, weight, strides, edges, layout, dilation)
    elif dilated:  # on the CPU, only this call has a gradient
        y = tf.nn.convolution(x, weight, stride, edges, layout, dilation)
    else:
        y = tf.nn.conv2d(x, weight, stride, edges, layout, dilation)
    if groups > 1 and not depthwise:
        # This costs nothing, and stops a fusion with the next op into a kernel that has no groups.
        y = tf.ensure_shape(y, y.shape)
    return with_bias(y, bias, channels_last)


def conv1d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Tensor:
    # As tf.nn.conv1d does, which takes no explicit padding.
    height = 1 if channels_last else 2
    y = conv2d(
        tf.expand_dims(x, height),
        weight=tf.expand_dims(weight, 0),
        bias=bias,
        kernel=(1, *kernel),
        stride=stride * 2,
        padding=((0, 0), *padding),
        dilation=(1, *dilation),
        groups=groups,
        channels_last=channels_last,
    )
    return tf.squeeze(y, height)


def conv3d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    channels_last: bool,
) -> Tensor:
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    edges = _padding(x, span, stride, padding, channels_last)
    if isinstance(edges, list):
        x, edges = tf.pad(x, edges), "VALID"
    layout = data_format(x, channels_last)
    if max(stride) > 1 and max(dilation) > 1:  # only this call takes both
        strides, dilations = (_on_image(sizes, 1, channels_last) for sizes in (stride, dilation))
        y = tf.nn.conv3d(x, weight, strides, edges, layout, dilations)
    else:
        y = tf.nn.convolution(x, weight, stride, edges, layout, dilation)
    return with_bias(y, bias, channels_last)


def conv_transpose2d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    output_shape: Sizes,
    channels_last: bool,
) -> Tensor:
    edges = (
        _on_image(map(list, padding), [0, 0], channels_last) if any(map(any, padding)) else "VALID"
    )
    layout = data_format(x, channels_last)
    y = tf.nn.conv2d_transpose(x, weight, output_shape, stride, edges, layout, dilation)
    return with_bias(y, bias, channels_last)


def conv_transpose1d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    output_shape: Sizes,
    channels_last: bool,
) -> Tensor:
    height = 1 if channels_last else 2
    y = conv_transpose2d(
        tf.expand_dims(x, height),
        weight=weight[None],
        bias=bias,
        stride=(1, *stride),
        padding=((0, 0), *padding),
        dilation=(1, *dilation),
        output_shape=(*output_shape[:height], 1, *output_shape[height:]),
        channels_last=channels_last,
    )
    return tf.squeeze(y, height)


def conv_transpose3d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    output_shape: Sizes,
    channels_last: bool,
) -> Tensor:
    edges = _on_image(padding, (0, 0), channels_last)
    padded = [size + sum(pair) for size, pair in zip(output_shape, edges, strict=True)]
    y = tf.nn.conv3d_transpose(
        x, weight, padded, stride, "VALID", data_format(x, channels_last), dilation
    )
    return with_bias(
        tf.slice(y, [before for before, _ in edges], output_shape), bias, channels_last
    )


def max_pool2d(
    x: Tensor,
    *,
    kernel: Sizes,
    stride: Sizes,
    dilation: Sizes,
    reach: Pairs,
    channels_last: bool,
    mode: str,
) -> Tensor:
    if max(dilation) > 1:  # no kernel has it
        x = tf.pad(x, _on_image(reach, (0, 0), channels_last), constant_values=-inf)
        return reduce(tf.maximum, _cells(x, kernel, stride, dilation, channels_last))
    edges = _padding(x, kernel, stride, reach, channels_last)
    # Explicit padding exists only in two dimensions, and not in XLA.
    if isinstance(edges, list) and (mode == "compile" or len(kernel) != 2):
        x, edges = tf.pad(x, edges, constant_values=-inf), "VALID"
    if len(kernel) < 3:
        return tf.nn.max_pool(x, kernel, stride, edges, data_format(x, channels_last))
    # The 3-D kernel's gradient goes to every value within 1e-5 of the largest. So pool each plane,
    # and then across the planes.
    shape, first = list(x.shape), 0 if channels_last else 1
    pool = partial(tf.nn.max_pool2d, padding=edges, data_format="NHWC" if channels_last else "NCHW")
    planes = pool(tf.reshape(x, [*shape[:first], -1, *shape[first + 2 :]]), kernel[1:], stride[1:])
    area = list(planes.shape[first + 1 : first + 3])
    before, after = shape[: first + 2], shape[first + 4 :]
    y = pool(tf.reshape(planes, [*before, -1, *after]), (kernel[0], 1), (stride[0], 1))
    return tf.reshape(y, [*before[:-1], -1, *area, *after])


def _cells(x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes, channels_last: bool) -> Any:
    """For each cell of the kernel, its value in every window."""
    for cell in product(*map(range, kernel)):
        cuts = (
            slice(i * d, (i + 1 - k) * d or None, s)
            for i, k, s, d in zip(cell, kernel, stride, dilation, strict=True)
        )
        yield x[tuple(_on_image(cuts, slice(None), channels_last))]


def _avg_pool(x: Tensor, kernel: Sizes, stride: Sizes, edges: str, channels_last: bool) -> Tensor:
    if len(kernel) < 3:
        return tf.nn.avg_pool(x, kernel, stride, edges, data_format(x, channels_last))
    if x.dtype == tf.float64:  # there is no such kernel
        return tf.add_n(list(_cells(x, kernel, stride, (1, 1, 1), channels_last))) / prod(kernel)
    return in_float32(tf.nn.avg_pool3d, x, kernel, stride, edges, data_format(x, channels_last))


def avg_pool2d(
    x: Tensor,
    *,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    count_padding: bool,
    reach: Pairs,
    divisor: Tensor,
    channels_last: bool,
) -> Tensor:
    edges = _padding(x, kernel, stride, reach, channels_last)
    if edges == "VALID" or (edges == "SAME" and not count_padding and len(kernel) < 3):
        return _avg_pool(x, kernel, stride, edges, channels_last)
    padded = tf.pad(x, _on_image(reach, (0, 0), channels_last))
    y = _avg_pool(padded, kernel, stride, "VALID", channels_last)
    if count_padding and reach == padding:
        return y
    return y * (prod(kernel) / (divisor[..., None] if channels_last else divisor))


max_pool1d = max_pool3d = max_pool2d
avg_pool1d = avg_pool3d = avg_pool2d


def global_avg_pool(x: Tensor, *, channels_last: bool) -> Tensor:
    rank = len(x.shape)
    return mean_of(x, list(range(1, rank - 1) if channels_last else range(2, rank)))


def _by_axis(tables: Any, channels_last: bool) -> Any:
    return enumerate((table for table in tables if table is not None), 1 if channels_last else 2)


def _mixed(x: Tensor, tables: Any, channels_last: bool) -> Tensor:
    for axis, matrix in _by_axis(tables, channels_last):
        x = moved(tf.tensordot(x, matrix, (axis, 1)), -1, axis)
    return x


def adaptive_avg_pool2d(
    x: Tensor,
    *,
    size: Sizes,
    channels_last: bool,
    columns: Tensor,
    rows: Any = None,
    planes: Any = None,
) -> Tensor:
    cells, left_over = zip(
        *map(divmod, x.shape[1:-1] if channels_last else x.shape[2:], size), strict=True
    )
    if any(left_over):
        return _mixed(x, (planes, rows, columns), channels_last)
    return _avg_pool(x, cells, cells, "VALID", channels_last)


def adaptive_max_pool2d(
    x: Tensor,
    *,
    size: Sizes,
    channels_last: bool,
    mode: str,
    columns: Tensor,
    rows: Any = None,
    planes: Any = None,
) -> Tensor:
    cells, left_over = zip(
        *map(divmod, x.shape[1:-1] if channels_last else x.shape[2:], size), strict=True
    )
    if not any(left_over):
        return max_pool2d(
            x,
            kernel=cells,
            stride=cells,
            channels_last=channels_last,
            mode=mode,
            dilation=(1,) * len(size),
            reach=((0, 0),) * len(size),
        )
    for axis, windows in _by_axis((planes, rows, columns), channels_last):
        x = tf.reduce_max(tf.gather(x, windows, axis=axis), axis + 1)
    return x


adaptive_avg_pool1d = adaptive_avg_pool3d = adaptive_avg_pool2d
adaptive_max_pool1d = adaptive_max_pool3d = adaptive_max_pool2d


def upsample(x: Tensor, *, output_shape: Sizes, method: str) -> Tensor:
    return tf.cast(tf.image.resize(x, output_shape[1:3], method), x.dtype)


def interpolate(
    x: Tensor,
    *,
    size: Sizes,
    method: str,
    align_corners: bool,
    channels_last: bool,
    columns: Tensor,
    rows: Any = None,
    planes: Any = None,
) -> Tensor:
    tables = (planes, rows, columns)
    if method.startswith("nearest"):
        for axis, cells in _by_axis(tables, channels_last):
            x = tf.gather(x, cells, axis=axis)
        return x
    if method == "linear" and len(size) == 2 and channels_last and x.dtype != tf.float64:
        corners = {"align_corners": align_corners, "half_pixel_centers": not align_corners}
        return tf.cast(tf.raw_ops.ResizeBilinear(images=widened(x), size=size, **corners), x.dtype)
    return _mixed(x, tables, channels_last)


def pixel_shuffle(
    x: Tensor, *, upscale_factor: int, output_shape: Sizes, channels_last: bool
) -> Tensor:
    # tf.nn.depth_to_space takes the channels in another order.
    block = (-1, upscale_factor, upscale_factor)
    shape = (*x.shape[:3], *block) if channels_last else (x.shape[0], *block, *x.shape[2:])
    return tf.reshape(tf.transpose(tf.reshape(x, shape), (0, 1, 4, 2, 5, 3)), output_shape)


def pixel_unshuffle(
    x: Tensor, *, downscale_factor: int, output_shape: Sizes, channels_last: bool
) -> Tensor:
    height, width = output_shape[1:3] if channels_last else output_shape[2:]
    cells = (height, downscale_factor, width, downscale_factor)
    shape = (x.shape[0], *cells, -1) if channels_last else (x.shape[0], -1, *cells)
    return tf.reshape(tf.transpose(tf.reshape(x, shape), (0, 1, 3, 5, 2, 4)), output_shape)
