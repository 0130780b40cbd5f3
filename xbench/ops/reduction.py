"""Reductions over some axes, and cumulative ops along one axis."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from xbench.ops.attributes import Integers, Natural, Positive
from xbench.ops.base import (
    Array,
    Arrays,
    Domain,
    Gradients,
    Kind,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    resized,
    resolve_axes,
)
from xbench.ops.domains import near_one, not_zero, without_ties
from xbench.ops.shared import NUMBERS, AlongAxis, from_table

_NO_AXIS_LEFT = "no axis would be left beside the batch; set keep_axes: true"


class Reduction(Op):
    """The base of ops that reduce `axes` to one value, defined by a function and its slope."""

    may_be_free = True
    traits = Traits(bends=True)
    # Both functions take x, the axes and the op's own attributes, and keep the reduced axes.
    function: ClassVar[Callable[..., Any]]
    slope_of: ClassVar[Callable[..., Any]]
    # It returns the input's domain, given how many values are reduced to one.
    defined_on: ClassVar[Callable[[int], Domain] | None] = None

    axes: Integers = (1,)
    keep_axes: bool = False

    def resolve(self, shapes: Shapes) -> Self:
        axes = resolve_axes(self.axes, shapes[0])
        if len(axes) == len(shapes[0]) - 1 and not self.keep_axes:
            raise ShapeError(_NO_AXIS_LEFT)
        if prod(shapes[0][axis] for axis in axes) <= self._extra_attributes.get("correction", 0):
            raise ShapeError("it has too few values for its correction; set correction: 0")
        return self.model_copy(update={"axes": axes})

    @property
    def _extra_attributes(self) -> dict[str, Any]:
        """The attributes that this op has beyond `axes` and `keep_axes`."""
        return {key: value for key, value in self if key not in Reduction.model_fields}

    def output_shape(self, shapes: Shapes) -> Shape:
        return tuple(
            1 if axis in self.axes else size
            for axis, size in enumerate(shapes[0])
            if self.keep_axes or axis not in self.axes
        )

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        choose = type(self).defined_on
        return choose(prod(shapes[0][axis] for axis in self.axes)) if choose else None

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        y = type(self).function(inputs[0], self.axes, **self._extra_attributes)
        return np.reshape(y, self.output_shape([inputs[0].shape]))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        slope = type(self).slope_of(x, self.axes, **self._extra_attributes)
        dy = dy if self.keep_axes else np.expand_dims(dy, self.axes)
        return [np.broadcast_to(dy * slope, x.shape)], {}


def _keepdims(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a NumPy reduction so that it keeps the reduced axes."""
    return lambda x, axes: function(x, axes, keepdims=True)


_sum = _keepdims(np.sum)
_max = _keepdims(np.max)
_min = _keepdims(np.min)
_product = _keepdims(np.prod)


def _count(x: Array, axes: Shape) -> int:
    return prod(x.shape[axis] for axis in axes)


def _shared_among_ties(extreme: Callable[..., Any]) -> Callable[..., Any]:
    """Return the slope of a maximum or minimum, which tied values share equally."""
    return lambda x, axes: (wins := x == extreme(x, axes)) / _sum(wins, axes)


def _logsumexp(x: Array, axes: Shape) -> Any:
    top = _max(x, axes)
    return top + np.log(_sum(np.exp(x - top), axes))


def _variance(x: Array, axes: Shape, correction: int) -> Any:
    return x.var(axes, ddof=correction, keepdims=True)


def _variance_slope(x: Array, axes: Shape, correction: int) -> Any:
    return 2 * (x - x.mean(axes, keepdims=True)) / (_count(x, axes) - correction)


def _norm(x: Array, axes: Shape, p: float) -> Any:
    return _sum(np.abs(x) ** p, axes) ** (1 / p)


def _op(
    name: str, doc: str, function: Any, slope: Any, attributes: Any = None, **members: Any
) -> type[Op]:
    members |= {"function": function, "slope_of": slope}
    return from_table(Reduction, name, doc, attributes or {}, **members)


_CORRECTION = {"correction": (Natural, 1)}

