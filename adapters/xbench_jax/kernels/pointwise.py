"""Implements activations, arithmetic, comparisons and masks in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import Kernel, per_channel, widened

identity: Kernel = lambda x: x
detach: Kernel = lambda x: lax.stop_gradient(x)

relu: Kernel = lambda x: jax.nn.relu(x)
relu6: Kernel = lambda x: jax.nn.relu6(x)
silu: Kernel = lambda x: jax.nn.silu(x)
hardswish: Kernel = lambda x: jax.nn.hard_swish(x)
sigmoid: Kernel = lambda x: jax.nn.sigmoid(x)
selu: Kernel = lambda x: jax.nn.selu(x)
mish: Kernel = lambda x: jax.nn.mish(x)
logsigmoid: Kernel = lambda x: jax.nn.log_sigmoid(x)
softsign: Kernel = lambda x: jax.nn.soft_sign(x)
hardsigmoid: Kernel = lambda x: jax.nn.hard_sigmoid(x)

# jax.nn.leaky_relu has slope 1 at zero, where the other frameworks have `slope`.
leaky_relu: Kernel = lambda x, *, slope: jnp.where(x > 0, x, slope * x)
gelu: Kernel = lambda x, *, approximate: jax.nn.gelu(x, approximate)
elu: Kernel = lambda x, *, alpha: jax.nn.elu(x, alpha)
celu: Kernel = lambda x, *, alpha: jax.nn.celu(x, alpha)
softplus: Kernel = lambda x, *, beta: (
    jax.nn.softplus(x) if beta == 1 else jax.nn.softplus(beta * x) / beta
)
hardtanh: Kernel = lambda x, *, min_val, max_val: jnp.clip(x, min_val, max_val)
tanhshrink: Kernel = lambda x: x - jnp.tanh(x)
softshrink: Kernel = lambda x, *, lambd: x - jnp.clip(x, -lambd, lambd)
hardshrink: Kernel = lambda x, *, lambd: jnp.where(jnp.abs(x) > lambd, x, 0)
threshold: Kernel = lambda x, *, threshold, value: jnp.where(x > threshold, x, value)
prelu: Kernel = lambda x, *, weight, channels_last: jnp.where(
    x > 0, x, (widened(x) * per_channel(widened(weight), x, channels_last)).astype(x.dtype)
)
glu: Kernel = lambda x, *, axis: jax.nn.glu(x, axis)
softmax: Kernel = lambda x, *, axis: jax.nn.softmax(x, axis)
log_softmax: Kernel = lambda x, *, axis: jax.nn.log_softmax(x, axis)

tanh: Kernel = lambda x: jnp.tanh(x)
neg: Kernel = lambda x: jnp.negative(x)
abs: Kernel = lambda x: jnp.abs(x)
exp: Kernel = lambda x: jnp.exp(x)
exp2: Kernel = lambda x: jnp.exp2(x)
expm1: Kernel = lambda x: jnp.expm1(x)
log: Kernel = lambda x: jnp.log(x)
log2: Kernel = lambda x: jnp.log2(x)
log10: Kernel = lambda x: jnp.log10(x)
log1p: Kernel = lambda x: jnp.log1p(x)
sin: Kernel = lambda x: jnp.sin(x)
cos: Kernel = lambda x: jnp.cos(x)
tan: Kernel = lambda x: jnp.tan(x)
asin: Kernel = lambda x: jnp.asin(x)
acos: Kernel = lambda x: jnp.acos(x)
atan: Kernel = lambda x: jnp.atan(x)
sinh: Kernel = lambda x: jnp.sinh(x)
cosh: Kernel = lambda x: jnp.cosh(x)
asinh: Kernel = lambda x: jnp.asinh(x)
acosh: Kernel = lambda x: jnp.acosh(x)
atanh: Kernel = lambda x: jnp.atanh(x)
sqrt: Kernel = lambda x: jnp.sqrt(x)
square: Kernel = lambda x: jnp.square(x)
reciprocal: Kernel = lambda x: jnp.reciprocal(x)
floor: Kernel = lambda x: jnp.floor(x)
ceil: Kernel = lambda x: jnp.ceil(x)
round: Kernel = lambda x: jnp.round(x)
trunc: Kernel = lambda x: jnp.trunc(x)
sign: Kernel = lambda x: jnp.sign(x)
logical_not: Kernel = lambda x: jnp.logical_not(x)

rsqrt: Kernel = lambda x: lax.rsqrt(x)
erf: Kernel = lambda x: lax.erf(x)
erfc: Kernel = lambda x: lax.erfc(x)

clamp: Kernel = lambda x, *, min, max: jnp.clip(x, min, max)
cast: Kernel = lambda x, *, output_dtype: x.astype(output_dtype)

sub: Kernel = lambda a, b: jnp.subtract(a, b)
div: Kernel = lambda a, b: jnp.divide(a, b)
maximum: Kernel = lambda a, b: jnp.maximum(a, b)
minimum: Kernel = lambda a, b: jnp.minimum(a, b)
floor_divide: Kernel = lambda a, b: jnp.floor_divide(a, b)
remainder: Kernel = lambda a, b: jnp.remainder(a, b)
fmod: Kernel = lambda a, b: jnp.fmod(a, b)
atan2: Kernel = lambda a, b: jnp.atan2(a, b)
logaddexp: Kernel = lambda a, b: jnp.logaddexp(a, b)
logical_and: Kernel = lambda a, b: jnp.logical_and(a, b)
logical_or: Kernel = lambda a, b: jnp.logical_or(a, b)
logical_xor: Kernel = lambda a, b: jnp.logical_xor(a, b)

eq: Kernel = lambda a, b: a == b
ne: Kernel = lambda a, b: a != b
lt: Kernel = lambda a, b: a < b
le: Kernel = lambda a, b: a <= b
gt: Kernel = lambda a, b: a > b
ge: Kernel = lambda a, b: a >= b

where: Kernel = lambda mask, a, b: jnp.where(mask, a, b)
masked_fill: Kernel = lambda x, mask, fill: jnp.where(mask, fill, x)


def pow(*inputs: Array, exponent: float | None) -> Array:
    if exponent is None:
        return inputs[0] ** inputs[1]
    return inputs[0] ** (exponent if exponent % 1 else int(exponent))


def dropout(x: Array, *, rate: float, key: Any) -> Any:
    if not rate:
        return x
    key, next_key = jax.random.split(key)
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0), next_key


def add(x: Array, *others: Array) -> Array:
    for other in others:
        x = x + other
    return x


def mul(x: Array, *others: Array) -> Array:
    for other in others:
        x = x * other
    return x


def scale(x: Array, *, factor: float, offset: float) -> Array:
    y = x if factor == 1 else x * factor
    return y + offset if offset else y
