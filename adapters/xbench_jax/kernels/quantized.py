"""Implements quantized layers in JAX. `weight` holds the integers and the scales, and for int8 also
each output's sum of integers."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import Pairs, Sizes, dimension_names, per_channel, with_bias
from xbench_jax.kernels.windows import on_image


def _quantize_signed(x: Array) -> tuple[Array, Array, Array]:
    """Return `x` in int8, with its scale and zero point. XLA would widen unsigned bytes."""
    x = x.astype(jnp.float32)
    low, high = jnp.minimum(x.min(), 0), jnp.maximum(x.max(), 0)
    scale = jnp.where(high > low, (high - low) / 255, 1)
    zero = jnp.round(-low / scale) - 128
    quantized_x = jnp.clip(jnp.round(x / scale) + zero, -128, 127)
    return quantized_x.astype(jnp.int8), scale, zero.astype(jnp.int32)


def dense_int8(x: Array, *, weight: Any, bias: Any) -> Array:
    integers, scales, sums = weight
    quantized_x, scale, zero = _quantize_signed(x.reshape(-1, x.shape[-1]))
    # For a lone row XLA widens the weight, which takes several times as long as a second row.
    rows = jnp.pad(quantized_x, ((0, 1), (0, 0))) if len(quantized_x) == 1 else quantized_x
    products = jnp.matmul(rows, integers, preferred_element_type=jnp.int32)[: len(quantized_x)]
    y = ((products - zero * sums) * (scale * scales)).astype(x.dtype)
    return with_bias(y, bias, True).reshape(*x.shape[:-1], -1)


def dense_int4(x: Array, *, weight: Any, bias: Any) -> Array:
    pairs, scales = weight
    nibbles = jnp.stack([pairs & 15, pairs >> 4], 1).reshape(len(scales), -1, scales.shape[1])
    wide = ((nibbles.astype(jnp.float32) - 8) * scales[:, None]).astype(x.dtype)
    wide = wide.reshape(-1, scales.shape[1])
    return with_bias(x @ wide, bias, True)


def conv2d_int8(
    x: Array,
    *,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Array:
    integers, scales, sums = weight
    quantized_x, scale, zero = _quantize_signed(x)
    edges = [(*pair, 0) for pair in on_image(padding, (0, 0), channels_last)]
    products = lax.conv_general_dilated(
        lax.pad(quantized_x, zero.astype(jnp.int8), edges),
        integers,
        stride,
        "VALID",
        None,
        dilation,
        dimension_names(x, channels_last),
        groups,
        preferred_element_type=jnp.int32,
    )
    sums, scales = (per_channel(vector, x, channels_last) for vector in (sums, scales))
    y = ((products - zero * sums) * (scale * scales)).astype(x.dtype)
    return with_bias(y, bias, channels_last)


conv1d_int8 = conv3d_int8 = conv2d_int8
