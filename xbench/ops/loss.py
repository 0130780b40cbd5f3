"""Losses. Each takes a prediction and a target, and gives the mean over all items."""

from typing import Any

import numpy as np

from xbench.ops.activation import softmax
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Kind,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    describe,
)


class Loss(Op):
    """An op that `loss:` can name. It takes a prediction and a target, and gives one number."""

    arity = (2, 2)

    @classmethod
    def __pydantic_init_subclass__(cls, **settings: Any) -> None:
        cls.traits = Traits(loss_target=cls.target_shape)

    @classmethod
    def target_shape(cls, prediction: Shape) -> Shape:
        return prediction

    def output_shape(self, shapes: Shapes) -> Shape:
        expected = self.target_shape(shapes[0])
        if shapes[1] != expected:
            raise ShapeError(f"the target is {describe(shapes[1])}; make it {describe(expected)}")
        return ()


class SoftmaxCrossEntropy(Loss):
    """Cross-entropy from logits and integer labels. Classes are on the last axis."""

    name = "softmax_cross_entropy"

    @classmethod
    def target_shape(cls, prediction: Shape) -> Shape:
        return prediction[:-1]

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return ("int",) if position else ("float",)

    def id_limit(self, shapes: Shapes) -> int:
        return shapes[0][-1]

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        logits, labels = inputs
        shifted = logits - logits.max(-1, keepdims=True)
        chosen = np.take_along_axis(shifted, labels[..., None], -1)[..., 0]
        return np.asarray(np.mean(np.log(np.exp(shifted).sum(-1)) - chosen))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        logits, labels = inputs
        dx = softmax(logits)
        dx[*np.indices(labels.shape), labels] -= 1
        return [dx * (dy / labels.size), None], {}


class Mse(Loss):
    """The mean squared difference from a target of the same shape."""

    name = "mse"
    layout = "any"

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(np.mean((inputs[0] - inputs[1]) ** 2))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx = (inputs[0] - inputs[1]) * (2 * dy / inputs[0].size)
        return [dx, -dx], {}
