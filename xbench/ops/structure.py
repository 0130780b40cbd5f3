"""Ops that move values without computing on them."""

from math import prod
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator

from xbench.ops.attributes import (
    Count,
    Counts,
    Integer,
    Integers,
    PaddingMode,
    PairList,
    Real,
    folded,
)
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    describe,
    resized,
    resolve_axis,
)
from xbench.ops.shared import ANY_KIND, AlongAxis
from xbench.ops.windows import interior, per_axis


class Moving(Op):
    """The base of ops that only move or copy values, which a framework may do with a view."""

    value_kinds = ANY_KIND
    may_be_free = True


class Flatten(Moving):
    """All of a sample's values on one axis."""

    name = "flatten"
    traits = Traits(flattens=True, moves_values=True)

    def output_shape(self, shapes: Shapes) -> Shape:
        return (shapes[0][0], prod(shapes[0][1:]))

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return inputs[0].reshape(self.output_shape([inputs[0].shape]))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [dy.reshape(inputs[0].shape)], {}


class Reshape(Flatten):
    """The same values in a new `shape`, which leaves out the batch. One size may be -1."""

    name = "reshape"

    shape: Integers

    def resolve(self, shapes: Shapes) -> Self:
        values = prod(shapes[0][1:])
        known = [size for size in self.shape if size != -1]
        if min(known, default=1) < 1 or len(known) < len(self.shape) - 1:
            raise ShapeError(f"shape {list(self.shape)} needs sizes from 1 up, and one -1 at most")
        shape = tuple(values // prod(known) if size == -1 else size for size in self.shape)
        if prod(shape) != values:
            raise ShapeError(
                f"cannot reshape {describe(shapes[0])} to {list(self.shape)}; the new shape "
                f"must hold {values} values, and leaves out the batch"
            )
        return self.model_copy(update={"shape": shape})

    def output_shape(self, shapes: Shapes) -> Shape:
        return (shapes[0][0], *self.shape)


class ReshapeBatch(Flatten):
    """A reshape in which axis 0 takes up the rest, as when a video's frames become a batch."""

    name = "reshape_batch"
    traits = Traits(reshapes_batch=True, moves_values=True)

    shape: Counts

    def output_shape(self, shapes: Shapes) -> Shape:
        rows, left_over = divmod(prod(shapes[0]), prod(self.shape))
        if left_over:
            raise ShapeError(f"shape {list(self.shape)} does not divide {describe(shapes[0])}")
        return (rows, *self.shape)


class Transpose(Moving):
    """Reorder the axes. The batch, axis 0, stays first and may be left out of `axes`."""

    name = "transpose"
    traits = Traits(
        permutes_axes=True, strided_output=True, strided_gradients=True, moves_values=True
    )

    axes: Integers

    def resolve(self, shapes: Shapes) -> Self:
        rank = len(shapes[0])
        axes = tuple(axis + rank if axis < 0 else axis for axis in self.axes)
        axes = axes if len(axes) == rank else (0, *axes)
        if axes[0] != 0 or sorted(axes) != list(range(rank)):
            raise ShapeError(
                f"axes {list(self.axes)} must list each of 1 to {rank - 1} once; "
                "the batch, axis 0, stays first"
            )
        return self.model_copy(update={"axes": axes})

    def output_shape(self, shapes: Shapes) -> Shape:
        return tuple(shapes[0][axis] for axis in self.axes)

    def on_axes(self, order: Shape) -> Self:
        return self.model_copy(update={"axes": tuple(map(order.index, self.axes))})

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return inputs[0].transpose(self.axes)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [dy.transpose(np.argsort(self.axes))], {}


class Contiguous(Moving):
    """The same values, dense in the order of their axes. It copies only if they are not."""

    name = "contiguous"
    traits = Traits(moves_values=True)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return inputs[0]

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [dy], {}


class Clone(Contiguous):
    """A copy. A compiler may drop it from a network."""

    name = "clone"
    layout = "any"


class Concat(AlongAxis, Moving):
    """Join the inputs along `axis`."""

    name = "concat"
    traits = Traits(strided_gradients=True)
    arity = (2, None)

    axis: Integer = 1

    def output_shape(self, shapes: Shapes) -> Shape:
        if len({(len(shape), resized(shape, self.axis, 0)) for shape in shapes}) > 1:
            raise ShapeError(
                f"cannot join {' and '.join(map(describe, shapes))}; "
                f"they may differ only on axis {self.axis}"
            )
        return resized(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes))

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.concatenate(inputs, self.axis)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return np.split(dy, np.cumsum([x.shape[self.axis] for x in inputs[:-1]]), self.axis), {}


