"""Ops that change an image's size by mixing its rows, then its columns."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator

from xbench.ops.attributes import Counts, folded
from xbench.ops.base import Array, Arrays, Gradients, Op, Shape, Shapes, Weights, require_axes
from xbench.ops.windows import per_axis


class Resampling(Op):
    layout = "image"

    def _mixing(self, size: int, new_size: int) -> Array:
        """[new_size, size]: the share of each old cell in each new one."""
        raise NotImplementedError

    def _matrices(self, image: Shape) -> tuple[Array, Array]:
        output = self.output_shape([image])
        return self._mixing(image[2], output[2]), self._mixing(image[3], output[3])

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        rows, columns = self._matrices(inputs[0].shape)
        return np.asarray(rows @ inputs[0] @ columns.T)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        rows, columns = self._matrices(inputs[0].shape)
        return [rows.T @ dy @ columns], {}


class AdaptiveAvgPool2d(Resampling):
    """Means over windows chosen to give an output of `size`."""

    name = "adaptive_avg_pool2d"
    may_be_free = True

    size: Counts

    def resolve(self, shapes: Shapes) -> Self:
        require_axes(shapes[0], "channels", "height", "width")
        return self.model_copy(update={"size": per_axis("size", self.size, 2)})

    def output_shape(self, shapes: Shapes) -> Shape:
        return (*shapes[0][:2], *self.size)

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        return dict(zip(("rows", "columns"), self._matrices(shapes[0]), strict=True))

    def _mixing(self, size: int, new_size: int) -> Array:
        matrix = np.zeros((new_size, size))
        for cell in range(new_size):
            start, stop = cell * size // new_size, -(-(cell + 1) * size // new_size)
            matrix[cell, start:stop] = 1 / (stop - start)
        return matrix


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

    def _mixing(self, size: int, new_size: int) -> Array:
        if self.method == "nearest":
            return np.repeat(np.eye(size), new_size // size, axis=0)
        centres = np.clip((np.arange(new_size) + 0.5) * size / new_size - 0.5, 0, size - 1)
        return np.asarray(np.maximum(1 - abs(centres[:, None] - np.arange(size)), 0))
