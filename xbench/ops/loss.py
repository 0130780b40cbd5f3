"""Losses. Each takes a prediction and a target, and gives the mean over all items."""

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
    arity = (2, 2)

    def output_shape(self, shapes: Shapes) -> Shape:
        assert self.traits.loss_target
        expected = self.traits.loss_target(shapes[0])
        if shapes[1] != expected:
            raise ShapeError(f"the target is {describe(shapes[1])}; make it {describe(expected)}")
        return ()


class SoftmaxCrossEntropy(Loss):
    """Cross-entropy from logits and integer labels. Classes are on the last axis."""

    name = "softmax_cross_entropy"
    traits = Traits(loss_target=lambda logits: logits[:-1])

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
    traits = Traits(loss_target=lambda prediction: prediction)
    layout = "any"

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(np.mean((inputs[0] - inputs[1]) ** 2))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx = (inputs[0] - inputs[1]) * (2 * dy / inputs[0].size)
        return [dx, -dx], {}
