"""Ops that resize an image one axis at a time: adaptive pools and interpolation."""

from math import floor
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator

from xbench.ops.attributes import Counts, Factors, folded
from xbench.ops.base import (
    Array,
    Arrays,
    Domain,
    Gradients,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    describe,
    require_axes,
)
from xbench.ops.domains import without_ties
from xbench.ops.shared import from_table
from xbench.ops.windows import AXIS_NAMES, per_axis

# A kernel gets a table for each of an image's n spatial axes, under the last n of these names.
_TABLES = ("planes", "rows", "columns")
# The coefficient of cubic convolution, as in torch.
_CUBIC = -0.75


def _windows(size: int, new_size: int) -> list[range]:
    """Return the input cells that an adaptive pool covers for each output cell."""
    return [range(n * size // new_size, -(-(n + 1) * size // new_size)) for n in range(new_size)]


def _averaging_matrix(size: int, new_size: int) -> Array:
    """Return the [new_size, size] matrix of an adaptive average pool along one axis."""
    matrix = np.zeros((new_size, size))
    for cell, window in enumerate(_windows(size, new_size)):
        matrix[cell, window] = 1 / len(window)
    return matrix


def _interpolation_matrix(size: int, new_size: int, align_corners: bool, cubic: bool) -> Array:
    """Return the [new_size, size] matrix of linear or cubic interpolation along one axis."""
    cells = np.arange(new_size)
    if align_corners:
        centres = cells * (size - 1) / max(new_size - 1, 1)
    else:
        centres = (cells + 0.5) * size / new_size - 0.5
    matrix = np.zeros((new_size, size))
    for offset in (-1, 0, 1, 2):
        source = np.floor(centres).astype(int) + offset
        t = np.abs(centres - source)
        near = ((_CUBIC + 2) * t - (_CUBIC + 3)) * t * t + 1
        far = _CUBIC * (((t - 5) * t + 8) * t - 4)
        share = np.where(t <= 1, near, far) if cubic else np.maximum(1 - t, 0)
        np.add.at(matrix, (cells, np.clip(source, 0, size - 1)), share)
    return matrix


def _along(x: Array, matrix: Array, axis: int) -> Array:
    return np.moveaxis(np.tensordot(x, matrix, (axis, 1)), -1, axis)


class Resampling(Op):
    """The base of ops that resize an image by applying one matrix to each spatial axis."""

    layout = "image"
    traits = Traits(typed_tables=True)

    def _axis_table(self, size: int, new_size: int) -> Array:
        """Return a [new_size, size] matrix with the weight of each old cell in each new one."""
        raise NotImplementedError

    def _matrices(self, image: Shape) -> list[Array]:
        return list(map(self._axis_table, image[2:], self.output_shape([image])[2:]))

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        matrices = self._matrices(shapes[0])
        return dict(zip(_TABLES[-len(matrices) :], matrices, strict=True))

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        y = inputs[0]
        for axis, matrix in enumerate(self._matrices(y.shape), 2):
            y = _along(y, matrix, axis)
        return y

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        for axis, matrix in enumerate(self._matrices(inputs[0].shape), 2):
            dy = _along(dy, matrix.T, axis)
        return [dy], {}


class AdaptiveAvgPool(Resampling):
    """The base of average pools whose windows are chosen to give an output of `size`."""

    may_be_free = True
    axes: ClassVar[int]

    size: Counts

    def resolve(self, shapes: Shapes) -> Self:
        require_axes(shapes[0], "channels", *AXIS_NAMES[self.axes])
        return self.model_copy(update={"size": per_axis("size", self.size, self.axes)})

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0][:2], *self.size)

    def _axis_table(self, size: int, new_size: int) -> Array:
        return _averaging_matrix(size, new_size)


class AdaptiveMaxPool(AdaptiveAvgPool):
    """The base of max pools whose windows are chosen to give an output of `size`."""

    def _axis_table(self, size: int, new_size: int) -> Array:
        """Return the indices of each window's cells as a row. A short row repeats its last."""
        windows = _windows(size, new_size)
        steps = np.arange(max(map(len, windows)))
        return np.array([np.minimum(window.start + steps, window[-1]) for window in windows])

    def input_domain(self, position: int, shapes: Shapes) -> Domain:
        return without_ties(tuple(range(2, len(shapes[0]))))

    def _argmax_positions(self, x: Array) -> Array:
        """Return the flat index of the largest value in each window."""
        places = np.arange(x.size).reshape(x.shape)
        for axis, cells in reversed(list(enumerate(self._matrices(x.shape), 2))):
            candidates = places.take(cells, axis)
            best = x.take(candidates).argmax(axis + 1, keepdims=True)
            places = np.take_along_axis(candidates, best, axis + 1).squeeze(axis + 1)
        return places

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(inputs[0].take(self._argmax_positions(inputs[0])))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        return [
            np.bincount(self._argmax_positions(x).ravel(), dy.ravel(), x.size).reshape(x.shape)
        ], {}


