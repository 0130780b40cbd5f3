"""Elementwise ops on several inputs: arithmetic, comparisons, logic, selection and casts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator

from xbench.ops.attributes import Extended, Real, folded
from xbench.ops.base import (
    Array,
    Arrays,
    Domain,
    Gradients,
    Kind,
    Op,
    Precision,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    describe,
    one_kind,
    sum_to,
)
from xbench.ops.domains import above, away_from, between, not_zero, unlike_the_other
from xbench.ops.shared import ANY_KIND, NUMBERS, aligned, aligned_shapes, from_table

BROADCASTS = Traits(aligns_axes=True, shared_inputs=None)
_BROADCASTS_WITHOUT_GRADIENT = Traits(aligns_axes=True, shared_inputs=None, no_gradient=True)


def broadcast(name: str, shapes: Shapes) -> Shape:
    try:
        return np.broadcast_shapes(*aligned_shapes(shapes))
    except ValueError:
        raise ShapeError(
            f"cannot {name} {' and '.join(map(describe, shapes))}; counted from the last axis, "
            "their sizes must be equal or 1"
        ) from None


class Broadcasting(Op):
    """The base of elementwise ops whose inputs are broadcast to one shape."""

    layout = "any"
    traits = BROADCASTS

    def output_shape(self, shapes: Shapes) -> Shape:
        return broadcast(self.name, shapes)

    def combine(self, operands: Arrays) -> Array:
        raise NotImplementedError

    def slopes(self, operands: Arrays) -> Sequence[Any]:
        """Return the partial derivative for each operand, or None for one that has no gradient."""
        raise NotImplementedError

    def _operands(self, inputs: Arrays) -> list[Array]:
        numbers = self.number_operands([x.shape for x in inputs])
        return [*aligned(inputs), *(np.array(n).astype(inputs[0].dtype) for n in numbers)]

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(self.combine(self._operands(inputs)))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        operands = self._operands(inputs)
        return [
            None if slope is None else sum_to(dy * slope, operand.shape).reshape(x.shape)
            for x, operand, slope in zip(inputs, operands, self.slopes(operands), strict=False)
        ], {}


class Add(Broadcasting):
    """The sum of the inputs."""

    name = "add"
    arity = (2, None)
    value_kinds = NUMBERS
    may_be_free = True

    def combine(self, operands: Arrays) -> Array:
        return reduce(np.add, operands)

    def slopes(self, operands: Arrays) -> Sequence[Any]:
        return [1] * len(operands)


class Mul(Broadcasting):
    """The product of the inputs, value by value."""

    name = "mul"
    arity = (2, None)
    value_kinds = NUMBERS

    def combine(self, operands: Arrays) -> Array:
        return reduce(np.multiply, operands)

    def slopes(self, operands: Arrays) -> Sequence[Any]:
        return [self.combine([*operands[:i], *operands[i + 1 :]]) for i in range(len(operands))]


class Binary(Broadcasting):
    """The base of elementwise ops on two inputs, or on one input and the number `other`."""

    arity = (1, 2)
    function: ClassVar[Callable[..., Any]]
    slopes_of: ClassVar[Callable[..., Any]]
    # It returns an input's domain, given the input's position and `other`.
    defined_on: ClassVar[Callable[[int, Any], Domain | None] | None] = None
    result_kind: ClassVar[Kind | None] = None

    other: Extended | None = None

    def resolve(self, shapes: Shapes) -> Self:
        if (len(shapes) == 1) == (self.other is None):
            raise ShapeError(
                "takes two `inputs`, or one and a number as `other`; give one of these"
            )
        return self

    def number_operands(self, shapes: Shapes) -> list[float]:
        return [] if self.other is None else [self.other]

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        if one_kind(kinds) != "float" and not float(self.other or 0).is_integer():
            raise ShapeError(f"other ({self.other}) is no whole number; put a `cast` before it")
        return self.result_kind or kinds[0]

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        choose = type(self).defined_on
        return choose(position, self.other) if choose else None

    def combine(self, operands: Arrays) -> Array:
        return np.asarray(type(self).function(*operands))

    def slopes(self, operands: Arrays) -> Sequence[Any]:
        return list(type(self).slopes_of(*operands))


def _op(name: str, doc: str, function: Any, slopes: Any = None, **members: Any) -> type[Op]:
    """Define a binary op. Without `slopes`, it has no gradient."""
    members.setdefault("traits", BROADCASTS if slopes else _BROADCASTS_WITHOUT_GRADIENT)
    return from_table(Binary, name, doc, {}, function=function, slopes_of=slopes, **members)


def _nonzero_divisor(position: int, other: float | None) -> Domain | None:
    """Return the domain that keeps the second input away from zero."""
    return not_zero if position else None


def _never_equal(position: int, other: float | None) -> Domain:
    """Return a domain in which the two operands are never equal."""
    return unlike_the_other(position) if other is None else away_from(other)


def _stable_quotient(position: int, other: float | None) -> Domain:
    """Return a domain in which rounding cannot carry a quotient past a whole number."""

    def drawn(x: Array, precision: Precision) -> Array:
        if x.dtype.kind != "f":
            return np.where(x % 2, x, -x - 1) if position else 3 * x - 10
        if position:
            return np.asarray(np.copysign(np.exp2(np.clip(np.round(x), -1, 1)), x))
        return np.asarray((other or 1) * (np.floor(4 * np.sin(x)) + 0.375 + np.sin(9 * x) / 16))

    return drawn


def _often_equal(position: int, other: float | None) -> Domain:
    """Return a domain of few distinct values, so that the operands are often equal."""

    def drawn(x: Array, precision: Precision) -> Array:
        centre = round(other or 0) if abs(other or 0) < 64 else 0
        if x.dtype.kind == "i":
            return np.asarray(x % 8 - 4 + int(np.clip(other or 0, -(2**30), 2**30)))
        return np.asarray(np.round(2 * x) / 2 + centre) if x.dtype.kind == "f" else x

    return drawn


def _comparison(name: str, sign: str, function: Any) -> type[Op]:
    members = {"defined_on": _often_equal, "result_kind": "bool"}
    return _op(name, f"The mask a {sign} b.", function, value_kinds=NUMBERS, **members)


# fmt: off
BINARY = (
    _op("sub", "a - b.", np.subtract, lambda a, b: (1, -1), value_kinds=NUMBERS, may_be_free=True),
    _op("div", "a / b.", np.divide, lambda a, b: (1 / b, -a / b**2), defined_on=_nonzero_divisor),
    _op("maximum", "The larger of the two.",
        np.maximum, lambda a, b: ((a > b) + (a == b) / 2, (b > a) + (a == b) / 2),
        value_kinds=NUMBERS, defined_on=_never_equal),
    _op("minimum", "The smaller of the two.",
        np.minimum, lambda a, b: ((a < b) + (a == b) / 2, (b < a) + (a == b) / 2),
        value_kinds=NUMBERS, defined_on=_never_equal),
    _op("floor_divide", "a / b, rounded down.",
        np.floor_divide, value_kinds=NUMBERS, defined_on=_stable_quotient),
    _op("remainder", "What `floor_divide` leaves. It has the sign of b.",
        np.remainder, lambda a, b: (1, -np.floor(a / b)),
        value_kinds=NUMBERS, defined_on=_stable_quotient, may_be_free=True),
    _op("fmod", "The remainder that has the sign of a.",
        np.fmod, lambda a, b: (1, -np.trunc(a / b)),
        value_kinds=NUMBERS, defined_on=_stable_quotient, may_be_free=True),
    _op("atan2", "The angle of the point (b, a).",
        np.arctan2, lambda a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
        defined_on=lambda position, other: not_zero),
    _op("logaddexp", "log(exp(a) + exp(b)).",
        np.logaddexp, lambda a, b: [np.exp(x - np.logaddexp(a, b)) for x in (a, b)],
        traits=replace(BROADCASTS, undoes_exponential=True)),
    _comparison("eq", "=", np.equal),
    _comparison("ne", "≠", np.not_equal),
    _comparison("lt", "<", np.less),
    _comparison("le", "≤", np.less_equal),
    _comparison("gt", ">", np.greater),
    _comparison("ge", "≥", np.greater_equal),
    _op("logical_and", "True where both masks are.", np.logical_and, value_kinds=("bool",)),
    _op("logical_or", "True where either mask is.", np.logical_or, value_kinds=("bool",)),
    _op("logical_xor", "True where the masks differ.", np.logical_xor, value_kinds=("bool",)),
)
# fmt: on


class Pow(Broadcasting):
    """The first input to the power of the second, or of the number `exponent`."""

    name = "pow"
    arity = (1, 2)
    may_be_free = True

    exponent: Real | None = None

    def resolve(self, shapes: Shapes) -> Self:
        if (len(shapes) == 1) == (self.exponent is None):
            raise ShapeError("takes two `inputs`, or one and an `exponent`; give one of these")
        return self

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        if self.exponent is None:
            return between(-3, 3) if position else between(0.25, 4)
        if self.exponent % 1:
            return above(0)
        return not_zero if self.exponent < 1 else None

    def combine(self, operands: Arrays) -> Array:
        return np.asarray(operands[0] ** (operands[1] if operands[1:] else self.exponent))

    def slopes(self, operands: Arrays) -> Sequence[Any]:
        x = operands[0]
        power = operands[1] if operands[1:] else self.exponent or 0.0
        return [power * x ** (power - 1), x**power * np.log(x) if operands[1:] else None]


class Where(Broadcasting):
    """Of a mask and two more inputs: the first of them where the mask is true, else the second."""

    name = "where"
    value_kinds = ANY_KIND
    arity = (3, 3)

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return ANY_KIND if position else ("bool",)

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return one_kind(kinds[1:])

    def combine(self, operands: Arrays) -> Array:
        return np.where(operands[0], operands[1], operands[2])

    def slopes(self, operands: Arrays) -> Sequence[Any]:
        return [None, operands[0], ~operands[0]]


class MaskedFill(Broadcasting):
    """The first input, with `value` where the second, a mask, is true."""

    name = "masked_fill"
    value_kinds = NUMBERS
    traits = replace(BROADCASTS, fills=True)
    arity = (2, 2)

    value: Extended = 0.0

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return ("bool",) if position else NUMBERS

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return kinds[0]

    def number_operands(self, shapes: Shapes) -> list[float]:
        return [self.value]

    def combine(self, operands: Arrays) -> Array:
        return np.where(operands[1], operands[2], operands[0])

    def slopes(self, operands: Arrays) -> Sequence[Any]:
        return [~operands[1], None]


class Cast(Op):
    """The values as `float`, `int` or `bool`. Floats have the benchmark's dtype."""

    name = "cast"
    layout = "any"
    elementwise = True
    may_be_free = True
    value_kinds = ANY_KIND
    input_std = 4.0

    to: Annotated[Kind, BeforeValidator(folded)]

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return self.to

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        return _often_equal(0, None) if self.to == "bool" else None

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return inputs[0].astype(self.to)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [dy], {}
