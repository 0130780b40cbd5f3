"""Run a graph, forward and backward, on the ops' float64 references."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from xbench.graph.model import Graph, Node
from xbench.graph.values import Values
from xbench.ops.base import Array


def widened(array: Array) -> Array:
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


class Reference:
    """One forward pass, kept so that gradients can follow."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Array], weights: Mapping[str, Array]
    ) -> None:
        self._graph = graph
        self._weights = {name: widened(array) for name, array in weights.items()}
        self.activations = {name: widened(array) for name, array in inputs.items()}
        for node in graph.nodes[:-1]:
            self.activations[node.name] = self._forward(node)

    @classmethod
    def of(cls, values: Values) -> "Reference":
        graph = values.graph
        inputs = {name: values.input(name) for name in graph.inputs}
        return cls(graph, inputs, {name: values.weight(name) for name in graph.weights})

    @cached_property
    def output(self) -> Array:
        """Computed on request, since gradients do not need it."""
        return self._forward(self._graph.nodes[-1])

    def next_state(self) -> dict[str, Array]:
        return {
            node.weight_name(name): array
            for node in self._graph.nodes
            for name, array in node.op.next_state(*self._operands(node)).items()
        }

    def gradients(self, output_gradient: Array) -> dict[str, Array]:
        """By the name of each trainable weight, and of each input that needs a gradient."""
        graph = self._graph
        gradients = {graph.nodes[-1].name: widened(output_gradient)}
        for node in reversed(graph.nodes):
            if node.name not in gradients:
                continue
            dinputs, dweights = node.op.backward(gradients.pop(node.name), *self._operands(node))
            found = [(node.weight_name(name), array) for name, array in dweights.items()]
            found += [
                (name, dinput)
                for name, dinput in zip(node.inputs, dinputs, strict=True)
                if dinput is not None and graph.tensors[name].needs_gradient
            ]
            for name, array in found:
                gradients[name] = gradients[name] + array if name in gradients else array
        return gradients

    def _forward(self, node: Node) -> Array:
        return np.broadcast_to(node.op.forward(*self._operands(node)), node.output.shape)

    def _operands(self, node: Node) -> tuple[list[Array], dict[str, Array]]:
        weights = {
            name: self._weights[node.weight_name(name)] for name in self._graph.node_weights(node)
        }
        return [self.activations[name] for name in node.inputs], weights
