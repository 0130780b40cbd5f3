"""Holds the sliding-window helpers that JAX's convolutions, pools and their variants share."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from xbench_jax.kernels.shared import Pairs, Sizes


def on_image(spatial: Any, other: Any, channels_last: bool) -> tuple[Any, ...]:
    """Return one entry per axis of an image, with `other` for the batch and the channels."""
    return (other, *spatial, other) if channels_last else (other, other, *spatial)


def padded(x: Array, padding: Any, channels_last: bool, value: float = 0) -> Array:
    return jnp.pad(x, on_image(padding, (0, 0), channels_last), constant_values=value)


def cells(
    x: Array, kernel: Sizes, stride: Sizes, dilation: Sizes, channels_last: bool
) -> list[Array]:
    """Return one slice of `x` per kernel position, holding its value in every window."""
    found = []
    for cell in np.ndindex(*kernel):
        cuts = (
            slice(i * d, (i + 1 - k) * d or None, s)
            for i, k, s, d in zip(cell, kernel, stride, dilation, strict=True)
        )
        found.append(x[on_image(cuts, slice(None), channels_last)])
    return found


def max_of_cells(
    x: Array, *, kernel: Sizes, stride: Sizes, dilation: Sizes, reach: Pairs, channels_last: bool
) -> Array:
    slices = cells(
        padded(x, reach, channels_last, -np.inf), kernel, stride, dilation, channels_last
    )
    return reduce(lambda first, later: jnp.where(first >= later, first, later), slices)
