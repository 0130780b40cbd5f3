"""Dense layers, matrix products and embeddings."""

from collections.abc import Iterator
from math import ceil, prod
from typing import Self

import numpy as np

from xbench.ops.attributes import Count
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
    require_axes,
    sum_to,
)
from xbench.ops.quantization import INT4_GROUP, Int8OrInt4, Quantizable
from xbench.ops.shared import Weighted, aligned, aligned_shapes

_VALUES_PER_BLOCK = 2**24


class Dense(Quantizable):
    """A fully connected layer, on the last axis. `quantize` is `int8` or `int4`."""

    name = "dense"
    traits = Traits(contracted_axis=-1, any_feature_order=True)

    units: Count
    bias: bool = True
    quantize: Int8OrInt4 = None

    def resolve(self, shapes: Shapes) -> Self:
        if self.quantize == "int4" and shapes[0][-1] % INT4_GROUP:
            raise ShapeError(
                f"int4 has a scale for each {INT4_GROUP} features, and there are {shapes[0][-1]}; "
                f"make them a multiple of {INT4_GROUP}, or use int8"
            )
        return self

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0][:-1], self.units)

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        features = shapes[0][-1]
        bias = {"bias": bias_weight(self.units)} if self.bias else {}
        return {"weight": fan_in_weight((self.units, features), features), **bias}

    def macs(self, shapes: Shapes) -> int:
        return prod(shapes[0]) * self.units

    def in_float(self, inputs: Arrays, weights: Weights) -> Array:
        x = inputs[0]
        rows, weight = x.reshape(-1, x.shape[-1]), weights["weight"]
        # NumPy widens a weight that is not float64 yet. Doing so in blocks saves memory.
        count = 1 if weight.dtype == x.dtype else 1 + weight.size // _VALUES_PER_BLOCK
        blocks = np.array_split(weight, count)
        y = np.hstack([rows @ block.T for block in blocks]) if blocks[1:] else rows @ weight.T
        if self.bias:
            y += weights["bias"]
        return np.reshape(y, (*x.shape[:-1], -1))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        rows = dy.reshape(-1, self.units)
        bias = {"bias": rows.sum(0)} if self.bias else {}
        dx = (rows @ weights["weight"]).reshape(x.shape)
        return [dx], {"weight": rows.T @ x.reshape(len(rows), -1), **bias}


class GroupedDense(Weighted):
    """A dense layer for each of `experts`. Its inputs are rows, and an expert's id for each row.

    Every expert computes `capacity` rows of each sample, whatever its load. Its further rows give
    zeros. The default is twice the mean load.
    """

    name = "grouped_dense"
    arity = (2, 2)

    experts: Count
    units: Count
    capacity: Count | None = None

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return ("int",) if position else ("float",)

    def id_limit(self, shapes: Shapes) -> int:
        return self.experts

    def resolve(self, shapes: Shapes) -> Self:
        x, ids = shapes
        require_axes(x, "rows", "features")
        if ids[1:] != x[1:2]:
            raise ShapeError(f"the ids are {describe(ids)}; give one for each of {x[1]} rows")
        capacity = min(self.capacity or ceil(2 * x[1] / self.experts), x[1])
        return self.model_copy(update={"capacity": capacity})

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0][:2], self.units)

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        features = shapes[0][2]
        return {"weight": fan_in_weight((self.experts, self.units, features), features)}

    def macs(self, shapes: Shapes) -> int:
        batch, _, features = shapes[0]
        return batch * self.experts * (self.capacity or 0) * features * self.units

    def _rows(self, ids: Array) -> Iterator[tuple[int, Array]]:
        """Yield each expert with a mask of the rows that it computes, up to its capacity."""
        for expert in range(self.experts):
            own = ids == expert
            yield expert, own & (own.cumsum(1) <= self.capacity)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x, ids = inputs
        y = np.zeros((*ids.shape, self.units), x.dtype)
        for expert, rows in self._rows(ids):
            y[rows] = x[rows] @ weights["weight"][expert].T
        return y

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x, ids = inputs
        dx, dweight = np.zeros_like(x), np.zeros_like(weights["weight"], dy.dtype)
        for expert, rows in self._rows(ids):
            dx[rows] = dy[rows] @ weights["weight"][expert]
            dweight[expert] = dy[rows].T @ x[rows]
        return [dx, None], {"weight": dweight}


def _transposed(array: Array, enabled: bool = True) -> Array:
    return array.swapaxes(-1, -2) if enabled else array


class Matmul(Op):
    """The matrix product of two inputs, over their last two axes. The others broadcast."""

    name = "matmul"
    arity = (2, 2)
    traits = Traits(aligns_axes=True, shared_inputs=None)

    transpose_a: bool = False
    transpose_b: bool = False

    def output_shape(self, shapes: Shapes) -> Shape:
        problem = f"cannot multiply {describe(shapes[0])} by {describe(shapes[1])}"
        a, b = aligned_shapes(shapes)
        outer = list(zip(a[:-2], b[:-2], strict=True))
        if min(map(len, shapes)) < 3 or any(len({*sizes} - {1}) > 1 for sizes in outer):
            raise ShapeError(
                f"{problem}; both need two axes or more, and equal sizes or 1 before the last two"
            )
        rows, inner = a[:-3:-1] if self.transpose_a else a[-2:]
        other_inner, columns = b[:-3:-1] if self.transpose_b else b[-2:]
        if inner != other_inner:
            raise ShapeError(
                f"{problem}: {inner} columns meet {other_inner} rows; change a shape, or set "
                "transpose_a or transpose_b"
            )
        return (*map(max, outer), rows, columns)

    def macs(self, shapes: Shapes) -> int:
        return prod(self.output_shape(shapes)) * shapes[0][-2 if self.transpose_a else -1]

    def _operands(self, inputs: Arrays) -> tuple[Array, Array]:
        return _transposed(inputs[0], self.transpose_a), _transposed(inputs[1], self.transpose_b)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        a, b = self._operands(aligned(inputs))
        return np.asarray(a @ b)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        a, b = self._operands(aligned(inputs))
        found = [sum_to(dy @ _transposed(b), a.shape), sum_to(_transposed(a) @ dy, b.shape)]
        return [d.reshape(x.shape) for d, x in zip(self._operands(found), inputs, strict=True)], {}


class Embedding(Weighted):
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

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        # Scaled like a dense layer's, since an output layer may share it.
        return {"weight": fan_in_weight((self.vocabulary, self.features), self.features)}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(weights["weight"][inputs[0]])

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        table = np.zeros_like(weights["weight"], dy.dtype)
        np.add.at(table, inputs[0], dy)
        return [None], {"weight": table}
