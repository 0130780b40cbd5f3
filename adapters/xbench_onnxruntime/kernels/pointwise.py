"""Implements activations, arithmetic, comparisons and masks as ONNX nodes."""

import math
from functools import partial, reduce
from typing import Any

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import (
    Kernel,
    Sizes,
    as_dtype,
    log_of_sum,
)

identity: Kernel = lambda x: x
detach = identity
dropout: Kernel = lambda x, *, rate: node("Dropout", x, float(rate), True) if rate else x

relu: Kernel = lambda x: node("Relu", x)
hardswish: Kernel = lambda x: node("HardSwish", x)
sigmoid: Kernel = lambda x: node("Sigmoid", x)
tanh: Kernel = lambda x: node("Tanh", x)
selu: Kernel = lambda x: node("Selu", x)
mish: Kernel = lambda x: node("Mish", x)
softsign: Kernel = lambda x: node("Softsign", x)
abs: Kernel = lambda x: node("Abs", x)
neg: Kernel = lambda x: node("Neg", x)
exp: Kernel = lambda x: node("Exp", x)
log: Kernel = lambda x: node("Log", x)
sin: Kernel = lambda x: node("Sin", x)
cos: Kernel = lambda x: node("Cos", x)
tan: Kernel = lambda x: node("Tan", x)
asin: Kernel = lambda x: node("Asin", x)
acos: Kernel = lambda x: node("Acos", x)
atan: Kernel = lambda x: node("Atan", x)
sinh: Kernel = lambda x: node("Sinh", x)
cosh: Kernel = lambda x: node("Cosh", x)
asinh: Kernel = lambda x: node("Asinh", x)
acosh: Kernel = lambda x: node("Acosh", x)
atanh: Kernel = lambda x: node("Atanh", x)
sqrt: Kernel = lambda x: node("Sqrt", x)
reciprocal: Kernel = lambda x: node("Reciprocal", x)
erf: Kernel = lambda x: node("Erf", x)
floor: Kernel = lambda x: node("Floor", x)
ceil: Kernel = lambda x: node("Ceil", x)
round: Kernel = lambda x: node("Round", x)
sign: Kernel = lambda x: node("Sign", x)
logical_not: Kernel = lambda x: node("Not", x)

relu6: Kernel = lambda x: node("Clip", x, 0.0, 6.0)
leaky_relu: Kernel = lambda x, *, slope: node("LeakyRelu", x, alpha=float(slope))
gelu: Kernel = lambda x, *, approximate: node(
    "Gelu", x, approximate="tanh" if approximate else "none"
)
silu: Kernel = lambda x: mul(x, sigmoid(x))
elu: Kernel = lambda x, *, alpha: node("Elu", x, alpha=float(alpha))
celu: Kernel = lambda x, *, alpha: node("Celu", x, alpha=float(alpha))
softplus: Kernel = lambda x, *, beta: scale(
    node("Softplus", scale(x, factor=beta)), factor=1 / beta
)
logsigmoid: Kernel = lambda x: neg(node("Softplus", neg(x)))
hardsigmoid: Kernel = lambda x: node("HardSigmoid", x, alpha=1 / 6)
hardtanh: Kernel = lambda x, *, min_val, max_val: clamp(x, min=min_val, max=max_val)
tanhshrink: Kernel = lambda x: sub(x, tanh(x))
softshrink: Kernel = lambda x, *, lambd: node("Shrink", x, lambd=float(lambd), bias=float(lambd))
hardshrink: Kernel = lambda x, *, lambd: node("Shrink", x, lambd=float(lambd))
threshold: Kernel = lambda x, *, threshold, value: where(gt(x, float(threshold)), x, float(value))
softmax: Kernel = lambda x, *, axis: node("Softmax", x, axis=axis)
log_softmax: Kernel = lambda x, *, axis: node("LogSoftmax", x, axis=axis)
square: Kernel = lambda x: mul(x, x)
rsqrt: Kernel = lambda x: reciprocal(sqrt(x))
exp2: Kernel = lambda x: node("Pow", x.graph.initializer(2.0), x)
expm1: Kernel = lambda x: sub(exp(x), 1.0)
log2: Kernel = lambda x: div(log(x), math.log(2))
log10: Kernel = lambda x: div(log(x), math.log(10))
log1p: Kernel = lambda x: log(node("Add", x, 1.0))
erfc: Kernel = lambda x: scale(erf(x), factor=-1, offset=1)
trunc: Kernel = lambda x: mul(sign(x), floor(abs(x)))
cast: Kernel = lambda x, *, output_dtype: as_dtype(x, output_dtype)

