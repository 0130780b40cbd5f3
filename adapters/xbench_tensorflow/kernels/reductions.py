"""Implements reductions and cumulative ops in TensorFlow."""

import math

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import (
    Kernel,
    Sizes,
    in_float32,
    mean_of,
    on_axis,
    widened,
)


def _variance(x: Tensor, axes: Sizes, keep_axes: bool, correction: int) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    return tf.math.reduce_variance(x, axes, keep_axes) * (count / (count - correction))


def _norm(x: Tensor, axes: Sizes, keep_axes: bool, p: float) -> Tensor:
    if p == 2:
        return tf.math.reduce_euclidean_norm(x, axes, keep_axes)
    return tf.reduce_sum(tf.abs(x) ** p, axes, keep_axes) ** (1 / p)


def _scan_by_doubling(combine: Kernel, x: Tensor, axis: int) -> Tensor:
    """Compute a cumulative op that has no kernel, in passes that each double the distance."""
    for power in range((x.shape[axis] - 1).bit_length()):
        reach = 2**power
        rest = combine(on_axis(x, axis, reach, None), on_axis(x, axis, None, -reach))
        x = tf.concat([on_axis(x, axis, None, reach), rest], axis)
    return x


def _index_kernel(find: Kernel) -> Kernel:
    return lambda x, *, axis, output_shape: tf.reshape(find(x, axis), output_shape)


mean: Kernel = lambda x, *, axes, keep_axes: mean_of(x, axes, keep_axes)
sum: Kernel = lambda x, *, axes, keep_axes: in_float32(tf.reduce_sum, x, axes, keep_axes)
prod: Kernel = lambda x, *, axes, keep_axes: in_float32(tf.reduce_prod, x, axes, keep_axes)
amax: Kernel = lambda x, *, axes, keep_axes: tf.reduce_max(x, axes, keep_axes)
amin: Kernel = lambda x, *, axes, keep_axes: tf.reduce_min(x, axes, keep_axes)
logsumexp: Kernel = lambda x, *, axes, keep_axes: in_float32(
    tf.reduce_logsumexp, x, axes, keep_axes
)
var: Kernel = lambda x, *, axes, keep_axes, correction: in_float32(
    _variance, x, axes, keep_axes, correction
)
std: Kernel = lambda x, *, axes, keep_axes, correction: tf.cast(
    tf.sqrt(_variance(widened(x), axes, keep_axes, correction)), x.dtype
)
norm: Kernel = lambda x, *, axes, keep_axes, p: in_float32(_norm, x, axes, keep_axes, p)
any: Kernel = lambda x, *, axes, keep_axes: tf.reduce_any(x, axes, keep_axes)
all: Kernel = lambda x, *, axes, keep_axes: tf.reduce_all(x, axes, keep_axes)
argmax = _index_kernel(tf.argmax)
argmin = _index_kernel(tf.argmin)
cumsum: Kernel = lambda x, *, axis: in_float32(tf.cumsum, x, axis)
cumprod: Kernel = lambda x, *, axis: in_float32(tf.math.cumprod, x, axis)
logcumsumexp: Kernel = lambda x, *, axis: in_float32(tf.math.cumulative_logsumexp, x, axis)
cummax: Kernel = lambda x, *, axis: _scan_by_doubling(tf.maximum, x, axis)
cummin: Kernel = lambda x, *, axis: _scan_by_doubling(tf.minimum, x, axis)
