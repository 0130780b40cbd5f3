"""Seeded inputs, weights and output gradients, the same in every process."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from math import log, prod, sqrt
from typing import Literal

import numpy as np

from xbench.graph.dtypes import compute_dtype, largest, precision, representable, weight_dtype
from xbench.graph.model import Graph, Node, Tensor
from xbench.ops.base import Array, Domain, Shape
from xbench.ops.domains import between

# Tensors are cut from one endless tape of normal values, which is as fast as copying memory.
# Its length is prime, so that no two rows or samples of a tensor line up.
_TAPE_LENGTH = 1_000_003
_MASK_THRESHOLD = -0.84  # keeps four values in five
# Whole numbers that index nothing lie below this.
_SOME_NUMBERS = 8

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


def steepness(graph: Graph, attention: Node) -> float:
    """How many times the usual scale its scores have, if that is more."""
    shapes = graph.input_shapes(attention)
    given = attention.op.arguments(shapes)
    return max(1.0, float(given["scale"]) * sqrt(shapes[0][-1] / given["heads"]))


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
        tensor = self.graph.inputs[name]
        if self.draw == "usual" and name in self.given:
            array = np.array(self.given[name][: tensor.shape[0]])
        else:
            array = self._seeded(name if self.draw == "usual" else f"{name} {self.draw}", tensor)
            if domain := self.domain(name):
                array = domain(array, precision(self.dtype))
        return representable(array, compute_dtype(self.dtype)) if tensor.kind == "float" else array

    def domain(self, name: str) -> Domain | None:
        """What an input is confined to: by the first layer that reads it and asks, or its suite."""
        graph, tensor = self.graph, self.graph.inputs[name]
        alone = len(graph.nodes) == 1
        if tensor.bounds and tensor.kind == "float" and not alone:
            return between(*tensor.bounds)
        for node in (node for node in graph.nodes if name in node.inputs):
            op, position = node.op, node.inputs.index(name)
            # In a network, other layers may use the same numbers as ids.
            free = alone or tensor.kind == "float" or op.takes_ids(position)
            if free and (domain := op.input_domain(position, graph.input_shapes(node))):
                return domain
        return between(*tensor.bounds) if tensor.bounds and tensor.kind == "float" else None

    def _seeded(self, name: str, tensor: Tensor) -> Array:
        nodes = self.graph.nodes
        if tensor.kind == "bool" or (tensor.bounds == (0, 1) and tensor.kind == "int"):
            mask = self._normal(name, tensor.shape) > _MASK_THRESHOLD
            # A query with nothing to attend to has no defined output, whichever value hides a key.
            mask[..., -1] &= ~mask[..., 1:].all(-1)
            mask[..., 0] = True
            return mask if tensor.kind == "bool" else mask.astype(np.int64)
        if tensor.kind == "int":
            generator = np.random.RandomState(_hash(name, self.seed))
            low, high = map(int, tensor.bounds or (0, (tensor.limit or _SOME_NUMBERS) - 1))
            if tensor.limit:
                low, high = (min(max(bound, 0), tensor.limit - 1) for bound in (low, high))
            return generator.randint(low, high + 1, size=tensor.shape, dtype=np.int64)
        if self.draw != "wide":
            return self._activation(name, tensor, nodes[0].op.input_std if len(nodes) == 1 else 1)
        width = log(largest(self.dtype)) / OVERFLOW_AT
        if nodes[0].op.traits.holds_scores:  # the exponential is of a product of two inputs
            width = sqrt(width / steepness(self.graph, nodes[0]))
        array = self._activation(name, tensor, width)
        array += WIDE_SHIFT * width
        return array

    def weight(self, name: str) -> Array:
        weight = self.graph.weights[name]
        if name in self.given:
            return representable(self.given[name], weight_dtype(self.dtype))
        array = self._normal(name, weight.shape, weight.std)
        if weight.mean:
            array += weight.mean
        return representable(array, self.dtype_of_weight(name))

    def dtype_of_weight(self, name: str) -> str:
        """A cache holds activations."""
        return (compute_dtype if name in self.graph.caches else weight_dtype)(self.dtype)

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