sub: Kernel = lambda a, b: node("Sub", a, b)
div: Kernel = lambda a, b: node("Div", a, b)
maximum: Kernel = lambda a, b: node("Max", a, b)
minimum: Kernel = lambda a, b: node("Min", a, b)
eq: Kernel = lambda a, b: node("Equal", a, b)
lt: Kernel = lambda a, b: node("Less", a, b)
le: Kernel = lambda a, b: node("LessOrEqual", a, b)
gt: Kernel = lambda a, b: node("Greater", a, b)
ge: Kernel = lambda a, b: node("GreaterOrEqual", a, b)
logical_and: Kernel = lambda a, b: node("And", a, b)
logical_or: Kernel = lambda a, b: node("Or", a, b)
logical_xor: Kernel = lambda a, b: node("Xor", a, b)

ne: Kernel = lambda a, b: logical_not(eq(a, b))
fmod: Kernel = lambda a, b: node("Mod", a, b, fmod=1)
logaddexp: Kernel = lambda a, b: log_of_sum(a, b)
pow: Kernel = lambda *inputs, exponent: node(
    "Pow", inputs[0], inputs[1] if exponent is None else float(exponent)
)
masked_fill: Kernel = lambda x, mask, fill: where(mask, fill, x)


def where(mask: Symbol, a: Any, b: Any, *, output_dtype: str = "") -> Symbol:
    if output_dtype == "bool":  # Where has no kernel for booleans.
        return node("Or", node("And", mask, a), node("And", node("Not", mask), b))
    return node("Where", mask, a, b)


def floor_divide(a: Symbol, b: Symbol, *, input_kinds: tuple[str, ...]) -> Symbol:
    if input_kinds[0] == "float":
        return node("Floor", node("Div", a, b))
    return node("Div", node("Sub", a, node("Mod", a, b)), b)


def remainder(a: Symbol, b: Symbol, *, input_kinds: tuple[str, ...]) -> Symbol:
    if input_kinds[0] == "float":
        return node("Sub", a, node("Mul", node("Floor", node("Div", a, b)), b))
    return node("Mod", a, b)


def atan2(a: Symbol, b: Symbol) -> Symbol:
    half_turn = where(lt(b, 0.0), where(lt(a, 0.0), -math.pi, math.pi), 0.0)
    return add(atan(div(a, b)), half_turn)


def prelu(x: Symbol, *, weight: Symbol, output_shape: Sizes) -> Symbol:
    return node("PRelu", x, node("Reshape", weight, (-1, *[1] * (len(output_shape) - 2))))


def glu(x: Symbol, *, axis: int) -> Symbol:
    a, b = x.graph.add("Split", (x,), 2, {"axis": axis, "num_outputs": 2})
    return mul(a, sigmoid(b))


def clamp(x: Symbol, *, min: float | None, max: float | None) -> Symbol:
    return node("Clip", x, *(None if bound is None else float(bound) for bound in (min, max)))


def add(*inputs: Symbol) -> Symbol:
    return reduce(partial(node, "Add"), inputs)


def mul(*inputs: Symbol) -> Symbol:
    return reduce(partial(node, "Mul"), inputs)


def scale(x: Symbol, *, factor: float, offset: float = 0) -> Symbol:
    y = x if factor == 1 else node("Mul", x, float(factor))
    return node("Add", y, float(offset)) if offset else y
