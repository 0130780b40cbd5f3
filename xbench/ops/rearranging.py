"""Ops that repeat, reorder or zero a tensor's values by a fixed rule."""

from typing import Self

import numpy as np

from xbench.ops.attributes import Count, Counts, Integer, Integers
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    describe,
    require_axes,
    resized,
    resolve_axes,
    resolve_axis,
    sum_to,
)
from xbench.ops.shared import AlongAxis
from xbench.ops.structure import Moving
from xbench.ops.windows import per_axis


class Rearranging(Moving):
    """The base of ops whose every output value is a copy of one input value, or zero."""

    traits = Traits(moves_values=True)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        """Run the op on positions to find each output's source, and sum the gradients there."""
        x = inputs[0]
        sources = self.forward([np.arange(1, x.size + 1).reshape(x.shape)], weights)
        dx = np.bincount(sources.ravel(), dy.ravel(), x.size + 1)[1:]
        return [dx.reshape(x.shape)], {}


class Expand(Moving):
    """Repeat axes of size 1 up to `shape`, in which -1 keeps a size.

    An input that all samples share is repeated for each, unless `batched` is false.
    """

    name = "expand"
    traits = Traits(moves_values=True, strided_output=True, strided_gradients=True)

    shape: Integers
    batched: bool = True

    @property
    def fills_batch(self) -> bool:
        return self.batched

    def resolve(self, shapes: Shapes) -> Self:
        pairs = list(zip(shapes[0][1:], self.shape, strict=False))
        if len(self.shape) != len(shapes[0]) - 1 or any(
            new not in (-1, old) and (old > 1 or new < 1) for old, new in pairs
        ):
            raise ShapeError(
                f"cannot expand {describe(shapes[0])} to {list(self.shape)}; give a size for "
                "each axis, and change only those of 1"
            )
        return self.model_copy(update={"shape": tuple(map(max, pairs))})

    def output_shape(self, shapes: Shapes) -> Shape:
        return (shapes[0][0], *self.shape)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.broadcast_to(inputs[0], self.output_shape([inputs[0].shape]))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [sum_to(dy, inputs[0].shape)], {}


class Tile(Rearranging):
    """Repeat the whole, `dims` times along each axis after the batch."""

    name = "tile"

    dims: Counts

    def resolve(self, shapes: Shapes) -> Self:
        missing = len(shapes[0]) - 1 - len(self.dims)
        if missing < 0:
            raise ShapeError(f"dims has more entries than {describe(shapes[0])}; drop some")
        return self.model_copy(update={"dims": (1,) * missing + self.dims})

    def output_shape(self, shapes: Shapes) -> Shape:
        return tuple(size * n for size, n in zip(shapes[0], (1, *self.dims), strict=True))

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.tile(inputs[0], (1, *self.dims))


class RepeatInterleave(AlongAxis, Rearranging):
    """Repeat each slice of `axis` so many times in a row."""

    name = "repeat_interleave"
    layout = "plain"
    traits = Rearranging.traits

    repeats: Count

    def output_shape(self, shapes: Shapes) -> Shape:
        return resized(shapes[0], self.axis, shapes[0][self.axis] * self.repeats)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.repeat(inputs[0], self.repeats, self.axis)


class Flip(Rearranging):
    """Reverse `axes`."""

    name = "flip"

    axes: Integers = (-1,)

    def resolve(self, shapes: Shapes) -> Self:
        return self.model_copy(update={"axes": resolve_axes(self.axes, shapes[0])})

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.flip(inputs[0], self.axes)


class Roll(Rearranging):
    """Move values on by `shifts` along `axes`. Those that leave at the end come in at the start."""

    name = "roll"

    shifts: Integers
    axes: Integers = (-1,)

    def resolve(self, shapes: Shapes) -> Self:
        axes = tuple(resolve_axis(axis, shapes[0]) for axis in self.axes)
        pairs = zip(per_axis("shifts", self.shifts, len(axes)), axes, strict=True)
        shifts = tuple(shift % shapes[0][axis] for shift, axis in pairs)
        return self.model_copy(update={"axes": axes, "shifts": shifts})

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.roll(inputs[0], self.shifts, self.axes)


class PixelShuffle(Rearranging):
    """Spread each r² channels over r × r cells, for r = `upscale_factor`."""

    name = "pixel_shuffle"
    layout = "image"
    value_kinds = ("float",)

    upscale_factor: Count

    def output_shape(self, shapes: Shapes) -> Shape:
        require_axes(shapes[0], "channels", "height", "width")
        (batch, channels, height, width), r = shapes[0], self.upscale_factor
        if channels % r**2:
            raise ShapeError(f"upscale_factor squared must divide the channels ({channels})")
        return (batch, channels // r**2, height * r, width * r)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x, r = inputs[0], self.upscale_factor
        cells = x.reshape(len(x), -1, r, r, *x.shape[2:]).transpose(0, 1, 4, 2, 5, 3)
        return cells.reshape(self.output_shape([x.shape]))


class PixelUnshuffle(Rearranging):
    """The inverse of `pixel_shuffle`."""

    name = "pixel_unshuffle"
    layout = "image"
    value_kinds = ("float",)

    downscale_factor: Count

    def output_shape(self, shapes: Shapes) -> Shape:
        require_axes(shapes[0], "channels", "height", "width")
        (batch, channels, height, width), r = shapes[0], self.downscale_factor
        if height % r or width % r:
            raise ShapeError(f"downscale_factor must divide height and width ({height}, {width})")
        return (batch, channels * r**2, height // r, width // r)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x, r = inputs[0], self.downscale_factor
        shape = self.output_shape([x.shape])
        cells = x.reshape(*x.shape[:2], shape[2], r, shape[3], r).transpose(0, 1, 3, 5, 2, 4)
        return cells.reshape(shape)


class Tril(Rearranging):
    """Zeros above a `diagonal` of the last two axes."""

    name = "tril"

    diagonal: Integer = 0

    def resolve(self, shapes: Shapes) -> Self:
        if len(shapes[0]) < 3:
            raise ShapeError(f"needs two axes but gets {describe(shapes[0])}; put a reshape before")
        return self

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(getattr(np, self.name)(inputs[0], self.diagonal))


class Triu(Tril):
    """Zeros below a `diagonal` of the last two axes."""

    name = "triu"
