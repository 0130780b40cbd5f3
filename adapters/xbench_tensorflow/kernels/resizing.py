"""Implements adaptive pools, interpolation and pixel shuffles in TensorFlow."""

from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.pools import _avg_pool, max_pool2d
from xbench_tensorflow.kernels.shared import (
    Sizes,
    moved,
    widened,
)


def _by_axis(tables: Any, channels_last: bool) -> Any:
    return enumerate((table for table in tables if table is not None), 1 if channels_last else 2)


def _resampled(x: Tensor, tables: Any, channels_last: bool) -> Tensor:
    """Resample each spatial axis of `x` by multiplying it with that axis's matrix."""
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
        return _resampled(x, (planes, rows, columns), channels_last)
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
    return _resampled(x, tables, channels_last)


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
