"""Implements ops that only move values, such as reshape and pad, in TensorFlow."""

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import Kernel, Pairs

reshape: Kernel = lambda x, *, output_shape: tf.reshape(x, output_shape)
flatten = reshape_batch = reshape
transpose: Kernel = lambda x, *, axes: tf.transpose(x, axes)
# TensorFlow's tensors are always contiguous, and never written to.
contiguous: Kernel = lambda x: tf.identity(x)
clone = contiguous
concat: Kernel = lambda *inputs, axis: tf.concat(inputs, axis)
expand: Kernel = lambda x, *, output_shape: tf.broadcast_to(x, output_shape)
tile: Kernel = lambda x, *, dims: tf.tile(x, (1, *dims))
repeat_interleave: Kernel = lambda x, *, repeats, axis: tf.repeat(x, repeats, axis)
flip: Kernel = lambda x, *, axes: tf.reverse(x, axes)
roll: Kernel = lambda x, *, shifts, axes: tf.roll(x, shifts, axes)
tril: Kernel = lambda x, *, diagonal: tf.where(_diagonals(x) <= diagonal, x, tf.zeros((), x.dtype))
triu: Kernel = lambda x, *, diagonal: tf.where(_diagonals(x) >= diagonal, x, tf.zeros((), x.dtype))


def _diagonals(x: Tensor) -> Tensor:
    return tf.range(x.shape[-1]) - tf.range(x.shape[-2])[:, None]


def slice(x: Tensor, *, axis: int, start: int, stop: int, step: int) -> Tensor:
    begin, end = [0] * axis + [start], [*x.shape[:axis], stop]
    return tf.strided_slice(x, begin, end, [1] * axis + [step])


def pad(x: Tensor, *, padding: Pairs, value: float, padding_mode: str) -> Tensor:
    if padding_mode == "constant":
        return tf.pad(x, [(0, 0), *padding], constant_values=value)
    if padding_mode == "reflect":
        return tf.pad(x, [(0, 0), *padding], "REFLECT")
    for axis, (before, after) in enumerate(padding, 1):
        size, cells = x.shape[axis], range(-before, x.shape[axis] + after)
        wraps = padding_mode == "circular"
        sources = [cell % size if wraps else min(max(cell, 0), size - 1) for cell in cells]
        x = tf.gather(x, sources, axis=axis) if before or after else x
    return x
