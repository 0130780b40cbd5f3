"""Run a graph, forward and backward, on the ops' float64 references."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from xbench.graph.model import Graph, Node
from xbench.graph.values import Values
from xbench.ops.base import Array, Op
from xbench.ops.linear import Dense, Embedding

_LARGE_WEIGHT_VALUES = 2**25


def widened(array: Array, precision: str = "float64") -> Array:
    """Cast a float array to `precision`. Return any other array unchanged."""
    return array.astype(precision, copy=False) if array.dtype.kind == "f" else array


def has_backward(graph: Graph) -> bool:
    """Return whether every op that needs a gradient defines `backward`. A plugin's need not."""
    differentiated = (node.op for node in graph.nodes if node.output.needs_gradient)
    return all(type(op).backward is not Op.backward for op in differentiated)


class Reference:
    """One forward pass of a graph in NumPy, whose activations are kept for the backward pass."""

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Array],
        weights: Mapping[str, Array],
        precision: str = "float64",
    ) -> None:
        self._graph = graph
        self._cast = partial(widened, precision=precision)
        self._weights = weights
        self.activations = {name: self._cast(array) for name, array in inputs.items()}
        for node in graph.nodes[:-1]:
            self.activations[node.name] = self._forward(node)

    @classmethod
    def of(cls, values: Values) -> "Reference":
        graph = values.graph
        inputs = {name: values.input(name) for name in graph.inputs}
        return cls(graph, inputs, {name: values.weight(name) for name in graph.weights})

    @cached_property
    def output(self) -> Array:
        """The graph's output. It is computed on request, since gradients do not need it."""
        return self._forward(self._graph.nodes[-1])

    def next_state(self) -> dict[str, Array]:
        """Return the new value of each weight that a forward pass updates, by name."""
        return {
            node.weight_name(name): array
            for node in self._graph.nodes
            for name, array in node.op.next_state(*self._operands(node)).items()
        }

    def gradients(self, output_gradient: Array) -> dict[str, Array]:
        """Return the gradient of each trainable weight, and each input that needs one, by name."""
        return self.gradients_from({self._graph.nodes[-1].name: output_gradient})

    def gradients_from(self, seeds: Mapping[str, Array]) -> dict[str, Array]:
        """Backpropagate from the output gradients of any layers, which `seeds` holds by name."""
        graph, gradients = self._graph, dict(seeds)
        for node in reversed(graph.nodes):
            if node.name not in gradients or not node.output.needs_gradient:
                continue
            dy = self._cast(np.asarray(gradients.pop(node.name)))
            dinputs, dweights = node.op.backward(dy, *self._operands(node))
            found = [(node.weight_name(name), array) for name, array in dweights.items()]
            found = [(name, array) for name, array in found if graph.weights[name].trainable]
            found += [
                (name, dinput)
                for name, dinput in zip(node.inputs, dinputs, strict=True)
                if dinput is not None and graph.tensors[name].needs_gradient
            ]
            for name, array in found:
                gradients[name] = gradients[name] + array if name in gradients else array
        return gradients

    def _forward(self, node: Node) -> Array:
        output = self._cast(np.asarray(node.op.forward(*self._operands(node))))
        return np.broadcast_to(output, node.output.shape)

    def _operands(self, node: Node) -> tuple[list[Array], dict[str, Array]]:
        weights = {
            name: self._weights[node.weight_name(name)] for name in self._graph.node_weights(node)
        }
        # These ops widen their weight in parts, which saves memory with a large vocabulary.
        if not (
            isinstance(node.op, Dense | Embedding) and weights["weight"].size > _LARGE_WEIGHT_VALUES
        ):
            weights = {name: self._cast(array) for name, array in weights.items()}
        return [self.activations[name] for name in node.inputs], weights
