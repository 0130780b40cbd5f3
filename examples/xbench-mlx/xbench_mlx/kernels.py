"""The ops of the CIFAR-10 network in MLX."""

from math import inf
from typing import Any

import mlx.core as mx
from mlx import nn


def conv2d(
    x: Any, *, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Any:
    before, after = zip(*padding, strict=True)
    y = mx.conv_general(x, weight, stride, (before, after), dilation, groups=groups)
    return y if bias is None else y + bias


def max_pool2d(x: Any, *, kernel: Any, stride: Any, reach: Any) -> Any:
    return nn.MaxPool2d(kernel, stride)(mx.pad(x, [(0, 0), *reach, (0, 0)], constant_values=-inf))


def relu(x: Any) -> Any:
    return mx.maximum(x, 0)


def flatten(x: Any, *, output_shape: Any) -> Any:
    return x.reshape(output_shape)


def dense(x: Any, *, weight: Any, bias: Any) -> Any:
    return x @ weight.T if bias is None else mx.addmm(bias, x, weight.T)


def dropout(x: Any, *, rate: float) -> Any:
    return x * mx.random.bernoulli(1 - rate, x.shape) / (1 - rate) if rate else x


def softmax_cross_entropy(logits: Any, labels: Any) -> Any:
    return nn.losses.cross_entropy(logits, labels, reduction="mean")
