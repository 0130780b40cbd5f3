"""Holds the types and helpers that several families of JAX kernels share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Kernel = Callable[..., Any]


def widened(x: Array) -> Array:
    """Cast to float32 at least, as the other frameworks' fused kernels do for statistics."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def has_cudnn() -> bool:
    return "cuda" in jax.devices()[0].client.platform_version


def per_channel(vector: Array, x: Array, channels_last: bool) -> Array:
    return vector if channels_last else vector.reshape(-1, *[1] * (x.ndim - 2))


def with_bias(y: Array, bias: Any, channels_last: bool) -> Array:
    if bias is None:
        return y
    if y.dtype.itemsize > 2 or jax.default_backend() != "cpu":
        return y + per_channel(bias, y, channels_last)
    # Otherwise the CPU sums the bias's gradient in 16 bits, and comes out far off.
    return (widened(y) + per_channel(widened(bias), y, channels_last)).astype(y.dtype)


def dimension_names(x: Array, channels_last: bool) -> tuple[str, str, str]:
    spatial = "DHW"[2 - x.ndim :]
    image = f"N{spatial}C" if channels_last else f"NC{spatial}"
    return image, f"{spatial}IO", image
