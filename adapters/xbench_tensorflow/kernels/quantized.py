"""Implements quantized layers in TensorFlow. `weight` holds the integers, the scales, and each
output's sum of integers."""

from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.linear import dense
from xbench_tensorflow.kernels.shared import Pairs, Sizes, reshaped, with_bias


def _quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `x` quantized to 0..255 but held as floats, with its scale and zero point."""
    x = tf.cast(x, tf.float32)
    low, high = tf.minimum(tf.reduce_min(x), 0), tf.maximum(tf.reduce_max(x), 0)
    scale = tf.where(high > low, (high - low) / 255, 1.0)
    zero = tf.round(-low / scale)
    return tf.clip_by_value(tf.round(x / scale) + zero, 0, 255), scale, zero


def _unsigned(quantized_x: Tensor) -> Tensor:
    return tf.bitcast(tf.cast(quantized_x, tf.uint8), tf.quint8)


def _scaled(products: Tensor, scales: Tensor, dtype: Any, bias: Any) -> Tensor:
    y = tf.cast(tf.bitcast(products, tf.int32), tf.float32) * scales
    return with_bias(tf.cast(y, dtype), bias, True)


def dense_int8(x: Tensor, *, weight: Any, bias: Any, units: int, mode: str) -> Tensor:
    integers, scales, sums = weight
    quantized_x, scale, zero = _quantize(tf.reshape(x, [-1, x.shape[-1]]))
    if mode == "compile":  # XLA has no kernels for the quantized dtypes.
        products = tf.matmul(tf.cast(quantized_x - 128, tf.int8), integers, output_type=tf.int32)
        products -= tf.cast(zero - 128, tf.int32) * sums
    else:  # With ranges that are 255 wide, each integer step is worth 1.
        products = tf.raw_ops.QuantizedMatMul(
            a=_unsigned(quantized_x),
            b=integers,
            min_a=-zero,
            max_a=255 - zero,
            min_b=-128,
            max_b=127,
        ).out
    return reshaped(_scaled(products, scale * scales, x.dtype, bias), x, -1, units)


def dense_int4(x: Tensor, *, weight: Any, bias: Any) -> Tensor:
    pairs, scales, _ = weight
    nibbles = tf.stack([tf.bitwise.bitwise_and(pairs, 15), tf.bitwise.right_shift(pairs, 4)], 1)
    groups = tf.reshape(tf.cast(nibbles, tf.float32) - 8, (scales.shape[0], -1, scales.shape[1]))
    wide = tf.reshape(groups * scales[:, None], (-1, scales.shape[1]))
    return dense(x, weight=tf.cast(wide, x.dtype), bias=bias)


def conv2d_int8(x: Tensor, *, weight: Any, bias: Any, stride: Sizes, padding: Pairs) -> Tensor:
    integers, scales, _ = weight
    quantized_x, scale, zero = _quantize(tf.pad(x, [(0, 0), *padding, (0, 0)]))
    products = tf.raw_ops.QuantizedConv2D(
        input=_unsigned(quantized_x),
        filter=integers,
        min_input=-zero,
        max_input=255 - zero,
        min_filter=-128,
        max_filter=127,
        strides=(1, *stride, 1),
        padding="VALID",
    ).output
    return _scaled(products, scale * scales, x.dtype, bias)


def conv1d_int8(x: Tensor, *, weight: Any, bias: Any, stride: Sizes, padding: Pairs) -> Tensor:
    """Convolve as an image of one row, for which the vertical stride does not matter."""
    integers, scales, sums = weight
    y = conv2d_int8(
        tf.expand_dims(x, 1),
        weight=(tf.expand_dims(integers, 0), scales, sums),
        bias=bias,
        stride=(stride[0], stride[0]),
        padding=((0, 0), *padding),
    )
    return tf.squeeze(y, 1)