ADAPTIVE_POOLS: tuple[type[Op], ...] = tuple(
    from_table(
        base,
        f"adaptive_{kind}_pool{axes}d",
        f"{what} over windows chosen to give an output of `size`.",
        {},
        axes=axes,
    )
    for kind, base, what in (("avg", AdaptiveAvgPool, "Means"), ("max", AdaptiveMaxPool, "Maxima"))
    for axes in AXIS_NAMES
)


class Upsample(Resampling):
    """Enlarge an image by a whole factor. `bilinear` aligns the centres of cells."""

    name = "upsample"

    scale: Counts = (2,)
    method: Annotated[Literal["nearest", "bilinear"], BeforeValidator(folded)] = "nearest"

    def resolve(self, shapes: Shapes) -> Self:
        require_axes(shapes[0], "channels", "height", "width")
        return self.model_copy(update={"scale": per_axis("scale", self.scale, 2)})

    def output_shape(self, shapes: Shapes) -> Shape:
        batch, channels, height, width = shapes[0]
        return (batch, channels, height * self.scale[0], width * self.scale[1])

    def _axis_table(self, size: int, new_size: int) -> Array:
        if self.method == "nearest":
            return np.repeat(np.eye(size), new_size // size, axis=0)
        return _interpolation_matrix(size, new_size, align_corners=False, cubic=False)


def _method(value: Any) -> Any:
    value = folded(value)
    return "linear" if value in ("bilinear", "trilinear") else value


class Interpolate(Resampling):
    """Resize 1 to 3 axes to `size`, or by `scale`, as torch's does without antialiasing.

    `method` is `nearest`, `nearest_exact`, `linear`, `bicubic` or `area`.
    """

    name = "interpolate"
    may_be_free = True

    size: Counts | None = None
    scale: Factors | None = None
    method: Annotated[
        Literal["nearest", "nearest_exact", "linear", "bilinear", "trilinear", "bicubic", "area"],
        BeforeValidator(_method),
    ] = "nearest"
    align_corners: bool = False

    def resolve(self, shapes: Shapes) -> Self:
        old = shapes[0][2:]
        if len(old) not in ((2,) if self.method == "bicubic" else AXIS_NAMES):
            raise ShapeError(
                f"gets {describe(shapes[0])}; give it channels and 1 to 3 more axes, 2 for bicubic"
            )
        if (self.size is None) == (self.scale is None):
            raise ShapeError("needs `size` or `scale`; give one of them")
        if self.align_corners and self.method not in ("linear", "bicubic"):
            raise ShapeError("only linear and bicubic can align corners; drop align_corners")
        factors = per_axis("scale", self.scale or (1.0,), len(old))
        scaled = tuple(max(floor(n * factor), 1) for n, factor in zip(old, factors, strict=True))
        size = per_axis("size", self.size or scaled, len(old))
        return self.model_copy(update={"size": size, "scale": None})

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0][:2], *(self.size or ()))

    def _axis_table(self, size: int, new_size: int) -> Array:
        if self.method == "area":
            return _averaging_matrix(size, new_size)
        if not self.method.startswith("nearest"):
            return _interpolation_matrix(
                size, new_size, self.align_corners, self.method == "bicubic"
            )
        # This is in float32, as in torch, since rounding decides the source of a border cell.
        offset = 0.5 if self.method == "nearest_exact" else 0.0
        cells = np.arange(new_size, dtype=np.float32) + offset
        sources = (cells * (np.float32(size) / np.float32(new_size))).astype(int)
        return np.asarray(np.eye(size)[np.minimum(sources, size - 1)])

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        """Return a table for each axis: indices for the nearest methods, and else a matrix."""
        tables, nearest = super().constants(shapes), self.method.startswith("nearest")
        return {name: table.argmax(1) if nearest else table for name, table in tables.items()}
