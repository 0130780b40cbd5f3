"""The data model of a resolved network: tensors, nodes and graphs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Literal

from xbench.ops.base import Kind, Op, Shape, Weight
from xbench.ops.linear import Embedding

# A "plain" tensor has its axes as the suite writes them, and an "image" follows the target's
# layout. A "flat" tensor is an image that was flattened in that layout, without a transpose.
Order = Literal["plain", "image", "flat"]


@dataclass(frozen=True)
class Tensor:
    """The description of an input or a layer's output: its shape, kind and memory order."""

    shape: Shape
    kind: Kind = "float"
    # For a tensor of ids, the exclusive upper bound of the ids.
    limit: int = 0
    order: Order = "plain"
    # For a flat tensor, the channels of the image that it came from.
    channels: int = 0
    needs_gradient: bool = False
    # The size of axis 0 is the batch times this. With 0, all samples share the tensor.
    per_sample: int = 1
    # An input's lowest and highest value, if its suite gives them.
    bounds: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return prod(self.shape)

    def with_batch(self, batch: int) -> "Tensor":
        if not (self.shape and self.per_sample):
            return self
        return replace(self, shape=(batch * self.per_sample, *self.shape[1:]))


@dataclass(frozen=True)
class Node:
    """One layer of a graph. `path` holds the names of its groups, and then its own name."""

    path: tuple[str, ...]
    op: Op
    inputs: tuple[str, ...]
    output: Tensor
    # For each weight that an earlier layer owns, this maps the op's name for it to the graph's.
    shared: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        return "/".join(self.path)

    def weight_name(self, local_name: str) -> str:
        """Return the graph-wide name of a weight, which is its owner's if it is shared."""
        return self.shared.get(local_name) or f"{self.name}.{local_name}"


@dataclass(frozen=True)
class Graph:
    """A network's inputs, and its nodes in running order. The last node gives the output."""

    inputs: Mapping[str, Tensor]
    nodes: tuple[Node, ...]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.inputs, **{node.name: node.output for node in self.nodes}}

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output

    @property
    def batch(self) -> int:
        batched = (t for t in self.tensors.values() if t.shape and t.per_sample)
        return next((tensor.shape[0] // tensor.per_sample for tensor in batched), 1)

    def input_shapes(self, node: Node) -> list[Shape]:
        return [self.tensors[name].shape for name in node.inputs]

    def node_weights(self, node: Node) -> dict[str, Weight]:
        return node.op.weights(self.input_shapes(node))

    @cached_property
    def weights(self) -> dict[str, Weight]:
        weights: dict[str, Weight] = {}
        for node in self.nodes:
            for local_name, weight in self.node_weights(node).items():
                weights.setdefault(node.weight_name(local_name), weight)
        return weights

    @property
    def trainable(self) -> list[str]:
        return [name for name, weight in self.weights.items() if weight.trainable]

    @cached_property
    def _differentiated(self) -> set[str]:
        """The names of the tensors and weights that the output's gradient reaches."""
        reached = {self.nodes[-1].name} if self.nodes else set(self.inputs)
        for node in reversed(self.nodes):
            if node.name in reached and node.output.needs_gradient:
                reached.update(node.inputs, map(node.weight_name, self.node_weights(node)))
        return reached

    @property
    def differentiable_weights(self) -> list[str]:
        return [name for name in self.trainable if name in self._differentiated]

    @property
    def differentiable_inputs(self) -> list[str]:
        wanted = (name for name, tensor in self.inputs.items() if tensor.needs_gradient)
        return [name for name in wanted if name in self._differentiated]

    @property
    def random(self) -> bool:
        return any(node.op.random for node in self.nodes)

    @cached_property
    def caches(self) -> set[str]:
        """The names of the weights that are key or value caches."""
        return {node.weight_name(name) for node in self.nodes for name in node.op.cache_weights}

    @property
    def quantized(self) -> bool:
        return any(node.op.quantization_scheme for node in self.nodes)

    @property
    def tokens(self) -> int:
        """The number of ids in the largest input that feeds an embedding, or 0 if none does."""
        looked_up: set[str] = set()
        for node in reversed(self.nodes):
            if isinstance(node.op, Embedding) or (
                node.name in looked_up and node.output.kind == "int"
            ):
                looked_up.update(node.inputs)
        ids = (t for name, t in self.inputs.items() if name in looked_up and t.kind == "int")
        return max((tensor.size for tensor in ids), default=0)

    def node_params(self, node: Node) -> int:
        """Count a node's trainable parameters. A shared weight counts only for its owner."""
        return sum(
            prod(weight.shape)
            for name, weight in self.node_weights(node).items()
            if weight.trainable and name not in node.shared
        )

    def node_macs(self, node: Node) -> int:
        return node.op.macs(self.input_shapes(node))

    @cached_property
    def params(self) -> int:
        return sum(prod(self.weights[name].shape) for name in self.trainable)

    @property
    def frozen_params(self) -> int:
        names = {
            node.weight_name(name)
            for node in self.nodes
            for name in self.node_weights(node)
            if node.op.is_frozen(name)
        }
        return sum(prod(self.weights[name].shape) for name in names)

    @cached_property
    def macs(self) -> int:
        return sum(map(self.node_macs, self.nodes))

    def part(self, nodes: Iterable[Node]) -> "Graph":
        """Return the subgraph of these nodes. Tensors that they read from outside become inputs."""
        nodes = tuple(nodes)
        inside = {node.name for node in nodes}
        outside = (name for node in nodes for name in node.inputs if name not in inside)
        return Graph({name: self.tensors[name] for name in outside}, nodes)

    def alone(self, node: Node) -> "Graph":
        """Return a graph of one node with generic names, so that equal layers give equal graphs."""
        sources = dict.fromkeys(node.inputs)
        names = {old: f"input {i}" if i > 1 else "input" for i, old in enumerate(sources, 1)}
        renamed = Node((node.op.name,), node.op, tuple(names[n] for n in node.inputs), node.output)
        return Graph({new: self.tensors[old] for old, new in names.items()}, (renamed,))

    def with_batch(self, batch: int) -> "Graph":
        return Graph(
            {name: tensor.with_batch(batch) for name, tensor in self.inputs.items()},
            tuple(replace(node, output=node.output.with_batch(batch)) for node in self.nodes),
        )

    def without_randomness(self) -> "Graph":
        nodes = tuple(replace(node, op=node.op.without_randomness()) for node in self.nodes)
        return Graph(self.inputs, nodes)

    def without_quantization(self) -> "Graph":
        nodes = tuple(
            replace(node, op=node.op.model_copy(update={"quantize": None}))
            if node.op.quantization_scheme
            else node
            for node in self.nodes
        )
        return Graph(self.inputs, nodes)