class Slice(AlongAxis, Moving):
    """Keep start:stop:step of `axis`, as Python slices do."""

    name = "slice"
    traits = Traits(strided_output=True, strided_gradients=True, moves_values=True)

    axis: Integer = 1
    start: Integer = 0
    stop: Integer | None = None
    step: Count = 1

    def resolve(self, shapes: Shapes) -> Self:
        axis = resolve_axis(self.axis, shapes[0])
        start, stop, _ = slice(self.start, self.stop).indices(shapes[0][axis])
        if start >= stop:
            raise ShapeError(
                f"nothing is left of axis {axis} of {describe(shapes[0])}; put start before stop"
            )
        return self.model_copy(update={"axis": axis, "start": start, "stop": stop})

    @property
    def _index(self) -> tuple[slice, ...]:
        return (*[slice(None)] * self.axis, slice(self.start, self.stop, self.step))

    def output_shape(self, shapes: Shapes) -> Shape:
        return resized(shapes[0], self.axis, len(range(shapes[0][self.axis])[self._index[-1]]))

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return inputs[0][self._index]

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx = np.zeros_like(inputs[0])
        dx[self._index] = dy
        return [dx], {}


class Pad(Moving):
    """Surround with `value`, or by `mode`: `reflect`, `replicate` or `circular`.

    `padding` has one entry per axis after the batch, or one for all.
    """

    name = "pad"
    layout = "any"
    value_kinds = ("float",)

    padding: PairList
    value: Real = 0.0
    mode: Annotated[PaddingMode, BeforeValidator(folded)] = "constant"

    def resolve(self, shapes: Shapes) -> Self:
        padding = per_axis("padding", self.padding, len(shapes[0]) - 1)
        if self.mode != "constant" and np.any(padding[:-3]):
            raise ShapeError(f"{self.mode} pads only the last three axes; give the others 0")
        for size, pair in zip(shapes[0][1:], padding, strict=True):
            most = {"reflect": size - 1, "circular": size}.get(self.mode, max(pair))
            if max(pair) > most:
                raise ShapeError(f"{self.mode} can pad {size} cells by {most}; use less padding")
        return self.model_copy(update={"padding": padding})

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        # `mode` is renamed, since a kernel's `mode` argument holds the target's mode.
        return {"padding": self.padding, "value": self.value, "padding_mode": self.mode}

    def on_axes(self, order: Shape) -> Self:
        return self.model_copy(update={"padding": tuple(self.padding[i - 1] for i in order[1:])})

    def output_shape(self, shapes: Shapes) -> Shape:
        batch, *sizes = shapes[0]
        return (batch, *(n + sum(pair) for n, pair in zip(sizes, self.padding, strict=True)))

    def _sources(self, shape: Shape) -> tuple[Array, ...]:
        """Return the NumPy index of the input cell that each output cell copies."""
        mode: Any = {"replicate": "edge", "circular": "wrap"}.get(self.mode, self.mode)
        pairs = zip(shape, ((0, 0), *self.padding), strict=True)
        return np.ix_(*(np.pad(np.arange(size), pair, mode) for size, pair in pairs))

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        if self.mode != "constant":
            return np.asarray(inputs[0][self._sources(inputs[0].shape)])
        return np.pad(inputs[0], ((0, 0), *self.padding), constant_values=self.value)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        if self.mode == "constant":
            return [dy[:, *interior(inputs[0].shape[1:], self.padding)]], {}
        dx = np.zeros_like(inputs[0])
        np.add.at(dx, self._sources(dx.shape), dy)
        return [dx], {}
