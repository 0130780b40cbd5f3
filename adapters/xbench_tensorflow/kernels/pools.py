"""Implements max and average pooling in TensorFlow."""

from functools import partial, reduce
from itertools import product
from math import inf, prod
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import (
    Pairs,
    Sizes,
    data_format,
    in_float32,
    mean_of,
    named_padding,
    on_image,
)


def max_pool2d(
    x: Tensor,
    *,
    kernel: Sizes,
    stride: Sizes,
    dilation: Sizes,
    reach: Pairs,
    channels_last: bool,
    mode: str,
) -> Tensor:
    if max(dilation) > 1:  # No pooling kernel has dilation.
        x = tf.pad(x, on_image(reach, (0, 0), channels_last), constant_values=-inf)
        return reduce(tf.maximum, _cells(x, kernel, stride, dilation, channels_last))
    edges = named_padding(x, kernel, stride, reach, channels_last)
    # Explicit padding exists only in two dimensions, and not in XLA.
    if isinstance(edges, list) and (mode == "compile" or len(kernel) != 2):
        x, edges = tf.pad(x, edges, constant_values=-inf), "VALID"
    if len(kernel) < 3:
        return tf.nn.max_pool(x, kernel, stride, edges, data_format(x, channels_last))
    # The 3-D kernel's gradient goes to every value within 1e-5 of the largest. So pool each plane,
    # and then across the planes.
    shape, first = list(x.shape), 0 if channels_last else 1
    pool = partial(tf.nn.max_pool2d, padding=edges, data_format="NHWC" if channels_last else "NCHW")
    planes = pool(tf.reshape(x, [*shape[:first], -1, *shape[first + 2 :]]), kernel[1:], stride[1:])
    area = list(planes.shape[first + 1 : first + 3])
    before, after = shape[: first + 2], shape[first + 4 :]
    y = pool(tf.reshape(planes, [*before, -1, *after]), (kernel[0], 1), (stride[0], 1))
    return tf.reshape(y, [*before[:-1], -1, *area, *after])


def _cells(x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes, channels_last: bool) -> Any:
    """Yield one slice of `x` per kernel position, holding its value in every window."""
    for cell in product(*map(range, kernel)):
        cuts = (
            slice(i * d, (i + 1 - k) * d or None, s)
            for i, k, s, d in zip(cell, kernel, stride, dilation, strict=True)
        )
        yield x[tuple(on_image(cuts, slice(None), channels_last))]


def _avg_pool(x: Tensor, kernel: Sizes, stride: Sizes, edges: str, channels_last: bool) -> Tensor:
    if len(kernel) < 3:
        return tf.nn.avg_pool(x, kernel, stride, edges, data_format(x, channels_last))
    if x.dtype == tf.float64:  # There is no 3-D kernel for float64.
        return tf.add_n(list(_cells(x, kernel, stride, (1, 1, 1), channels_last))) / prod(kernel)
    return in_float32(tf.nn.avg_pool3d, x, kernel, stride, edges, data_format(x, channels_last))


def avg_pool2d(
    x: Tensor,
    *,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    count_padding: bool,
    reach: Pairs,
    divisor: Tensor,
    channels_last: bool,
) -> Tensor:
    edges = named_padding(x, kernel, stride, reach, channels_last)
    if edges == "VALID" or (edges == "SAME" and not count_padding and len(kernel) < 3):
        return _avg_pool(x, kernel, stride, edges, channels_last)
    padded = tf.pad(x, on_image(reach, (0, 0), channels_last))
    y = _avg_pool(padded, kernel, stride, "VALID", channels_last)
    if count_padding and reach == padding:
        return y
    return y * (prod(kernel) / (divisor[..., None] if channels_last else divisor))


max_pool1d = max_pool3d = max_pool2d
avg_pool1d = avg_pool3d = avg_pool2d


def global_avg_pool(x: Tensor, *, channels_last: bool) -> Tensor:
    rank = len(x.shape)
    return mean_of(x, list(range(1, rank - 1) if channels_last else range(2, rank)))
