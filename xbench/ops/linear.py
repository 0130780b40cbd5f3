"""Dense layers, matrix products, embeddings and free parameters."""

from math import prod

import numpy as np

from xbench.ops.attributes import Count, Counts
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
    Weight,
    Weights,
    bias_weight,
    describe,
    fan_in_weight,
)


class Dense(Op):
    """A fully connected layer, on the last axis."""

    name = "dense"
    traits = Traits(contracted_axis=-1, any_feature_order=True)

    units: Count
    bias: bool = True

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0][:-1], self.units)

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        features = shapes[0][-1]
        bias = {"bias": bias_weight(self.units)} if self.bias else {}
        return {"weight": fan_in_weight((self.units, features), features), **bias}

    def macs(self, shapes: Shapes) -> int:
        return prod(shapes[0]) * self.units

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x = inputs[0]
        y = x.reshape(-1, x.shape[-1]) @ weights["weight"].T
        if self.bias:
            y += weights["bias"]
        return np.reshape(y, (*x.shape[:-1], -1))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        rows = dy.reshape(-1, self.units)
        bias = {"bias": rows.sum(0)} if self.bias else {}
        dx = (rows @ weights["weight"]).reshape(x.shape)
        return [dx], {"weight": rows.T @ x.reshape(len(rows), -1), **bias}


def _transposed(array: Array, really: bool = True) -> Array:
    return array.swapaxes(-1, -2) if really else array


class Matmul(Op):
    """The matrix product of two inputs, over their last two axes."""

    name = "matmul"
    arity = (2, 2)

    transpose_a: bool = False
    transpose_b: bool = False

    def output_shape(self, shapes: Shapes) -> Shape:
        a, b = shapes
        if len(a) < 3 or len(a) != len(b) or a[:-2] != b[:-2]:
            raise ShapeError(
                f"cannot multiply {describe(a)} by {describe(b)}; both need two axes or more, "
                "and equal sizes before the last two"
            )
        rows, inner = a[:-3:-1] if self.transpose_a else a[-2:]
        other_inner, columns = b[:-3:-1] if self.transpose_b else b[-2:]
        if inner != other_inner:
            raise ShapeError(
                f"cannot multiply {describe(a)} by {describe(b)}: {inner} columns meet "
                f"{other_inner} rows; change a shape, or set transpose_a or transpose_b"
            )
        return (*a[:-2], rows, columns)

    def macs(self, shapes: Shapes) -> int:
        return prod(shapes[0]) * self.output_shape(shapes)[-1]

    def _operands(self, inputs: Arrays) -> tuple[Array, Array]:
        return _transposed(inputs[0], self.transpose_a), _transposed(inputs[1], self.transpose_b)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        a, b = self._operands(inputs)
        return np.asarray(a @ b)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        a, b = self._operands(inputs)
        return self._operands([dy @ _transposed(b), _transposed(a) @ dy]), {}


class Embedding(Op):
    """Look up a row of a table for each id. Its gradient is a dense table."""

    name = "embedding"
    float32_weights = True

    vocabulary: Count
    features: Count

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return ("int",)

    def id_limit(self, shapes: Shapes) -> int:
        return self.vocabulary

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0], self.features)

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        # Scaled like a dense layer's, since an output layer may share it.
        return {"weight": fan_in_weight((self.vocabulary, self.features), self.features)}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(weights["weight"][inputs[0]])

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        table = np.zeros_like(weights["weight"])
        np.add.at(table, inputs[0], dy)
        return [None], {"weight": table}


class Parameter(Op):
    """A trainable tensor, the same for every sample. It takes no input."""

    name = "parameter"
    arity = (0, 0)
    may_be_free = True

    shape: Counts

    def output_shape(self, shapes: Shapes) -> Shape:
        return (1, *self.shape)  # the graph repeats it over the batch

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        return {"weight": Weight(self.shape, std=1.0)}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return weights["weight"][None]

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [], {"weight": dy.sum(0)}
