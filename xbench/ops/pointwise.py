"""Tables of elementwise ops on one input. Each row gives a function, its slope and its domain."""

from collections.abc import Callable
from math import log, pi, sqrt
from typing import Any, ClassVar

import numpy as np

from xbench.ops.activation import Activation, sigmoid
from xbench.ops.attributes import Positive, Real
from xbench.ops.base import Array, Domain, Op, Shapes, Traits
from xbench.ops.domains import above, away_from, below_overflow, between, not_zero
from xbench.ops.shared import NUMBERS, from_table

Formula = Callable[..., Any]
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


class Pointwise(Activation):
    """The base of elementwise ops defined by formulas, which take x and the op's attributes."""

    function: ClassVar[Formula]
    slope_of: ClassVar[Formula]
    defined_on: ClassVar[Domain | None]
    # It returns the points at which the slope jumps, given the op's attributes.
    kinks: ClassVar[Formula | None]

    def at(self, x: Array) -> Array:
        return np.asarray(type(self).function(x, **dict(self)))

    def derivative(self, x: Array) -> Array:
        return np.asarray(type(self).slope_of(x, **dict(self)))

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        kinks = type(self).kinks
        return away_from(*kinks(**dict(self))) if kinks else type(self).defined_on


def _op(
    name: str,
    doc: str,
    function: Formula,
    slope: Formula | None,
    domain: Domain | None = None,
    kinks: Formula | None = None,
    attributes: dict[str, Any] | None = None,
    **members: Any,
) -> type[Op]:
    """Define an elementwise op. Without a `slope`, it has no gradient."""
    members |= {"function": function, "slope_of": slope, "defined_on": domain, "kinks": kinks}
    traits = Traits(no_gradient=slope is None)
    return from_table(Pointwise, name, doc, attributes or {}, traits=traits, **members)


def _special(name: str) -> Formula:
    """Return a function of scipy.special, which is imported only when it is called."""

    def function(x: Array) -> Any:
        from scipy import special  # slow to import

        return getattr(special, name)(x)

    return function


def _erf_slope(x: Array) -> Any:
    return 2 / sqrt(pi) * np.exp(-x * x)


def _softplus(x: Array, beta: float = 1.0) -> Any:
    return np.logaddexp(0, beta * x) / beta


def _elu(x: Array, alpha: float, width: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / width))


def _elu_slope(x: Array, alpha: float, width: float = 1.0) -> Any:
    return np.where(x > 0, 1.0, alpha / width * np.exp(np.minimum(x, 0) / width))


def _mish_slope(x: Array) -> Any:
    gate = np.tanh(_softplus(x))
    return gate + x * sigmoid(x) * (1 - gate * gate)


def _clamp(x: Array, min: float | None, max: float | None) -> Any:
    return np.clip(x, -np.inf if min is None else min, np.inf if max is None else max)


_POSITIVE = above(0)
_UNIT = between(-1, 1)
_ALPHA = {"alpha": (Positive, 1.0)}
_LAMBD = {"lambd": (Positive, 0.5)}

