"""Implements adaptive pools, interpolation and pixel shuffles in JAX."""

from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xbench_jax.kernels.pools import _pool
from xbench_jax.kernels.shared import Sizes


def _by_axis(tables: Any, channels_last: bool) -> Any:
    return enumerate((table for table in tables if table is not None), 1 if channels_last else 2)


def _resampled(x: Array, tables: Any, channels_last: bool) -> Array:
    """Resample each spatial axis of `x` by multiplying it with that axis's matrix."""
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
        return _resampled(x, (planes, rows, columns), channels_last)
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
    return _resampled(x, tables, channels_last)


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
