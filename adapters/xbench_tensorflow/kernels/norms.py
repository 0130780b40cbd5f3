"""Implements normalization layers in TensorFlow."""

from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import Kernel, Sizes, data_format, per_channel, widened


def batch_norm(
    x: Tensor,
    *,
    weight: Any,
    bias: Any,
    affine: bool,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
    frozen: bool,
    channels_last: bool,
) -> Any:
    if not affine:
        weight, bias = tf.ones_like(running_mean), tf.zeros_like(running_mean)
    scale, offset, mean, variance = map(widened, (weight, bias, running_mean, running_var))
    channels = weight.shape[0]
    shape = [-1, 1, 1, channels] if channels_last else [x.shape[0], channels, 1, -1]
    image = x if len(x.shape) == 4 else tf.reshape(x, shape)
    if x.dtype != tf.float64:
        y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=image,
            scale=scale,
            offset=offset,
            mean=mean,
            variance=variance,
            epsilon=eps,
            exponential_avg_factor=momentum,
            data_format=data_format(image, channels_last),
            is_training=not frozen,
        )
    else:  # The fused kernel has no float64.
        axes = [0, 1, 2] if channels_last else [0, 2, 3]
        moments = (mean, variance) if frozen else tf.nn.moments(image, axes)
        vectors = (per_channel(v, image, channels_last) for v in (*moments, offset, scale))
        y = tf.nn.batch_normalization(image, *vectors, eps)
        count = x.shape.num_elements() // channels
        mean += momentum * (moments[0] - mean)
        variance += momentum * (moments[1] * count / max(count - 1, 1) - variance)
    y = y if len(x.shape) == 4 else tf.reshape(y, x.shape)
    return y if frozen else (y, tf.cast(mean, weight.dtype), tf.cast(variance, weight.dtype))


def _scaled(y: Tensor, weight: Any, bias: Any, broadcast: Kernel) -> Tensor:
    y = y if weight is None else y * broadcast(widened(weight))
    return y if bias is None else y + broadcast(widened(bias))


def _on_axes(weight: Tensor, x: Tensor, axes: Sizes) -> Tensor:
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)][axes[0] :]
    return weight if len(shape) == len(axes) else tf.reshape(weight, shape)


def layer_norm(x: Tensor, *, weight: Any, bias: Any, axes: Sizes, eps: float) -> Tensor:
    wide = widened(x)
    mean, variance = tf.nn.moments(wide, axes, keepdims=True)
    normalized = (wide - mean) * tf.math.rsqrt(variance + eps)
    return tf.cast(_scaled(normalized, weight, bias, partial(_on_axes, x=x, axes=axes)), x.dtype)


def rms_norm(x: Tensor, *, weight: Any, axes: Sizes, eps: float) -> Tensor:
    wide = widened(x)
    normalized = wide * tf.math.rsqrt(tf.reduce_mean(tf.square(wide), axes, keepdims=True) + eps)
    return tf.cast(_scaled(normalized, weight, None, partial(_on_axes, x=x, axes=axes)), x.dtype)


def group_norm(
    x: Tensor, *, weight: Any, bias: Any, groups: int, eps: float, affine: bool, channels_last: bool
) -> Tensor:
    shape = [-1, groups, x.shape[-1] // groups] if channels_last else [groups, -1]
    grouped = tf.reshape(widened(x), [x.shape[0], *shape])
    mean, variance = tf.nn.moments(grouped, [1, 3] if channels_last else [2], keepdims=True)
    normalized = tf.reshape((grouped - mean) * tf.math.rsqrt(variance + eps), x.shape)
    broadcast = partial(per_channel, x=x, channels_last=channels_last)
    return tf.cast(_scaled(normalized, weight, bias, broadcast), x.dtype)


instance_norm = group_norm


def local_response_norm(x: Tensor, *, size: int, alpha: float, beta: float, k: float) -> Tensor:
    if x.dtype == tf.float32:
        return tf.nn.local_response_normalization(x, size // 2, k, alpha / size, beta)
    # The library's kernel and its gradient exist together only for float32.
    squares = tf.pad(x * x, [[0, 0]] * 3 + [[size // 2] * 2])
    total = tf.add_n([squares[..., shift : shift + x.shape[3]] for shift in range(size)])
    return x * (k + alpha / size * total) ** -beta
