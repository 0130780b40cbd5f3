"""Implements normalization layers in JAX."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xbench_jax.kernels.shared import Kernel, Sizes, per_channel, widened


def _moments(x: Array, axes: Any) -> tuple[Array, Array]:
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.square(x - mean).mean(axes, keepdims=True)


def _scaled(y: Array, weight: Any, bias: Any, broadcast: Kernel) -> Array:
    y = y if weight is None else y * broadcast(weight)
    return y if bias is None else y + broadcast(bias)


def batch_norm(
    x: Array,
    *,
    weight: Any,
    bias: Any,
    affine: bool,
    running_mean: Array,
    running_var: Array,
    momentum: float,
    eps: float,
    frozen: bool,
    channels_last: bool,
) -> Any:
    wide = widened(x)
    if frozen:
        mean, variance = (per_channel(v, x, channels_last) for v in (running_mean, running_var))
    else:
        mean, variance = _moments(
            wide, range(x.ndim - 1) if channels_last else (0, *range(2, x.ndim))
        )
    broadcast = partial(per_channel, x=x, channels_last=channels_last)
    scale = lax.rsqrt(variance + eps) * (broadcast(weight) if affine else 1)
    y = _scaled((wide - mean) * scale, None, bias, broadcast).astype(x.dtype)
    if frozen:
        return y
    count = x.size // running_mean.size
    new_mean = (1 - momentum) * running_mean + momentum * mean.ravel()
    new_var = (1 - momentum) * running_var + momentum * count / (count - 1) * variance.ravel()
    return y, new_mean.astype(running_mean.dtype), new_var.astype(running_mean.dtype)


def _on_axes(weight: Array, x: Array, axes: Sizes) -> Array:
    return jnp.expand_dims(weight, [axis for axis in range(x.ndim) if axis not in axes])


def layer_norm(x: Array, *, weight: Any, bias: Any, axes: Sizes, eps: float) -> Array:
    wide = widened(x)
    mean, variance = _moments(wide, axes)
    normalized = (wide - mean) * lax.rsqrt(variance + eps)
    return _scaled(normalized, weight, bias, partial(_on_axes, x=x, axes=axes)).astype(x.dtype)


def rms_norm(x: Array, *, weight: Any, axes: Sizes, eps: float) -> Array:
    wide = widened(x)
    normalized = wide * lax.rsqrt(jnp.square(wide).mean(axes, keepdims=True) + eps)
    return _scaled(normalized, weight, None, partial(_on_axes, x=x, axes=axes)).astype(x.dtype)


def group_norm(
    x: Array, *, weight: Any, bias: Any, groups: int, eps: float, affine: bool, channels_last: bool
) -> Array:
    shape = (len(x), -1, groups, x.shape[-1] // groups) if channels_last else (len(x), groups, -1)
    grouped = widened(x).reshape(shape)
    mean, variance = _moments(grouped, (1, 3) if channels_last else 2)
    normalized = ((grouped - mean) * lax.rsqrt(variance + eps)).reshape(x.shape)
    broadcast = partial(per_channel, x=x, channels_last=channels_last)
    return _scaled(normalized, weight, bias, broadcast).astype(x.dtype)


instance_norm = group_norm


def local_response_norm(
    x: Array, *, size: int, alpha: float, beta: float, k: float, channels_last: bool
) -> Array:
    window = (1, 1, 1, size) if channels_last else (1, size, 1, 1)
    total = lax.reduce_window(x * x, np.array(0, x.dtype), lax.add, window, (1, 1, 1, 1), "SAME")
    return x * (k + alpha / size * total) ** -beta
