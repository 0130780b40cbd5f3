"""Implements convolutions and transposed convolutions in JAX."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import Pairs, Sizes, dimension_names, with_bias
from xbench_jax.kernels.windows import padded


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
    # This follows lax.conv_transpose, which has no groups and by default does not flip the kernel.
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
