"""Seeded inputs, weights and output gradients, the same in every process."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from math import log, prod, sqrt
from typing import Literal

import numpy as np

from xbench.graph.dtypes import compute_dtype, largest, representable, weight_dtype
from xbench.graph.model import Graph, Tensor
from xbench.ops.base import Array, Shape

# Tensors are cut from one endless tape of normal values, which is as fast as copying memory.
# Its length is prime, so that no two rows or samples of a tensor line up.
_TAPE_LENGTH = 1_000_003
_MASK_THRESHOLD = -0.84  # keeps four values in five

# The values that are timed; others like them; and ones that reach a function's far tails.
Draw = Literal["usual", "new", "wide"]
# In standard deviations of wide values: their mean, and where their exponential overflows.
WIDE_SHIFT, OVERFLOW_AT = 0.5, 2.3


@cache
def normal_tape() -> Array:
    # RandomState's stream is frozen, so a worker with another NumPy draws the same values.
    return np.random.RandomState(0).standard_normal(_TAPE_LENGTH).astype(np.float32)


def _hash(name: str, seed: int) -> int:
    return zlib.crc32(f"{seed}:{name}".encode())


def normal(name: str, shape: Shape, std: float = 1.0, seed: int = 0) -> Array:
    array = np.empty(prod(shape), np.float32)
    start, filled = _hash(name, seed) % _TAPE_LENGTH, 0
    while filled < len(array):
        piece = normal_tape()[start : start + len(array) - filled]
        np.multiply(piece, np.float32(std), out=array[filled : filled + len(piece)])
        start, filled = 0, filled + len(piece)
    return array.reshape(shape)


@dataclass(frozen=True)
class Values:
    """Makes each tensor of a graph on request, with axes as written and rounded to `dtype`."""

    graph: Graph
    dtype: str
    seed: int = 0
    # Arrays that stand in for seeded ones, by the name of an input or a weight.
    given: Mapping[str, Array] = field(default_factory=dict)
    # Of the inputs. Weights are the same in every draw.
    draw: Draw = "usual"
    # Of the output gradient.
    negated: bool = False

    def input(self, name: str) -> Array:
        tensor, nodes = self.graph.inputs[name], self.graph.nodes
        given = self.given.get(name) if self.draw == "usual" else None
        name = name if self.draw == "usual" else f"{name} {self.draw}"
        if given is not None:
            array = np.array(given[: tensor.shape[0]])
        elif tensor.kind == "int":
            generator = np.random.RandomState(_hash(name, self.seed))
            array = generator.randint(tensor.limit or 2, size=tensor.shape, dtype=np.int64)
        elif tensor.kind == "bool":
            array = self._normal(name, tensor.shape) > _MASK_THRESHOLD
            array[..., 0] = True  # a query with nothing to attend to has no defined output
        elif self.draw == "wide":
            width = log(largest(self.dtype)) / OVERFLOW_AT
            # Attention takes the exponential of a product of two inputs.
            width = sqrt(width) if nodes[0].op.traits.holds_scores else width
            array = self._activation(name, tensor, width)
            array += WIDE_SHIFT * width
        else:
            array = self._activation(name, tensor, nodes[0].op.input_std if len(nodes) == 1 else 1)
        return representable(array, compute_dtype(self.dtype)) if tensor.kind == "float" else array

    def weight(self, name: str) -> Array:
        weight = self.graph.weights[name]
        if name in self.given:
            return representable(self.given[name], weight_dtype(self.dtype))
        array = self._normal(name, weight.shape, weight.std)
        if weight.mean:
            array += weight.mean
        return representable(array, weight_dtype(self.dtype))

    @property
    def output_dtype(self) -> str:
        """A loss stays in float32 under a mixed dtype."""
        return compute_dtype(self.dtype) if self.graph.output.shape else weight_dtype(self.dtype)

    def output_gradient(self) -> Array:
        output = self.graph.output
        sign = -1.0 if self.negated else 1.0
        array = (
            self._activation("output gradient", output, sign) if output.shape else np.array(sign)
        )
        return representable(array, self.output_dtype)

    def _activation(self, name: str, tensor: Tensor, std: float = 1.0) -> Array:
        if tensor.order != "image":
            return self._normal(name, tensor.shape, std)
        # Drawn channels-last, so that the default layout needs no reordering.
        batch, channels, *sizes = tensor.shape
        return np.moveaxis(self._normal(name, (batch, *sizes, channels), std), -1, 1)

    def _normal(self, name: str, shape: Shape, std: float = 1.0) -> Array:
        return normal(name, shape, std, self.seed)
