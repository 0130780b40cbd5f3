"""Convolutions, pools and resizing."""

from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xbench_jax.kernels.shared import Pairs, Sizes, dimension_names, with_bias
from xbench_jax.kernels.windows import max_of_cells, on_image, padded


def conv2d(
    x: Array,
    *,
    weight: Array,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Array:
    dimensions = dimension_names(x, channels_last)
    sizes = x.shape[1:-1] if channels_last else x.shape[2:]
    if any(n < k and s > 1 for n, k, s in zip(sizes, weight.shape, stride, strict=False)):
        # XLA can abort on the input's gradient, if it pads such an axis itself.
        x, padding = padded(x, padding, channels_last), ((0, 0),) * len(sizes)
    y = lax.conv_general_dilated(x, weight, stride, padding, None, dilation, dimensions, groups)
    return with_bias(y, bias, channels_last)


conv1d = conv3d = conv2d


def conv_transpose2d(
    x: Array,
    *,
    weight: Array,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Array:
    # As lax.conv_transpose, which has no groups and by default does not flip the kernel.
    grouped = jnp.flip(weight, range(len(kernel))).reshape(*kernel, groups, -1, weight.shape[-1])
    weight = grouped.swapaxes(-3, -2).reshape(*kernel, grouped.shape[-2], -1)
    edges = [
        ((k - 1) * d - before, (k - 1) * d - after + extra)
        for k, d, (before, after), extra in zip(
            kernel, dilation, padding, output_padding, strict=True
        )
    ]
    dimensions = dimension_names(x, channels_last)
    y = lax.conv_general_dilated(
        x, weight, (1,) * len(kernel), edges, stride, dilation, dimensions, groups
    )
    return with_bias(y, bias, channels_last)


conv_transpose1d = conv_transpose3d = conv_transpose2d


def _pool(x: Array, start: float, combine: Any, window: Any, channels_last: bool) -> Array:
    kernel, stride, padding = window
    return lax.reduce_window(
        x,
        np.array(start, x.dtype),
        combine,
        on_image(kernel, 1, channels_last),
        on_image(stride, 1, channels_last),
        on_image(padding, (0, 0), channels_last),
    )


def max_pool2d(
    x: Array, *, kernel: Sizes, stride: Sizes, dilation: Sizes, reach: Pairs, channels_last: bool
) -> Array:
    if max(dilation) == 1:
        return _pool(x, -np.inf, lax.max, (kernel, stride, reach), channels_last)
    # A dilated window has no gradient, so each cell of the kernel is a slice.
    return max_of_cells(
        x, kernel=kernel, stride=stride, dilation=dilation, reach=reach, channels_last=channels_last
    )


max_pool1d = max_pool3d = max_pool2d


def avg_pool2d(
    x: Array, *, kernel: Sizes, stride: Sizes, reach: Pairs, divisor: Array, channels_last: bool
) -> Array:
    total = _pool(x, 0, lax.add, (kernel, stride, reach), channels_last)
    return total / (divisor[..., None] if channels_last else divisor)


avg_pool1d = avg_pool3d = avg_pool2d


def global_avg_pool(x: Array, *, channels_last: bool) -> Array:
    return x.mean(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))


def _by_axis(tables: Any, channels_last: bool) -> Any:
    return enumerate((table for table in tables if table is not None), 1 if channels_last else 2)


def _mixed(x: Array, tables: Any, channels_last: bool) -> Array:
    for axis, matrix in _by_axis(tables, channels_last):
        x = jnp.moveaxis(jnp.tensordot(x, matrix, (axis, 1)), -1, axis)
    return x


def adaptive_avg_pool2d(
    x: Array,
    *,
    size: Sizes,
    channels_last: bool,
    columns: Array,
    rows: Any = None,
    planes: Any = None,
) -> Array:
    cells, left_over = zip(
        *map(divmod, x.shape[1:-1] if channels_last else x.shape[2:], size), strict=True
    )
    if any(left_over):
        return _mixed(x, (planes, rows, columns), channels_last)
    return _pool(x, 0, lax.add, (cells, cells, ((0, 0),) * len(size)), channels_last) / prod(cells)


def adaptive_max_pool2d(
    x: Array,
    *,
    size: Sizes,
    channels_last: bool,
    columns: Array,
    rows: Any = None,
    planes: Any = None,
) -> Array:
    cells, left_over = zip(
        *map(divmod, x.shape[1:-1] if channels_last else x.shape[2:], size), strict=True
    )
    if not any(left_over):
        return _pool(x, -np.inf, lax.max, (cells, cells, ((0, 0),) * len(size)), channels_last)
    for axis, windows in _by_axis((planes, rows, columns), channels_last):
        x = x.take(windows, axis, mode="clip").max(axis + 1)
    return x


adaptive_avg_pool1d = adaptive_avg_pool3d = adaptive_avg_pool2d
adaptive_max_pool1d = adaptive_max_pool3d = adaptive_max_pool2d


def upsample(x: Array, *, output_shape: Sizes, method: str) -> Array:
    return jax.image.resize(x, output_shape, method)


def interpolate(
    x: Array,
    *,
    method: str,
    align_corners: bool,
    output_shape: Sizes,
    channels_last: bool,
    columns: Array,
    rows: Any = None,
    planes: Any = None,
) -> Array:
    tables = (planes, rows, columns)
    if method.startswith("nearest"):
        for axis, cells in _by_axis(tables, channels_last):
            x = x.take(cells, axis, mode="clip")
        return x
    if method == "linear" and not align_corners:
        return jax.image.resize(x, output_shape, method, antialias=False)
    return _mixed(x, tables, channels_last)


def pixel_shuffle(
    x: Array, *, upscale_factor: int, output_shape: Sizes, channels_last: bool
) -> Array:
    block = (upscale_factor,) * 2
    if channels_last:
        return x.reshape(*x.shape[:3], -1, *block).transpose(0, 1, 4, 2, 5, 3).reshape(output_shape)
    return (
        x.reshape(len(x), -1, *block, *x.shape[2:])
        .transpose(0, 1, 4, 2, 5, 3)
        .reshape(output_shape)
    )


def pixel_unshuffle(
    x: Array, *, downscale_factor: int, output_shape: Sizes, channels_last: bool
) -> Array:
    height, width = output_shape[1:3] if channels_last else output_shape[2:]
    cells = (height, downscale_factor, width, downscale_factor)
    blocks = x.reshape(len(x), *cells, -1) if channels_last else x.reshape(len(x), -1, *cells)
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(output_shape)
