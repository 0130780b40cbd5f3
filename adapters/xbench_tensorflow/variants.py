"""Holds other ways to write some ops in TensorFlow. `choices.py` says when each applies."""

from math import inf
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.convolutions import conv2d
from xbench_tensorflow.kernels.shared import Pairs, Sizes


def pad_first(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Tensor:
    none = (0, 0)
    return conv2d(
        tf.pad(x, (none, *padding, none) if channels_last else (none, none, *padding)),
        weight=weight,
        bias=bias,
        kernel=kernel,
        stride=stride,
        padding=(none, none),
        dilation=dilation,
        groups=groups,
        channels_last=channels_last,
    )


def einsum(*inputs: Tensor, heads: int, causal: bool, scale: float, value_size: int) -> Tensor:
    q, k, v = (tf.reshape(x, [*x.shape[:2], heads, -1]) for x in (inputs * 3)[:3])
    scores = tf.einsum("nqhd,nkhd->nhqk", q * scale, k)
    if causal:
        past = tf.range(q.shape[1])[:, None] >= tf.range(k.shape[1])
        scores += tf.where(past, tf.zeros((), q.dtype), tf.constant(-inf, q.dtype))
    y = tf.einsum("nhqk,nkhd->nqhd", tf.nn.softmax(scores), v)
    return tf.reshape(y, [*q.shape[:2], heads * value_size])
