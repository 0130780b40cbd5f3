"""Activations, and dropout."""

from typing import Self

import numpy as np

from xbench.ops.attributes import Integer, Rate, Real
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Op,
    Shape,
    Shapes,
    Traits,
    Weights,
    resolve_axis,
)


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return np.asarray(powers)


def softmax_gradient(dy: Array, y: Array, axis: int = -1) -> Array:
    return np.asarray(y * (dy - (dy * y).sum(axis, keepdims=True)))


class Activation(Op):
    layout = "any"
    elementwise = True

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def derivative(self, x: Array) -> Array:
        raise NotImplementedError

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return self.value(inputs[0])

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [dy * self.derivative(inputs[0])], {}


class Identity(Activation):
    """The input, unchanged."""

    name = "identity"
    may_be_free = True

    def value(self, x: Array) -> Array:
        return x

    def derivative(self, x: Array) -> Array:
        return np.ones(())


class Dropout(Identity):
    """Zero a share `rate` of the values and scale up the rest, with a fresh mask each call."""

    # Its reference is the identity, which holds at rate 0; other rates are checked by property.
    name = "dropout"
    traits = Traits(random_mask=True)

    rate: Rate

    @property
    def random(self) -> bool:
        return self.rate > 0

    def without_randomness(self) -> Self:
        return self.model_copy(update={"rate": 0.0})


class Relu(Activation):
    """max(x, 0)."""

    name = "relu"

    def value(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))

    def derivative(self, x: Array) -> Array:
        return x > 0


class Relu6(Activation):
    """x, clipped to [0, 6]."""

    name = "relu6"
    input_std = 4.0

    def value(self, x: Array) -> Array:
        return np.asarray(np.clip(x, 0, 6))

    def derivative(self, x: Array) -> Array:
        return (x > 0) & (x < 6)


class LeakyRelu(Activation):
    """x where it is positive, else slope * x."""

    name = "leaky_relu"

    slope: Real = 0.01

    def value(self, x: Array) -> Array:
        return np.asarray(x * self.derivative(x))

    def derivative(self, x: Array) -> Array:
        return np.where(x > 0, 1.0, self.slope)


class Gelu(Activation):
    """x times the normal distribution function, or its tanh approximation."""

    name = "gelu"

    approximate: bool = False

    def _gate(self, x: Array) -> Array:
        if self.approximate:
            return sigmoid(2 * np.sqrt(2 / np.pi) * x * (1 + 0.044715 * x * x))
        from scipy.special import ndtr  # slow to import

        return np.asarray(ndtr(x))

    def value(self, x: Array) -> Array:
        return np.asarray(x * self._gate(x))

    def derivative(self, x: Array) -> Array:
        gate = self._gate(x)
        if self.approximate:
            density = gate * (1 - gate) * 2 * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x * x)
        else:
            density = np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)
        return np.asarray(gate + x * density)


class Silu(Activation):
    """x * sigmoid(x)."""

    name = "silu"

    def value(self, x: Array) -> Array:
        return np.asarray(x * sigmoid(x))

    def derivative(self, x: Array) -> Array:
        gate = sigmoid(x)
        return np.asarray(gate * (1 + x * (1 - gate)))


class Hardswish(Activation):
    """x * relu6(x + 3) / 6."""

    name = "hardswish"

    def value(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def derivative(self, x: Array) -> Array:
        return np.where(abs(x) < 3, x / 3 + 0.5, x > 0)


class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    name = "sigmoid"

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def derivative(self, x: Array) -> Array:
        y = sigmoid(x)
        return np.asarray(y * (1 - y))


class Tanh(Activation):
    """The hyperbolic tangent."""

    name = "tanh"

    def value(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))

    def derivative(self, x: Array) -> Array:
        return np.asarray(1 - np.tanh(x) ** 2)


class Softmax(Op):
    """Exponentials that sum to 1 along `axis`."""

    name = "softmax"
    layout = "any"

    axis: Integer = -1

    def resolve(self, shapes: Shapes) -> Self:
        return self.model_copy(update={"axis": resolve_axis(self.axis, shapes[0])})

    def on_axes(self, order: Shape) -> Self:
        return self.model_copy(update={"axis": order.index(self.axis)})

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return softmax(inputs[0], self.axis)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [softmax_gradient(dy, softmax(inputs[0], self.axis), self.axis)], {}