# fmt: off
REDUCTIONS = (
    _op("mean", "The mean.", _keepdims(np.mean), lambda x, axes: 1 / _count(x, axes),
        traits=Traits()),
    _op("sum", "The sum.", _sum, lambda x, axes: 1, value_kinds=NUMBERS, traits=Traits()),
    _op("prod", "The product.", _product, lambda x, axes: _product(x, axes) / x,
        defined_on=near_one),
    _op("amax", "The largest value. Ties share the gradient.",
        _max, _shared_among_ties(_max), value_kinds=NUMBERS),
    _op("amin", "The smallest value. Ties share the gradient.",
        _min, _shared_among_ties(_min), value_kinds=NUMBERS),
    _op("logsumexp", "log(sum(exp(x))).",
        _logsumexp, lambda x, axes: np.exp(x - _logsumexp(x, axes)),
        traits=Traits(bends=True, undoes_exponential=True)),
    _op("var", "The variance. It divides by the count less `correction`.",
        _variance, _variance_slope, _CORRECTION),
    _op("std", "The square root of `var`.",
        lambda x, axes, correction: _variance(x, axes, correction) ** 0.5,
        lambda x, axes, correction: _variance_slope(x, axes, correction)
        / (2 * _variance(x, axes, correction) ** 0.5), _CORRECTION),
    _op("norm", "sum(abs(x) ^ p) ^ (1 / p).",
        _norm, lambda x, axes, p: np.sign(x) * (np.abs(x) / _norm(x, axes, p)) ** (p - 1),
        {"p": (Positive, 2.0)}, defined_on=lambda count: not_zero),
    _op("any", "Whether any of a mask is true.", _keepdims(np.any), None, value_kinds=("bool",)),
    _op("all", "Whether all of a mask is true.", _keepdims(np.all), None, value_kinds=("bool",)),
)
# fmt: on


class Argmax(AlongAxis):
    """Where along `axis` the largest value is. A tie goes to the first."""

    name = "argmax"
    layout = "plain"
    value_kinds = NUMBERS

    keep_axes: bool = False

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return "int"

    def output_shape(self, shapes: Shapes) -> Shape:
        if len(shapes[0]) == 2 and not self.keep_axes:
            raise ShapeError(_NO_AXIS_LEFT)
        kept = [1] if self.keep_axes else []
        return resized(shapes[0], self.axis, *kept)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(getattr(np, self.name)(inputs[0], self.axis, keepdims=self.keep_axes))


class Argmin(Argmax):
    """Where along `axis` the smallest value is. A tie goes to the first."""

    name = "argmin"


def _from_the_end(accumulate: Callable[..., Any], x: Array, axis: int) -> Array:
    return np.asarray(np.flip(accumulate(np.flip(x, axis), axis), axis))


class Cumsum(AlongAxis):
    """The running sum along `axis`."""

    name = "cumsum"
    value_kinds = NUMBERS
    may_be_free = True
    traits = Traits(running_sum=True, bends=True)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return inputs[0].cumsum(self.axis)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [_from_the_end(np.cumsum, dy, self.axis)], {}


class Cumprod(Cumsum):
    """The running product along `axis`."""

    name = "cumprod"
    value_kinds = ("float",)

    def input_domain(self, position: int, shapes: Shapes) -> Domain:
        return near_one(shapes[0][self.axis])

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return inputs[0].cumprod(self.axis)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        terms = dy * self.forward(inputs, weights)
        return [_from_the_end(np.cumsum, terms, self.axis) / inputs[0]], {}


class Logcumsumexp(Cumsum):
    """The running `logsumexp` along `axis`."""

    name = "logcumsumexp"
    traits = replace(Cumsum.traits, undoes_exponential=True)
    value_kinds = ("float",)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(np.logaddexp.accumulate(inputs[0], self.axis))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x, y = inputs[0], self.forward(inputs, weights)

        def share(part: Array) -> Any:
            with np.errstate(divide="ignore"):
                logs = np.log(np.maximum(part, 0)) - y
            return np.exp(x + _from_the_end(np.logaddexp.accumulate, logs, self.axis))

        return [share(dy) - share(-dy)], {}


class Cummax(AlongAxis):
    """The running maximum along `axis`."""

    name = "cummax"
    may_be_free = True
    sign: ClassVar[int] = 1

    def input_domain(self, position: int, shapes: Shapes) -> Domain:
        return without_ties((self.axis,), self.sign > 0)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(self.sign * np.maximum.accumulate(self.sign * inputs[0], self.axis))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        places: list[Array] = list(np.indices(x.shape, sparse=True))
        records = places[self.axis] * (x == self.forward(inputs, weights))
        places[self.axis] = np.maximum.accumulate(records, self.axis)
        dx = np.zeros_like(x)
        np.add.at(dx, tuple(places), dy)
        return [dx], {}


class Cummin(Cummax):
    """The running minimum along `axis`."""

    name = "cummin"
    sign = -1
