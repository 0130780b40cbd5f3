"""Seeded inputs, weights and output gradients, which are the same in every process."""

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

# Tensors are cut from one cyclic sequence of normal values, which is as fast as copying memory.
# Its length is prime, so that no two rows or samples of a tensor line up.
_TAPE_LENGTH = 1_000_003
_MASK_THRESHOLD = -0.84  # keeps four values in five
# Integer inputs that are not used as indices lie below this.
_DEFAULT_INTEGER_LIMIT = 8

# The "usual" values are the timed ones. "new" values are another sample of the same distribution,
# and "wide" values reach the far tails of a function.
Draw = Literal["usual", "new", "wide"]
# The mean of wide values, in standard deviations.
WIDE_SHIFT = 0.5
# The exponential of a wide value overflows at this many standard deviations.
OVERFLOW_AT = 2.3


@cache
def normal_tape() -> Array:
    """Return the fixed sequence of standard normal values that all tensors are cut from."""
    # RandomState's stream is frozen, so a worker with another NumPy draws the same values.
    return np.random.RandomState(0).standard_normal(_TAPE_LENGTH).astype(np.float32)


def _hash(name: str, seed: int) -> int:
    return zlib.crc32(f"{seed}:{name}".encode())


def normal(name: str, shape: Shape, std: float = 1.0, seed: int = 0) -> Array:
    """Return normally distributed values that depend only on the name and the seed."""
    array = np.empty(prod(shape), np.float32)
    start, filled = _hash(name, seed) % _TAPE_LENGTH, 0
    while filled < len(array):
        piece = normal_tape()[start : start + len(array) - filled]
        np.multiply(piece, np.float32(std), out=array[filled : filled + len(piece)])
        start, filled = 0, filled + len(piece)
    return array.reshape(shape)


def steepness(graph: Graph, attention: Node) -> float:
    """Return an attention layer's scale as a multiple of the default scale, and at least 1."""
    shapes = graph.input_shapes(attention)
    given = attention.op.arguments(shapes)
    return max(1.0, float(given["scale"]) * sqrt(shapes[0][-1] / given["heads"]))


@dataclass(frozen=True)
class Values:
    """A source of a graph's seeded tensors, with axes as written and rounded to `dtype`."""

    graph: Graph
    dtype: str
    seed: int = 0
    # Arrays that stand in for seeded ones, by the name of an input or a weight.
    given: Mapping[str, Array] = field(default_factory=dict)
    # The draw affects only the inputs. Weights are the same in every draw.
    draw: Draw = "usual"
    # Whether the output gradient has its sign flipped.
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
        """Return the function that moves an input into its valid range, if it needs one.

        It comes from the suite's `range`, or from the first reading layer that has a domain.
        """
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
            low, high = map(int, tensor.bounds or (0, (tensor.limit or _DEFAULT_INTEGER_LIMIT) - 1))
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
        """Return a weight's dtype. A key or value cache has the dtype of the activations."""
        return (compute_dtype if name in self.graph.caches else weight_dtype)(self.dtype)

    @property
    def output_dtype(self) -> str:
        """The dtype of the graph's output. A loss stays in float32 under a mixed dtype."""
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
