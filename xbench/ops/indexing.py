"""Ops that read or write values by index, and ops that sort."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from xbench.ops.attributes import Count, Integer
from xbench.ops.base import (
    Array,
    Arrays,
    Domain,
    Gradients,
    Kind,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    describe,
    one_kind,
    resized,
    sum_to,
)
from xbench.ops.domains import distinct_ids, without_ties
from xbench.ops.shared import ANY_KIND, NUMBERS, AlongAxis


def _places(ids: Array, axis: int, shape: Shape) -> tuple[Array, ...]:
    """Return a NumPy index that takes `ids` along `axis`, and every position on other axes."""
    places = list(np.indices(shape, sparse=True))
    places[axis] = ids
    return tuple(places)


def _summed_into(shape: Shape, ids: Array, axis: int, values: Array) -> Array:
    """Scatter-add `values` along `axis` into an array of zeros of `shape`."""
    total = np.zeros(resized(values.shape, axis, shape[axis]), values.dtype)
    np.add.at(total, _places(ids, axis, values.shape), values)
    return sum_to(total, shape)


def _on_axis(ids: Array, axis: int, rank: int) -> Array:
    """Reshape each sample's ids to lie along `axis` of a tensor with `rank` axes."""
    return ids.reshape(len(ids), *[1] * (axis - 1), -1, *[1] * (rank - axis - 1))


class Indexed(AlongAxis):
    """The base of ops whose second input holds indices along `axis` of the first."""

    layout = "plain"

    axis: Integer = 1

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return ("int",) if position == 1 else self.value_kinds

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return one_kind([kinds[0], *kinds[2:]])

    def id_limit(self, shapes: Shapes) -> int:
        return shapes[0][self.axis]


class Gather(Indexed):
    """For each id, the value at that place along `axis`. The other axes broadcast."""

    name = "gather"
    arity = (2, 2)
    value_kinds = ANY_KIND
    traits = Traits(shared_inputs=None, moves_values=True)

    def output_shape(self, shapes: Shapes) -> Shape:
        x, ids = shapes
        others = zip(resized(x, self.axis, 1), ids, strict=False)
        if len(x) != len(ids) or any(len({a, b} - {1}) > 1 for a, b in others):
            raise ShapeError(
                f"the ids are {describe(ids)}; give them the axes of {describe(x)}, with equal "
                f"sizes or 1 apart from axis {self.axis}"
            )
        return np.broadcast_shapes(resized(x, self.axis, 1), ids)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.take_along_axis(inputs[0], inputs[1], self.axis)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [_summed_into(inputs[0].shape, inputs[1], self.axis, dy), None], {}


class IndexSelect(Indexed):
    """The slices of `axis` that the ids name. The ids' axes take that axis's place."""

    name = "index_select"
    arity = (2, 2)
    value_kinds = ANY_KIND
    traits = Traits(
        shared_inputs=None, moves_values=True, strided_output=True, strided_gradients=True
    )

    def output_shape(self, shapes: Shapes) -> Shape:
        x, ids = shapes
        return resized((max(x[0], ids[0]), *x[1:]), self.axis, *ids[1:])

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x, ids = inputs
        y = np.take_along_axis(x, _on_axis(ids, self.axis, x.ndim), self.axis)
        return y.reshape(self.output_shape([x.shape, ids.shape]))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x, ids = inputs
        dy = dy.reshape(resized((len(dy), *x.shape[1:]), self.axis, -1))
        return [_summed_into(x.shape, _on_axis(ids, self.axis, x.ndim), self.axis, dy), None], {}


class Scatter(Indexed):
    """The first input, with each value of the third written where its id says along `axis`."""

    name = "scatter"
    arity = (3, 3)
    value_kinds = NUMBERS
    traits = Traits(shared_inputs=(1,), strided_output=True, strided_gradients=True)
    adds: ClassVar[bool] = False
    # Whether each id selects a whole slice of the axis, instead of one value.
    by_slice: ClassVar[bool] = False

    def resolve(self, shapes: Shapes) -> Self:
        op = super().resolve(shapes)
        x, ids, source = shapes
        if len(source) != len(x) or resized(source, op.axis, 0) != resized(x, op.axis, 0):
            raise ShapeError(
                f"cannot write {describe(source)} into {describe(x)}; they may differ only on "
                f"axis {op.axis}"
            )
        wanted = (0, source[op.axis]) if self.by_slice else source
        if ids[1:] != wanted[1:]:
            raise ShapeError(f"the ids are {describe(ids)}; make them {describe(wanted)}")
        if not self.adds and source[op.axis] > x[op.axis]:
            raise ShapeError("some place would be written twice; use fewer ids, or add them up")
        return op

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        if self.adds or position != 1:
            return None
        return distinct_ids(1 if self.by_slice else self.axis, self.id_limit(shapes))

    def _written(self, inputs: Arrays) -> tuple[Array, ...]:
        x, ids, source = inputs
        ids = _on_axis(ids, self.axis, x.ndim) if self.by_slice else ids
        return _places(ids, self.axis, source.shape)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        y = np.array(inputs[0])
        if self.adds:
            np.add.at(y, self._written(inputs), inputs[2])
        else:
            y[self._written(inputs)] = inputs[2]
        return y

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx, written = np.array(dy), self._written(inputs)
        if not self.adds:
            dx[written] = 0
        return [dx, None, dy[written]], {}


class ScatterAdd(Scatter):
    """As `scatter`, but it adds."""

    name = "scatter_add"
    adds = True


class IndexCopy(Scatter):
    """The first input, with each slice of the third written where its id says along `axis`."""

    name = "index_copy"
    by_slice = True


class IndexAdd(IndexCopy):
    """As `index_copy`, but it adds."""

    name = "index_add"
    adds = True


class Ordering(AlongAxis):
    """The base of ops that pick values along `axis` in sorted order."""

    layout = "plain"
    value_kinds = NUMBERS

    def places(self, x: Array) -> Array:
        """Return the index along `axis` that each output value comes from."""
        raise NotImplementedError

    def _order(self, x: Array, descending: bool) -> Array:
        return np.argsort(-x if descending else x, self.axis, kind="stable")

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.take_along_axis(inputs[0], self.places(inputs[0]), self.axis)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [_summed_into(inputs[0].shape, self.places(inputs[0]), self.axis, dy)], {}


class Sort(Ordering):
    """The values in order along `axis`. Equal ones keep theirs."""

    name = "sort"

    descending: bool = False

    def places(self, x: Array) -> Array:
        return self._order(x, self.descending)


class Argsort(Sort):
    """The places that `sort` takes its values from."""

    name = "argsort"

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return "int"

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return self.places(inputs[0])


class Topk(Ordering):
    """The `k` largest values along `axis`, in order; with `indices`, their places."""

    name = "topk"
    value_kinds = ("float",)

    k: Count
    largest: bool = True
    indices: bool = False

    def output_shape(self, shapes: Shapes) -> Shape:
        if self.k > (size := shapes[0][self.axis]):
            raise ShapeError(f"k ({self.k}) is more than the {size} values there are; lower it")
        return resized(shapes[0], self.axis, self.k)

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return "int" if self.indices else "float"

    def input_domain(self, position: int, shapes: Shapes) -> Domain:
        return without_ties((self.axis,), self.largest)

    def places(self, x: Array) -> Array:
        return np.take(self._order(x, self.largest), range(self.k), self.axis)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return self.places(inputs[0]) if self.indices else super().forward(inputs, weights)
