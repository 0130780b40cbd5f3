"""Holds the types and helpers that several families of TensorFlow kernels share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Kernel = Callable[..., Any]


@cache
def on_gpu() -> bool:
    """Return whether the target runs on a GPU. A worker sees only its target's device."""
    return bool(tf.config.get_visible_devices("GPU"))


def widened(x: Tensor) -> Tensor:
    """Cast to float32 at least, which statistics need."""
    return x if x.dtype == tf.float64 else tf.cast(x, tf.float32)


def mean_of(x: Tensor, *axes: Any) -> Tensor:
    # In float16, TensorFlow's own sum overflows long before the mean would.
    if x.dtype == tf.float16:
        return tf.cast(tf.reduce_mean(widened(x), *axes), x.dtype)
    return tf.reduce_mean(x, *axes)


def data_format(x: Tensor, channels_last: bool) -> str:
    spatial = "DHW"[2 - len(x.shape) :]
    return f"N{spatial}C" if channels_last else f"NC{spatial}"


def per_channel(vector: Tensor, x: Tensor, channels_last: bool) -> Tensor:
    return vector if channels_last else tf.reshape(vector, [-1, *[1] * (len(x.shape) - 2)])


def with_bias(y: Tensor, bias: Any, channels_last: bool) -> Tensor:
    if bias is None:
        return y
    layout = "N...C" if channels_last else "NC..."
    if y.dtype != tf.bfloat16 or on_gpu():
        return tf.nn.bias_add(y, bias, layout)
    # Otherwise the CPU sums the bias's gradient in bfloat16, and comes out far off.
    return tf.cast(tf.nn.bias_add(widened(y), widened(bias), layout), y.dtype)


def in_float32(function: Kernel, x: Tensor, *others: Any, **keywords: Any) -> Tensor:
    """Run `function` in float32 if `x` has 16 bits, where a kernel is missing or rounds sums."""
    if x.dtype.size > 2:
        return function(x, *others, **keywords)
    return tf.cast(function(widened(x), *others, **keywords), x.dtype)


def moved(x: Tensor, source: int, place: int) -> Tensor:
    """Move the axis `source` of `x` to `place`."""
    axes = list(range(len(x.shape)))
    axes.insert(place % len(axes), axes.pop(source))
    return x if axes == sorted(axes) else tf.transpose(x, axes)


def on_axis(x: Tensor, axis: int, start: Any, stop: Any, step: Any = None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


def sizes(x: Tensor) -> list[Any]:
    """Return the size of each axis: a number if it is static, and a tensor if it is dynamic."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def reshaped(y: Tensor, like: Tensor, kept: int, *last: int) -> Tensor:
    """Reshape `y` to the first `kept` sizes of `like`, followed by the sizes in `last`."""
    return tf.reshape(y, [*sizes(like)[:kept], *last])


def on_image(spatial: Any, other: Any, channels_last: bool) -> list[Any]:
    """Return one entry per axis of an image, with `other` for the batch and the channels."""
    return [other, *spatial, other] if channels_last else [other, other, *spatial]


def named_padding(x: Tensor, span: Any, stride: Sizes, padding: Pairs, channels_last: bool) -> Any:
    """Return "VALID" or "SAME" if one fits, as more kernels take those, or else explicit pairs."""
    if not any(map(any, padding)):
        return "VALID"
    sizes = x.shape[1:-1] if channels_last else x.shape[2:]
    totals = [
        max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, span, stride, strict=True)
    ]
    if padding == tuple((total // 2, total - total // 2) for total in totals):
        return "SAME"
    return on_image(map(list, padding), [0, 0], channels_last)
