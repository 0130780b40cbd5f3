"""Small cases that measure a target or its device, not a user's layer."""

from xbench.graph.model import Graph, Node, Tensor
from xbench.lowering.case import Case, Phase
from xbench.ops.activation import Relu
from xbench.ops.base import Op, Shape
from xbench.ops.linear import Dense

# Larger than any cache, as float32.
_LARGE = (64, 2**20)


def _single(op: Op, shape: Shape, phase: Phase = "forward") -> Case:
    tensor = Tensor(shape, needs_gradient=phase != "forward")
    return Case(Graph({"input": tensor}, (Node((op.name,), op, ("input",), tensor),)), phase)


def empty_call(phase: Phase) -> Case:
    return _single(Relu(), (1, 1), phase)


def memory_sweep() -> Case:
    """Measures bandwidth, and leaves nothing else in the caches."""
    return _single(Relu(), _LARGE)


def long_product(features: int) -> Graph:
    """Much work for a small output."""
    inputs = {"input": Tensor((256, features), needs_gradient=False)}
    node = Node(("dense",), Dense(units=256), ("input",), Tensor((256, 256), needs_gradient=True))
    return Graph(inputs, (node,))


def large_product() -> Case:
    return _single(Dense(units=8192, bias=False), (8192, 8192))
