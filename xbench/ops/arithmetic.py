"""Sums, products and means."""

from functools import reduce
from typing import Self

import numpy as np

from xbench.ops.attributes import Integers
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Weights,
    describe,
    resolve_axis,
    sum_to,
)


class Broadcasting(Op):
    arity = (2, None)
    layout = "any"

    def output_shape(self, shapes: Shapes) -> Shape:
        axes = list(zip(*shapes, strict=False))
        if len(set(map(len, shapes))) > 1 or any(len({*sizes} - {1}) > 1 for sizes in axes):
            raise ShapeError(
                f"cannot {self.name} {' and '.join(map(describe, shapes))}; "
                "they need as many axes, with sizes that are equal or 1"
            )
        return tuple(map(max, axes))


class Add(Broadcasting):
    """The sum of the inputs. Axes of size 1 are repeated."""

    name = "add"
    may_be_free = True

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return reduce(np.add, inputs)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [sum_to(dy, x.shape) for x in inputs], {}


class Mul(Broadcasting):
    """The product of the inputs, value by value. Axes of size 1 are repeated."""

    name = "mul"

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return reduce(np.multiply, inputs)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [
            sum_to(reduce(np.multiply, [*inputs[:i], *inputs[i + 1 :]], dy), x.shape)
            for i, x in enumerate(inputs)
        ], {}


class Mean(Op):
    """The mean over `axes`."""

    name = "mean"
    may_be_free = True

    axes: Integers = (1,)
    keep_axes: bool = False

    def resolve(self, shapes: Shapes) -> Self:
        axes = tuple(sorted({resolve_axis(axis, shapes[0]) for axis in self.axes}))
        if len(axes) == len(shapes[0]) - 1 and not self.keep_axes:
            raise ShapeError("no axis would be left beside the batch; set keep_axes: true")
        return self.model_copy(update={"axes": axes})

    def output_shape(self, shapes: Shapes) -> Shape:
        return tuple(
            1 if axis in self.axes else size
            for axis, size in enumerate(shapes[0])
            if self.keep_axes or axis not in self.axes
        )

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(inputs[0].mean(self.axes, keepdims=self.keep_axes))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        share = (dy if self.keep_axes else np.expand_dims(dy, self.axes)) * (dy.size / x.size)
        return [np.broadcast_to(share, x.shape)], {}
