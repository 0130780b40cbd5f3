"""Implements activations, arithmetic, comparisons and masks in TensorFlow."""

import math
from math import pi

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import (
    Kernel,
    per_channel,
    widened,
)


def _number(value: float, x: Tensor) -> Tensor:
    """Return `value` in the dtype of `x`, as some functions round a Python float to float32."""
    return tf.constant(value, x.dtype)


def _elu(x: Tensor, alpha: float, width: float = 1.0) -> Tensor:
    if alpha == width == 1:
        return tf.nn.elu(x)
    return tf.where(x > 0, x, alpha * tf.math.expm1(tf.minimum(x, _number(0, x)) / width))


def _whole_part(x: Tensor) -> Tensor:
    return tf.where(x < 0, tf.math.ceil(x), tf.floor(x))


identity: Kernel = lambda x: tf.identity(x)
detach: Kernel = lambda x: tf.stop_gradient(x)
dropout: Kernel = lambda x, *, rate: tf.nn.dropout(x, rate) if rate else x

relu: Kernel = lambda x: tf.nn.relu(x)
relu6: Kernel = lambda x: tf.nn.relu6(x)
silu: Kernel = lambda x: tf.nn.silu(x)
selu: Kernel = lambda x: tf.nn.selu(x)
softsign: Kernel = lambda x: tf.nn.softsign(x)

hardswish: Kernel = lambda x: x * tf.nn.relu6(x + 3) / 6
hardsigmoid: Kernel = lambda x: tf.nn.relu6(x + 3) / 6
elu: Kernel = lambda x, *, alpha: _elu(x, alpha)
celu: Kernel = lambda x, *, alpha: _elu(x, alpha, alpha)
softplus: Kernel = lambda x, *, beta: (
    tf.nn.softplus(x) if beta == 1 else tf.nn.softplus(beta * x) / beta
)
mish: Kernel = lambda x: x * tf.tanh(tf.nn.softplus(x))
hardtanh: Kernel = lambda x, *, min_val, max_val: clamp(x, min=min_val, max=max_val)
tanhshrink: Kernel = lambda x: x - tf.tanh(x)
softshrink: Kernel = lambda x, *, lambd: x - clamp(x, min=-lambd, max=lambd)
hardshrink: Kernel = lambda x, *, lambd: tf.where(tf.abs(x) > lambd, x, _number(0, x))
threshold: Kernel = lambda x, *, threshold, value: tf.where(x > threshold, x, _number(value, x))
softmax: Kernel = lambda x, *, axis: tf.nn.softmax(x, axis)
log_softmax: Kernel = lambda x, *, axis: tf.nn.log_softmax(x, axis)

logsigmoid: Kernel = lambda x: tf.math.log_sigmoid(x)
sigmoid: Kernel = lambda x: tf.math.sigmoid(x)
tanh: Kernel = lambda x: tf.math.tanh(x)
neg: Kernel = lambda x: tf.math.negative(x)
rsqrt: Kernel = lambda x: tf.math.rsqrt(x)
erf: Kernel = lambda x: tf.math.erf(x)
erfc: Kernel = lambda x: tf.math.erfc(x)
abs: Kernel = lambda x: tf.math.abs(x)
exp: Kernel = lambda x: tf.math.exp(x)
expm1: Kernel = lambda x: tf.math.expm1(x)
log: Kernel = lambda x: tf.math.log(x)
log1p: Kernel = lambda x: tf.math.log1p(x)
sin: Kernel = lambda x: tf.math.sin(x)
cos: Kernel = lambda x: tf.math.cos(x)
tan: Kernel = lambda x: tf.math.tan(x)
asin: Kernel = lambda x: tf.math.asin(x)
acos: Kernel = lambda x: tf.math.acos(x)
atan: Kernel = lambda x: tf.math.atan(x)
sinh: Kernel = lambda x: tf.math.sinh(x)
cosh: Kernel = lambda x: tf.math.cosh(x)
asinh: Kernel = lambda x: tf.math.asinh(x)
acosh: Kernel = lambda x: tf.math.acosh(x)
atanh: Kernel = lambda x: tf.math.atanh(x)
sqrt: Kernel = lambda x: tf.math.sqrt(x)
square: Kernel = lambda x: tf.math.square(x)
reciprocal: Kernel = lambda x: tf.math.reciprocal(x)
floor: Kernel = lambda x: tf.math.floor(x)
ceil: Kernel = lambda x: tf.math.ceil(x)
round: Kernel = lambda x: tf.math.round(x)
sign: Kernel = lambda x: tf.math.sign(x)
logical_not: Kernel = lambda x: tf.math.logical_not(x)

