"""Implements matrix products, embeddings, and layers without an input, in TensorFlow."""

from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import Sizes, reshaped, with_bias


def dense(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    if len(x.shape) == 2:
        return with_bias(tf.matmul(x, weight), bias, True)
    # This is one large product. With broadcasting, the weight's gradient is computed per sample.
    y = with_bias(tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), weight), bias, True)
    return reshaped(y, x, -1, weight.shape[1])


def grouped_dense(x: Tensor, ids: Tensor, *, weight: Tensor, experts: int, capacity: int) -> Tensor:
    batch, _, features = x.shape
    one_hot_ids = tf.one_hot(ids, experts, dtype=ids.dtype)
    earlier = tf.reduce_sum(tf.cumsum(one_hot_ids, 1) * one_hot_ids, 2) - 1
    slots = experts * batch * capacity
    slot = (ids * batch + tf.range(batch, dtype=ids.dtype)[:, None]) * capacity + earlier
    slot = tf.where(earlier < capacity, slot, slots)  # An extra slot takes the overflow.
    rows = tf.math.unsorted_segment_sum(x, slot, slots + 1)[:-1]
    y = tf.matmul(tf.reshape(rows, (experts, -1, features)), weight, transpose_b=True)
    return tf.gather(tf.pad(tf.reshape(y, (slots, -1)), ((0, 1), (0, 0))), slot)


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return tf.matmul(a, b, transpose_a, transpose_b)


def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return tf.einsum(equation, *inputs)


def embedding(ids: Tensor, *, weight: Tensor) -> Tensor:
    return tf.gather(weight, ids)


def parameter(*, weight: Tensor, output_shape: Sizes) -> Tensor:
    return tf.broadcast_to(weight, output_shape)


constant = parameter
