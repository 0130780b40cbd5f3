"""Pools with a sliding window, and the global average."""

from collections.abc import Iterator
from functools import reduce
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from xbench.ops.attributes import Counts, Padding, Pairs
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
    require_axes,
)
from xbench.ops.shared import from_table
from xbench.ops.windows import (
    AXIS_NAMES,
    dilated,
    explicit_padding,
    interior,
    kernel_cells,
    per_axis,
    window_counts,
)


class Pool(Op):
    """The base of pools that slide a window over one to three spatial axes."""

    layout = "image"
    axes: ClassVar[int]

    kernel: Counts
    stride: Counts | None = None
    padding: Padding = ((0, 0),)
    ceil_mode: bool = False

    @property
    def _stride(self) -> Shape:
        return self.stride or self.kernel

    @property
    def _dilation(self) -> Shape:
        return (1,) * self.axes

    @property
    def _span(self) -> Shape:
        return dilated(per_axis("kernel", self.kernel, self.axes), self._dilation)

    def resolve(self, shapes: Shapes) -> Self:
        require_axes(shapes[0], "channels", *AXIS_NAMES[self.axes])
        kernel = per_axis("kernel", self.kernel, self.axes)
        stride = per_axis("stride", self._stride, self.axes)
        padding = explicit_padding(self.padding, shapes[0][2:], self._span, stride)
        op = self.model_copy(update={"kernel": kernel, "stride": stride, "padding": padding})
        if any(
            max(pair) >= span or (gap > size and any(pair))
            for pair, span, gap, size in zip(
                padding, self._span, self._dilation, shapes[0][2:], strict=True
            )
        ):
            raise ShapeError(
                f"a window would hold only padding; keep padding below kernel {list(kernel)}"
            )
        return op

    def _counts(self, image: Shape) -> Shape:
        return window_counts(image[2:], self._span, self._stride, self.padding, self.ceil_mode)

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0][:2], *self._counts(shapes[0]))

    def _reach(self, image: Shape) -> Pairs:
        """Return the padding, extended to cover the last window that `ceil_mode` may add."""
        axes = zip(
            image[2:], self._span, self._stride, self.padding, self._counts(image), strict=True
        )
        return tuple(
            (before, max(after, (count - 1) * s + k - size - before))
            for size, k, s, (before, after), count in axes
        )

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        return {**super().arguments(shapes), "reach": self._reach(shapes[0])}

    def _padded(self, x: Array, fill: float) -> Array:
        padding = ((0, 0), (0, 0), *self._reach(x.shape))
        sizes = [n + sum(pair) for n, pair in zip(x.shape, padding, strict=True)]
        padded = np.full_like(x, fill, shape=sizes)
        padded[interior(x.shape, padding)] = x
        return padded

    def _cropped(self, padded: Array, image: Shape) -> Array:
        return padded[:, :, *interior(image[2:], self.padding)]

    def _cells(self, padded: Array, image: Shape) -> Iterator[Array]:
        """Yield, for each position in the kernel, a view of that position in every window."""
        for cell in kernel_cells(self.kernel, self._stride, self._dilation, self._counts(image)):
            yield padded[:, :, *cell]


class MaxPool(Pool):
    """The base of max pools. At a tie, the first largest value of a window gets the gradient."""

    dilation: Counts = (1,)

    @property
    def _dilation(self) -> Shape:
        return per_axis("dilation", self.dilation, self.axes)

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        return {**super().arguments(shapes), "dilation": self._dilation}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        cells = self._cells(self._padded(inputs[0], -np.inf), inputs[0].shape)
        y = np.copy(next(cells))
        for cell in cells:
            np.maximum(y, cell, out=y)
        return y

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        y = self.forward(inputs, weights)
        padded = self._padded(x, -np.inf)
        dx = np.zeros_like(padded)
        unclaimed = np.copy(dy)
        for cell, into in zip(self._cells(padded, x.shape), self._cells(dx, x.shape), strict=True):
            claimed = unclaimed * (cell == y)
            into += claimed
            unclaimed -= claimed
        return [self._cropped(dx, x.shape)], {}


class AvgPool(Pool):
    """The base of average pools. `count_padding` says whether padding counts in the mean."""

    count_padding: bool = True

    def _divisor(self, image: Shape) -> Array:
        """Return the number of cells that each window averages over."""
        cells = []
        for axis, count in enumerate(self._counts(image)):
            before, after = self.padding[axis] if self.count_padding else (0, 0)
            start = np.arange(count) * self._stride[axis] - self.padding[axis][0]
            stop = np.minimum(start + self.kernel[axis], image[axis + 2] + after)
            cells.append(stop - np.maximum(start, -before))
        return np.asarray(reduce(np.multiply.outer, cells), np.float64)

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        return {"divisor": self._divisor(shapes[0])}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x = inputs[0]
        return np.asarray(sum(self._cells(self._padded(x, 0), x.shape)) / self._divisor(x.shape))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        image = inputs[0].shape
        dx = self._padded(np.zeros_like(inputs[0]), 0)
        share = dy / self._divisor(image)
        for into in self._cells(dx, image):
            into += share
        return [self._cropped(dx, image)], {}


POOLS: tuple[type[Op], ...] = tuple(
    from_table(base, f"{kind}_pool{axes}d", doc, {}, axes=axes)
    for kind, base, doc in (
        ("max", MaxPool, "The largest value of each window. A tie goes to the first."),
        ("avg", AvgPool, "The mean of each window."),
    )
    for axes in AXIS_NAMES
)


class GlobalAvgPool(Op):
    """The mean of each channel: [channels, ...] becomes [channels]."""

    name = "global_avg_pool"
    layout = "image"

    def output_shape(self, shapes: Shapes) -> Shape:
        if len(shapes[0]) < 3:
            raise ShapeError(
                f"needs an input of shape [channels, ...] but gets {describe(shapes[0])}; "
                "put it before the flatten"
            )
        return shapes[0][:2]

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(inputs[0].mean(tuple(range(2, inputs[0].ndim))))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        image = inputs[0].shape
        share = dy.reshape(*dy.shape, *[1] * (len(image) - 2)) / prod(image[2:])
        return [np.broadcast_to(share, image)], {}
