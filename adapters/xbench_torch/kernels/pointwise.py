"""Implements activations, arithmetic, comparisons and masks in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel

identity: Kernel = lambda x: x
detach: Kernel = lambda x: x.detach()
dropout: Kernel = lambda x, *, rate: F.dropout(x, rate) if rate else x

relu: Kernel = lambda x: F.relu(x)
relu6: Kernel = lambda x: F.relu6(x)
silu: Kernel = lambda x: F.silu(x)
hardswish: Kernel = lambda x: F.hardswish(x)
selu: Kernel = lambda x: F.selu(x)
mish: Kernel = lambda x: F.mish(x)
logsigmoid: Kernel = lambda x: F.logsigmoid(x)
softsign: Kernel = lambda x: F.softsign(x)
# torch's gradients of `hardsigmoid` and `celu` round a constant to float32.
hardsigmoid: Kernel = lambda x: F.relu6(x + 3) / 6 if x.dtype == torch.float64 else F.hardsigmoid(x)
tanhshrink: Kernel = lambda x: F.tanhshrink(x)

leaky_relu: Kernel = lambda x, *, slope: F.leaky_relu(x, slope)
gelu: Kernel = lambda x, *, approximate: F.gelu(x, approximate="tanh" if approximate else "none")
elu: Kernel = lambda x, *, alpha: F.elu(x, alpha)
celu: Kernel = lambda x, *, alpha: (
    F.elu(x / alpha) * alpha if x.dtype == torch.float64 else F.celu(x, alpha)
)
# With the usual threshold of 20, softplus is too inexact for float64.
softplus: Kernel = lambda x, *, beta: F.softplus(x, beta, 40 if x.dtype == torch.float64 else 20)
hardtanh: Kernel = lambda x, *, min_val, max_val: F.hardtanh(x, min_val, max_val)
softshrink: Kernel = lambda x, *, lambd: F.softshrink(x, lambd)
hardshrink: Kernel = lambda x, *, lambd: F.hardshrink(x, lambd)
threshold: Kernel = lambda x, *, threshold, value: F.threshold(x, threshold, value)
prelu: Kernel = lambda x, *, weight: F.prelu(x, weight)
glu: Kernel = lambda x, *, axis: F.glu(x, axis)
softmax: Kernel = lambda x, *, axis: F.softmax(x, axis)
log_softmax: Kernel = lambda x, *, axis: F.log_softmax(x, axis)

sigmoid: Kernel = lambda x: torch.sigmoid(x)
tanh: Kernel = lambda x: torch.tanh(x)
neg: Kernel = lambda x: torch.neg(x)
rsqrt: Kernel = lambda x: torch.rsqrt(x)
erf: Kernel = lambda x: torch.erf(x)
erfc: Kernel = lambda x: torch.erfc(x)
abs: Kernel = lambda x: torch.abs(x)
exp: Kernel = lambda x: torch.exp(x)
exp2: Kernel = lambda x: torch.exp2(x)
expm1: Kernel = lambda x: torch.expm1(x)
log: Kernel = lambda x: torch.log(x)
log2: Kernel = lambda x: torch.log2(x)
log10: Kernel = lambda x: torch.log10(x)
log1p: Kernel = lambda x: torch.log1p(x)
sin: Kernel = lambda x: torch.sin(x)
cos: Kernel = lambda x: torch.cos(x)
tan: Kernel = lambda x: torch.tan(x)
asin: Kernel = lambda x: torch.asin(x)
acos: Kernel = lambda x: torch.acos(x)
atan: Kernel = lambda x: torch.atan(x)
sinh: Kernel = lambda x: torch.sinh(x)
cosh: Kernel = lambda x: torch.cosh(x)
asinh: Kernel = lambda x: torch.asinh(x)
acosh: Kernel = lambda x: torch.acosh(x)
atanh: Kernel = lambda x: torch.atanh(x)
sqrt: Kernel = lambda x: torch.sqrt(x)
square: Kernel = lambda x: torch.square(x)
reciprocal: Kernel = lambda x: torch.reciprocal(x)
floor: Kernel = lambda x: torch.floor(x)
ceil: Kernel = lambda x: torch.ceil(x)
round: Kernel = lambda x: torch.round(x)
trunc: Kernel = lambda x: torch.trunc(x)
sign: Kernel = lambda x: torch.sign(x)
logical_not: Kernel = lambda x: torch.logical_not(x)

clamp: Kernel = lambda x, *, min, max: x if min is None and max is None else x.clamp(min, max)
cast: Kernel = lambda x, *, output_dtype: x.to(getattr(torch, output_dtype))

sub: Kernel = lambda a, b: torch.sub(a, b)
div: Kernel = lambda a, b: torch.div(a, b)
maximum: Kernel = lambda a, b: torch.maximum(a, b)
minimum: Kernel = lambda a, b: torch.minimum(a, b)
floor_divide: Kernel = lambda a, b: torch.floor_divide(a, b)
remainder: Kernel = lambda a, b: torch.remainder(a, b)
fmod: Kernel = lambda a, b: torch.fmod(a, b)
atan2: Kernel = lambda a, b: torch.atan2(a, b)
logaddexp: Kernel = lambda a, b: torch.logaddexp(a, b)
logical_and: Kernel = lambda a, b: torch.logical_and(a, b)
logical_or: Kernel = lambda a, b: torch.logical_or(a, b)
logical_xor: Kernel = lambda a, b: torch.logical_xor(a, b)

eq: Kernel = lambda a, b: a == b
ne: Kernel = lambda a, b: a != b
lt: Kernel = lambda a, b: a < b
le: Kernel = lambda a, b: a <= b
gt: Kernel = lambda a, b: a > b
ge: Kernel = lambda a, b: a >= b

pow: Kernel = lambda *inputs, exponent: inputs[0] ** (inputs[1] if exponent is None else exponent)
where: Kernel = lambda mask, a, b: torch.where(mask, a, b)
masked_fill: Kernel = lambda x, mask, fill: x.masked_fill(mask, fill)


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