# fmt: off
ACTIVATIONS = (
    _op("relu", "max(x, 0).", lambda x: np.maximum(x, 0), lambda x: x > 0),
    _op("relu6", "x, clipped to [0, 6].",
        lambda x: np.clip(x, 0, 6), lambda x: (x > 0) & (x < 6), input_std=4.0),
    _op("leaky_relu", "x where it is positive, else slope * x.",
        lambda x, slope: np.where(x > 0, x, slope * x), lambda x, slope: np.where(x > 0, 1, slope),
        attributes={"slope": (Real, 0.01)}),
    _op("silu", "x * sigmoid(x).",
        lambda x: x * sigmoid(x), lambda x: (gate := sigmoid(x)) * (1 + x * (1 - gate))),
    _op("hardswish", "x * relu6(x + 3) / 6.",
        lambda x: x * np.clip(x + 3, 0, 6) / 6, lambda x: np.where(abs(x) < 3, x / 3 + 0.5, x > 0)),
    _op("sigmoid", "1 / (1 + exp(-x)).", sigmoid, lambda x: (y := sigmoid(x)) * (1 - y)),
    _op("tanh", "The hyperbolic tangent.", np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    _op("elu", "x where it is positive, else alpha * (exp(x) - 1).",
        _elu, _elu_slope, away_from(0), attributes=_ALPHA),
    _op("celu", "x where it is positive, else alpha * (exp(x / alpha) - 1).",
        lambda x, alpha: _elu(x, alpha, alpha), lambda x, alpha: _elu_slope(x, alpha, alpha),
        attributes=_ALPHA),
    _op("selu", "1.0507 times `elu`, with an alpha of 1.6733.",
        lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
        lambda x: _SELU_SCALE * _elu_slope(x, _SELU_ALPHA), away_from(0)),
    _op("softplus", "log(1 + exp(beta * x)) / beta.",
        _softplus, lambda x, beta: sigmoid(beta * x), attributes={"beta": (Positive, 1.0)}),
    _op("mish", "x * tanh(softplus(x)).", lambda x: x * np.tanh(_softplus(x)), _mish_slope),
    _op("logsigmoid", "log(sigmoid(x)).", lambda x: -_softplus(-x), lambda x: sigmoid(-x)),
    _op("softsign", "x / (1 + abs(x)).", lambda x: x / (1 + abs(x)), lambda x: (1 + abs(x)) ** -2),
    _op("hardsigmoid", "relu6(x + 3) / 6.",
        lambda x: np.clip(x + 3, 0, 6) / 6, lambda x: (abs(x) < 3) / 6, away_from(-3, 3),
        input_std=2.0),
    _op("hardtanh", "x, clipped to [min_val, max_val].",
        lambda x, min_val, max_val: _clamp(x, min_val, max_val),
        lambda x, min_val, max_val: _clamp(x, min_val, max_val) == x,
        kinks=lambda **bounds: bounds.values(),
        attributes={"min_val": (Real, -1.0), "max_val": (Real, 1.0)}),
    _op("tanhshrink", "x - tanh(x).", lambda x: x - np.tanh(x), lambda x: np.tanh(x) ** 2),
    _op("softshrink", "x, moved towards zero by `lambd`, but not past it.",
        lambda x, lambd: x - np.clip(x, -lambd, lambd), lambda x, lambd: abs(x) > lambd,
        kinks=lambda lambd: (-lambd, lambd), attributes=_LAMBD),
    _op("hardshrink", "x where abs(x) is above `lambd`, else 0.",
        lambda x, lambd: x * (abs(x) > lambd), lambda x, lambd: abs(x) > lambd,
        kinks=lambda lambd: (-lambd, lambd), attributes=_LAMBD),
    _op("threshold", "x where it is above `threshold`, else `value`.",
        lambda x, threshold, value: np.where(x > threshold, x, value),
        lambda x, threshold, value: x > threshold, kinks=lambda threshold, value: (threshold,),
        attributes={"threshold": (Real, ...), "value": (Real, 0.0)}),
)

MATHS = (
    _op("scale", "factor * x + offset.",
        lambda x, factor, offset: factor * x + offset, lambda x, factor, offset: factor,
        attributes={"factor": (Real, 1.0), "offset": (Real, 0.0)}, may_be_free=True),
    _op("clamp", "x, clipped to [min, max]. Either may be left out.",
        _clamp, lambda x, **bounds: _clamp(x, **bounds) == x,
        kinks=lambda **bounds: bounds.values(),
        attributes={"min": (Real | None, None), "max": (Real | None, None)}, may_be_free=True),
    _op("abs", "The absolute value.", np.abs, np.sign, away_from(0), value_kinds=NUMBERS),
    _op("neg", "-x.", np.negative, lambda x: -1, value_kinds=NUMBERS),
    _op("square", "x².", np.square, lambda x: 2 * x),
    _op("reciprocal", "1 / x.", lambda x: 1 / x, lambda x: -(x**-2), not_zero),
    _op("sqrt", "The square root.", np.sqrt, lambda x: 0.5 * x**-0.5, _POSITIVE),
    _op("rsqrt", "1 / sqrt(x).", lambda x: x**-0.5, lambda x: -0.5 * x**-1.5, _POSITIVE),
    _op("exp", "The exponential.", np.exp, np.exp, below_overflow),
    _op("exp2", "2 to the power of x.", np.exp2, lambda x: log(2) * np.exp2(x), below_overflow),
    _op("expm1", "exp(x) - 1.", np.expm1, np.exp, below_overflow),
    _op("log", "The natural logarithm.", np.log, lambda x: 1 / x, _POSITIVE),
    _op("log2", "The logarithm to base 2.", np.log2, lambda x: 1 / x / log(2), _POSITIVE),
    _op("log10", "The logarithm to base 10.", np.log10, lambda x: 1 / x / log(10), _POSITIVE),
    _op("log1p", "log(1 + x).", np.log1p, lambda x: 1 / (1 + x), above(-1)),
    _op("sin", "The sine.", np.sin, np.cos),
    _op("cos", "The cosine.", np.cos, lambda x: -np.sin(x)),
    _op("tan", "The tangent.", np.tan, lambda x: np.cos(x) ** -2, between(-1.5, 1.5)),
    _op("asin", "The inverse sine.", np.arcsin, lambda x: (1 - x * x) ** -0.5, _UNIT),
    _op("acos", "The inverse cosine.", np.arccos, lambda x: -((1 - x * x) ** -0.5), _UNIT),
    _op("atan", "The inverse tangent.", np.arctan, lambda x: 1 / (1 + x * x)),
    _op("sinh", "The hyperbolic sine.", np.sinh, np.cosh, below_overflow),
    _op("cosh", "The hyperbolic cosine.", np.cosh, np.sinh, below_overflow),
    _op("asinh", "The inverse of `sinh`.", np.arcsinh, lambda x: (x * x + 1) ** -0.5),
    _op("acosh", "The inverse of `cosh`.", np.arccosh, lambda x: (x * x - 1) ** -0.5, above(1)),
    _op("atanh", "The inverse of `tanh`.", np.arctanh, lambda x: 1 / (1 - x * x), _UNIT),
    _op("erf", "The error function.", _special("erf"), _erf_slope),
    _op("erfc", "1 - erf(x).", _special("erfc"), lambda x: -_erf_slope(x)),
    _op("floor", "Round down.", np.floor, None, input_std=4.0),
    _op("ceil", "Round up.", np.ceil, None, input_std=4.0),
    _op("round", "Round to the nearest whole number, a tie to the even one.",
        np.round, None, input_std=4.0),
    _op("trunc", "Round towards zero.", np.trunc, None, input_std=4.0),
    _op("sign", "-1, 0 or 1.", np.sign, None, value_kinds=NUMBERS),
    _op("logical_not", "The opposite of a mask.", np.logical_not, None, value_kinds=("bool",)),
)
# fmt: on
