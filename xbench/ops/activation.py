"""Activations that need a class of their own, and dropout. The others are in `pointwise`."""

from typing import Self

import numpy as np

from xbench.ops.attributes import Count, Rate
from xbench.ops.base import (
    Array,
    Arrays,
    Domain,
    Gradients,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weight,
    Weights,
    resized,
    sum_to,
)
from xbench.ops.domains import away_from
from xbench.ops.shared import ANY_KIND, AlongAxis, Weighted


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return np.asarray(powers)


def softmax_gradient(dy: Array, y: Array, axis: int = -1) -> Array:
    return np.asarray(y * (dy - (dy * y).sum(axis, keepdims=True)))


class Activation(Op):
    """The base of elementwise ops on one input, defined by a function and its derivative."""

    layout = "any"
    elementwise = True

    def at(self, x: Array) -> Array:
        raise NotImplementedError

    def derivative(self, x: Array) -> Array:
        raise NotImplementedError

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return self.at(inputs[0])

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [dy * self.derivative(inputs[0])], {}


class Identity(Activation):
    """The input, unchanged."""

    name = "identity"
    value_kinds = ANY_KIND
    may_be_free = True

    def at(self, x: Array) -> Array:
        return x

    def derivative(self, x: Array) -> Array:
        return np.ones(())


class Detach(Identity):
    """The input, with no gradient flowing back through it."""

    name = "detach"
    traits = Traits(no_gradient=True)


class Dropout(Identity):
    """Zero a share `rate` of the values and scale up the rest, with a fresh mask each call."""

    # Its reference is the identity, which holds at rate 0; other rates are checked by property.
    name = "dropout"
    value_kinds = ("float",)
    traits = Traits(random_mask=True)

    rate: Rate

    @property
    def random(self) -> bool:
        return self.rate > 0

    def without_randomness(self) -> Self:
        return self.model_copy(update={"rate": 0.0})


class Gelu(Activation):
    """x times the normal distribution function, or its tanh approximation."""

    name = "gelu"

    approximate: bool = False

    def _gate(self, x: Array) -> Array:
        if self.approximate:
            return sigmoid(2 * np.sqrt(2 / np.pi) * x * (1 + 0.044715 * x * x))
        from scipy.special import ndtr  # slow to import

        return np.asarray(ndtr(x))

    def at(self, x: Array) -> Array:
        return np.asarray(x * self._gate(x))

    def derivative(self, x: Array) -> Array:
        gate = self._gate(x)
        if self.approximate:
            density = gate * (1 - gate) * 2 * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x * x)
        else:
            density = np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)
        return np.asarray(gate + x * density)


class Prelu(Weighted):
    """x where it is positive, else a trained slope times x: one, or one for each channel."""

    name = "prelu"
    layout = "image"

    num_parameters: Count = 1

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        if self.num_parameters not in (1, shapes[0][1]):
            raise ShapeError(f"num_parameters must be 1, or the channels ({shapes[0][1]})")
        return {"weight": Weight((self.num_parameters,), std=0.05, mean=0.25)}

    def input_domain(self, position: int, shapes: Shapes) -> Domain:
        return away_from(0)

    def _slopes(self, x: Array, weights: Weights) -> Array:
        return weights["weight"].reshape(1, -1, *[1] * (x.ndim - 2))

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x = inputs[0]
        return np.where(x > 0, x, x * self._slopes(x, weights))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        slopes = self._slopes(x, weights)
        dslopes = sum_to(dy * np.minimum(x, 0), slopes.shape)
        return [np.where(x > 0, dy, dy * slopes)], {"weight": dslopes.ravel()}


class Glu(AlongAxis):
    """The first half of `axis`, times the sigmoid of the second."""

    name = "glu"

    def output_shape(self, shapes: Shapes) -> Shape:
        size = shapes[0][self.axis]
        if size % 2:
            raise ShapeError(f"axis {self.axis} has {size} values; choose one of even size")
        return resized(shapes[0], self.axis, size // 2)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        a, b = np.split(inputs[0], 2, self.axis)
        return np.asarray(a * sigmoid(b))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        a, b = np.split(inputs[0], 2, self.axis)
        gate = sigmoid(b)
        return [np.concatenate([dy * gate, dy * a * gate * (1 - gate)], self.axis)], {}


class Softmax(AlongAxis):
    """Exponentials that sum to 1 along `axis`."""

    name = "softmax"

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return softmax(inputs[0], self.axis)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [softmax_gradient(dy, softmax(inputs[0], self.axis), self.axis)], {}


class LogSoftmax(AlongAxis):
    """The logarithm of the softmax."""

    name = "log_softmax"

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        shifted = inputs[0] - inputs[0].max(self.axis, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True)))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [dy - softmax(inputs[0], self.axis) * dy.sum(self.axis, keepdims=True)], {}