exp2: Kernel = lambda x: tf.pow(_number(2, x), x)
log2: Kernel = lambda x: tf.math.log(x) / math.log(2)
log10: Kernel = lambda x: tf.math.log(x) / math.log(10)
trunc: Kernel = lambda x: _whole_part(x)
cast: Kernel = lambda x, *, output_dtype: tf.cast(x, output_dtype)

sub: Kernel = lambda a, b: tf.math.subtract(a, b)
div: Kernel = lambda a, b: tf.math.divide(a, b)
maximum: Kernel = lambda a, b: tf.math.maximum(a, b)
minimum: Kernel = lambda a, b: tf.math.minimum(a, b)
floor_divide: Kernel = lambda a, b: tf.math.floordiv(a, b)
remainder: Kernel = lambda a, b: tf.math.floormod(a, b)
atan2: Kernel = lambda a, b: tf.math.atan2(a, b)
logical_and: Kernel = lambda a, b: tf.math.logical_and(a, b)
logical_or: Kernel = lambda a, b: tf.math.logical_or(a, b)
logical_xor: Kernel = lambda a, b: tf.math.logical_xor(a, b)

fmod: Kernel = lambda a, b: (
    a - _whole_part(a / b) * b if a.dtype.is_floating else tf.truncatemod(a, b)
)
eq: Kernel = lambda a, b: a == b
ne: Kernel = lambda a, b: a != b
lt: Kernel = lambda a, b: a < b
le: Kernel = lambda a, b: a <= b
gt: Kernel = lambda a, b: a > b
ge: Kernel = lambda a, b: a >= b

pow: Kernel = lambda *inputs, exponent: tf.pow(
    inputs[0], inputs[1] if exponent is None else _number(exponent, inputs[0])
)
where: Kernel = lambda mask, a, b: tf.where(mask, a, b)
masked_fill: Kernel = lambda x, mask, fill: tf.where(mask, fill, x)


def leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    if x.dtype == tf.float64:  # TensorFlow's kernel rounds the slope to float32.
        return tf.where(x > 0, x, slope * x)
    return tf.nn.leaky_relu(x, slope)


def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    if x.dtype != tf.float64:
        return tf.nn.gelu(x, approximate)
    # The library's version rounds its constants to float32.
    if approximate:
        return x * (1 + tf.tanh((2 / pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    return x * tf.math.erfc(-x / 2**0.5) / 2


def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    top = tf.stop_gradient(tf.maximum(a, b))
    return top + tf.math.log(tf.exp(a - top) + tf.exp(b - top))


def prelu(x: Tensor, *, weight: Tensor, channels_last: bool) -> Tensor:
    below = widened(x) * per_channel(widened(weight), x, channels_last)
    return tf.where(x > 0, x, tf.cast(below, x.dtype))


def glu(x: Tensor, *, axis: int) -> Tensor:
    a, b = tf.split(x, 2, axis)
    return a * tf.sigmoid(b)


def clamp(x: Tensor, *, min: float | None, max: float | None) -> Tensor:
    x = x if min is None else tf.maximum(x, _number(min, x))
    return x if max is None else tf.minimum(x, _number(max, x))


def add(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = x + other
    return x


def mul(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = x * other
    return x


def scale(x: Tensor, *, factor: float, offset: float) -> Tensor:
    y = x if factor == 1 else x * factor
    return y + offset if offset else y
