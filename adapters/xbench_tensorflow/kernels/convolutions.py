"""Implements convolutions and transposed convolutions in TensorFlow."""

from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import (
    Pairs,
    Sizes,
    data_format,
    named_padding,
    on_image,
    with_bias,
)


def conv2d(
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
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    edges = named_padding(x, span, stride, padding, channels_last)
    layout = data_format(x, channels_last)
    dilated = max(dilation) > 1 and max(stride) == 1
    depthwise = groups > 1 and weight.shape[2] == 1 and stride[0] == stride[1]
    depthwise = depthwise and (dilated or max(dilation) == 1)
    # With explicit padding, these cases have no CPU kernel, or crash the graph optimizer.
    if isinstance(edges, list) and (dilated or groups > 1):
        x, edges = tf.pad(x, edges), "VALID"
    if depthwise:
        weight = tf.reshape(weight, [*kernel, groups, -1])
        strides = on_image(stride, 1, channels_last)
        y = tf.nn.depthwise_conv2d(x, weight, strides, edges, layout, dilation)
    elif dilated:  # On the CPU, only this call has a gradient.
        y = tf.nn.convolution(x, weight, stride, edges, layout, dilation)
    else:
        y = tf.nn.conv2d(x, weight, stride, edges, layout, dilation)
    if groups > 1 and not depthwise:
        # This costs nothing, and stops a fusion with the next op into a kernel that has no groups.
        y = tf.ensure_shape(y, y.shape)
    return with_bias(y, bias, channels_last)


def conv1d(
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
    # This runs in 2-D, as tf.nn.conv1d does. That function takes no explicit padding.
    height = 1 if channels_last else 2
    y = conv2d(
        tf.expand_dims(x, height),
        weight=tf.expand_dims(weight, 0),
        bias=bias,
        kernel=(1, *kernel),
        stride=stride * 2,
        padding=((0, 0), *padding),
        dilation=(1, *dilation),
        groups=groups,
        channels_last=channels_last,
    )
    return tf.squeeze(y, height)


def conv3d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    channels_last: bool,
) -> Tensor:
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    edges = named_padding(x, span, stride, padding, channels_last)
    if isinstance(edges, list):
        x, edges = tf.pad(x, edges), "VALID"
    layout = data_format(x, channels_last)
    if max(stride) > 1 and max(dilation) > 1:  # Only this call takes both a stride and a dilation.
        strides, dilations = (on_image(sizes, 1, channels_last) for sizes in (stride, dilation))
        y = tf.nn.conv3d(x, weight, strides, edges, layout, dilations)
    else:
        y = tf.nn.convolution(x, weight, stride, edges, layout, dilation)
    return with_bias(y, bias, channels_last)


def conv_transpose2d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    output_shape: Sizes,
    channels_last: bool,
) -> Tensor:
    edges = (
        on_image(map(list, padding), [0, 0], channels_last) if any(map(any, padding)) else "VALID"
    )
    layout = data_format(x, channels_last)
    y = tf.nn.conv2d_transpose(x, weight, output_shape, stride, edges, layout, dilation)
    return with_bias(y, bias, channels_last)


def conv_transpose1d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    output_shape: Sizes,
    channels_last: bool,
) -> Tensor:
    height = 1 if channels_last else 2
    y = conv_transpose2d(
        tf.expand_dims(x, height),
        weight=weight[None],
        bias=bias,
        stride=(1, *stride),
        padding=((0, 0), *padding),
        dilation=(1, *dilation),
        output_shape=(*output_shape[:height], 1, *output_shape[height:]),
        channels_last=channels_last,
    )
    return tf.squeeze(y, height)


def conv_transpose3d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    output_shape: Sizes,
    channels_last: bool,
) -> Tensor:
    edges = on_image(padding, (0, 0), channels_last)
    padded = [size + sum(pair) for size, pair in zip(output_shape, edges, strict=True)]
    y = tf.nn.conv3d_transpose(
        x, weight, padded, stride, "VALID", data_format(x, channels_last), dilation
    )
    return with_bias(
        tf.slice(y, [before for before, _ in edges], output_shape), bias, channels_last
    )
