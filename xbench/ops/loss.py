"""The loss ops. Each takes a prediction and a target, and returns the mean over all items."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from xbench.ops.activation import sigmoid, softmax
from xbench.ops.attributes import Positive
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
    describe,
)
from xbench.ops.domains import above, below_overflow, between, unlike_the_other
from xbench.ops.shared import from_table


class Loss(Op):
    """The base class of the ops that a network's `loss` can name.

    A loss takes a prediction and a target, and returns one number. A subclass sets `name` and
    defines `forward`, as for any `Op`.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import Loss
        >>> class MeanAbsoluteError(Loss):
        ...     name = "mae"
        ...
        ...     def forward(self, inputs, weights):
        ...         return np.abs(inputs[0] - inputs[1]).mean()
        >>> float(MeanAbsoluteError().forward([np.array([1.0, 4.0]), np.zeros(2)], {}))
        2.5
    """

    arity = (2, 2)

    @classmethod
    def __pydantic_init_subclass__(cls, **settings: Any) -> None:
        cls.traits = Traits(loss_target=cls.target_shape)

    @classmethod
    def target_shape(cls, prediction: Shape) -> Shape:
        """Return the target's shape for a prediction's shape. By default the two are the same."""
        return prediction

    def output_shape(self, shapes: Shapes) -> Shape:
        """Return the shape of a scalar. Raise ShapeError if the target has the wrong shape."""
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


class NllLoss(SoftmaxCrossEntropy):
    """The negative log-probability of each label. Classes are on the last axis."""

    name = "nll_loss"

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(-np.take_along_axis(inputs[0], inputs[1][..., None], -1).mean())

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx, labels = np.zeros_like(inputs[0]), inputs[1]
        dx[*np.indices(labels.shape), labels] = -dy / labels.size
        return [dx, None], {}


class ElementwiseLoss(Loss):
    """A loss that is the mean of an elementwise function of the prediction x and the target t."""

    layout = "any"
    function: ClassVar[Callable[..., Any]]
    slopes_of: ClassVar[Callable[..., Any]]
    domains: ClassVar[tuple[Domain | None, Domain | None]] = (None, None)

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        return self.domains[position]

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(np.mean(type(self).function(*inputs, **dict(self))))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        share = dy / inputs[0].size
        return [slope * share for slope in type(self).slopes_of(*inputs, **dict(self))], {}


def _loss(
    name: str, doc: str, function: Any, slopes: Any, attributes: Any = None, **members: Any
) -> type[Op]:
    """Define an elementwise loss from its function and its derivatives by x and by t."""
    members |= {"function": function, "slopes_of": slopes}
    return from_table(ElementwiseLoss, name, doc, attributes or {}, **members)


def _huber(x: Array, t: Array, delta: float) -> Any:
    near = np.minimum(np.abs(x - t), delta)
    return near * (np.abs(x - t) - near / 2)


def _of_difference(slope: Array) -> tuple[Array, Array]:
    """Return the derivatives by x and by t of a function of x - t that has this slope."""
    return slope, -slope


_PROBABILITY = between(0, 1)

# fmt: off
BY_VALUE = (
    _loss("mse", "The mean squared difference from a target of the same shape.",
          lambda x, t: (x - t) ** 2, lambda x, t: _of_difference(2 * (x - t))),
    _loss("l1_loss", "The mean absolute difference.",
          lambda x, t: np.abs(x - t), lambda x, t: _of_difference(np.sign(x - t)),
          domains=(unlike_the_other(0), unlike_the_other(1))),
    _loss("huber_loss", "Half the squared difference up to `delta`, and a straight line beyond.",
          _huber, lambda x, t, delta: _of_difference(np.clip(x - t, -delta, delta)),
          {"delta": (Positive, 1.0)}),
    _loss("smooth_l1_loss", "`huber_loss` with a delta of `beta`, divided by `beta`.",
          lambda x, t, beta: _huber(x, t, beta) / beta,
          lambda x, t, beta: _of_difference(np.clip((x - t) / beta, -1, 1)),
          {"beta": (Positive, 1.0)}),
    _loss("binary_cross_entropy", "Cross-entropy of probabilities, against targets from 0 to 1.",
          lambda x, t: -t * np.log(x) - (1 - t) * np.log1p(-x),
          lambda x, t: ((x - t) / (x * (1 - x)), np.log1p(-x) - np.log(x)),
          domains=(_PROBABILITY, _PROBABILITY)),
    _loss("binary_cross_entropy_with_logits",
          "Cross-entropy of logits, against targets from 0 to 1.",
          lambda x, t: np.logaddexp(0, x) - x * t, lambda x, t: (sigmoid(x) - t, -x),
          domains=(None, _PROBABILITY)),
    _loss("kl_div", "The mean of t * (log(t) - x), for log-probabilities x and probabilities t.",
          lambda x, t: t * (np.log(t) - x), lambda x, t: (-t, np.log(t) + 1 - x),
          domains=(None, _PROBABILITY)),
    _loss("poisson_nll_loss", "The mean of exp(x) - t * x, for log-rates x and counts t.",
          lambda x, t: np.exp(x) - t * x, lambda x, t: (np.exp(x) - t, -x),
          domains=(below_overflow, above(0))),
)
# fmt: on
