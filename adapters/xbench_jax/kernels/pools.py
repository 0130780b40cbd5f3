"""Implements max and average pooling in JAX."""

from typing import Any

import numpy as np
from jax import Array, lax

from xbench_jax.kernels.shared import Pairs, Sizes
from xbench_jax.kernels.windows import max_of_cells, on_image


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
