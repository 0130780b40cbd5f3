"""Defines `Case`, which describes what a suite's row computes, whichever target runs it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod

import numpy as np

from xbench.graph.benchmark import Feed, OptimizerName
from xbench.graph.codec import Json, Ops, decode_graph, encode_graph
from xbench.graph.dtypes import item_bytes
from xbench.graph.model import Graph
from xbench.graph.phase import Phase
from xbench.graph.values import Draw, Values
from xbench.ops.base import Shape
from xbench.ops.linear import Embedding
from xbench.ops.quantization import quantized_bytes


@dataclass(frozen=True)
class Case:
    """Describes what a row computes: a graph of layers, with its phase, dtype and values.

    If the graph has no nodes, the row only feeds the graph's inputs to the device.
    """

    graph: Graph
    phase: Phase
    dtype: str = "float32"
    seed: int = 0
    feed: Feed = "resident"
    optimizer: OptimizerName = "none"
    # Small, so that thousands of timed steps on one batch leave the weights healthy.
    learning_rate: float = 1e-7
    # The .npy files that stand in for seeded values, by the name of an input or a weight.
    files: Mapping[str, str] = field(default_factory=dict)
    # Which random values to use: the timed ones, others like them, or widely spread ones.
    draw: Draw = "usual"
    # With `vary`, one timed call runs each of these graphs. `graph` is the one at `index`, which
    # is the last, except while an earlier shape is checked.
    varied: tuple[Graph, ...] = ()
    index: int = -1

    def __post_init__(self) -> None:
        # A case stops varying if a copy replaces its graph, or if all its graphs are equal.
        graph, varied = self.graph, self.varied
        if varied and (varied[self.index] != graph or all(other == graph for other in varied)):
            object.__setattr__(self, "varied", ())
            object.__setattr__(self, "index", -1)

    @property
    def shapes(self) -> int:
        """The number of input shapes that one timed call runs, which is 1 without `vary`."""
        return len(self.varied) or 1

    @property
    def identity(self) -> str:
        """A string that is equal for cases that compute the same thing on the same values."""
        return " ".join([self.key, *self.files.values()])

    @property
    def layers(self) -> list[str]:
        return [node.name for node in self.graph.nodes]

    @property
    def touches_all_bytes(self) -> bool:
        """Whether this is a single layer that must move all the bytes of its tensors. A view or a
        lookup in a table need not."""
        nodes = self.graph.nodes
        floats = all(tensor.kind == "float" for tensor in self.graph.inputs.values())
        return len(nodes) == 1 and not nodes[0].op.may_be_free and floats

    @property
    def at_each_shape(self) -> "list[Case]":
        """One case for each shape of a `vary`, with `graph` set to that shape's graph. Each still
        holds all the shapes, and the last is this case."""
        earlier = enumerate(self.varied[:-1])
        return [*(replace(self, graph=graph, index=index) for index, graph in earlier), self]

    @cached_property
    def apart(self) -> "list[Case]":
        """A separate case without `vary` for each shape. The list is empty if no shape varies."""
        return [replace(self, graph=graph, varied=(), index=-1) for graph in self.varied]

    def with_graphs(self, change: Callable[[Graph], Graph]) -> "Case":
        """Return a copy in which `change` is applied to the graph of every shape."""
        varied = tuple(map(change, self.varied))
        return replace(
            self, graph=varied[self.index] if varied else change(self.graph), varied=varied
        )

    def of_layer(self, position: int) -> "Case":
        """Return the case that runs only the layer at this position in the graph."""
        return self.with_graphs(lambda graph: graph.alone(graph.nodes[position]))

    @property
    def variables(self) -> list[str]:
        """The names of the inputs and weights whose gradients this case's phase computes."""
        inputs = self.graph.differentiable_inputs if self.phase.has_input_gradients else []
        return inputs + (
            self.graph.differentiable_weights if self.phase.has_weight_gradients else []
        )

    @property
    def negated(self) -> bool:
        """Whether new values are made by negating the output gradient.

        A backward call reuses what forward saved, so only the output gradient can change. Negating
        that gradient needs no new reference.
        """
        return self.draw == "new" and not self.phase.runs_forward

    @property
    def values(self) -> Values:
        given = {name: np.load(file, mmap_mode="r") for name, file in self.files.items()}
        draw = "usual" if self.negated else self.draw
        return Values(self.graph, self.dtype, self.seed, given, draw, self.negated)

    @cached_property
    def flops(self) -> int:
        if self.varied:
            return sum(one.flops for one in self.apart)
        graph = self.graph
        macs = graph.macs if self.phase.runs_forward else 0
        if self.phase.has_gradients:
            for node in graph.nodes:
                inputs = 0
                if self.phase.has_input_gradients:
                    inputs = sum(graph.tensors[name].needs_gradient for name in node.inputs)
                trains = any(weight.trainable for weight in graph.node_weights(node).values())
                weights = trains and self.phase.has_weight_gradients
                macs += node.op.backward_macs(graph.input_shapes(node), inputs, weights)
        return 2 * macs

    @cached_property
    def bytes(self) -> int:
        """The bytes that a call reads and returns, which is the least memory that it could move."""
        if self.varied:
            return sum(one.bytes for one in self.apart)
        graph = self.graph
        sizes = {name: tensor.size for name, tensor in graph.inputs.items()}
        sizes |= {name: int(np.prod(weight.shape)) for name, weight in graph.weights.items()}
        values = sum(tensor.size for tensor in graph.inputs.values())
        values += sum(sizes[name] for name in self.variables)
        values += graph.output.size if graph.nodes else 0
        return values * item_bytes(self.dtype) + self._weight_bytes

    @property
    def _weight_bytes(self) -> int:
        graph = self.graph
        read: dict[tuple[str, str | None], int] = {}
        for node in graph.nodes:
            for local_name, weight in graph.node_weights(node).items():
                size = prod(weight.shape)
                scheme = node.op.quantization_scheme if local_name == "weight" else None
                if scheme:
                    held = quantized_bytes(weight.shape, scheme)
                else:
                    if isinstance(node.op, Embedding):  # A lookup reads only the rows it returns.
                        size = min(size, node.output.size)
                    held = size * item_bytes(self.dtype)
                key = node.weight_name(local_name), scheme
                read[key] = max(read.get(key, 0), held)
        return sum(read.values())

    @property
    def batch(self) -> int:
        return self.graph.batch

    @property
    def total_batch(self) -> int:
        """The batch size summed over all the shapes that one timed call runs."""
        return sum(graph.batch for graph in self.varied) or self.batch

    @cached_property
    def tokens(self) -> int:
        """The number of input ids that an embedding looks up in one timed call, over all shapes."""
        return sum(graph.tokens for graph in self.varied or [self.graph])

    def on_target(self, target: str, dtype: str | None) -> "Case":
        """Return this case in the target's own dtype, if the target asks for one."""
        return replace(self, dtype=dtype) if dtype else self

    @property
    def output_shape(self) -> Shape:
        graph = self.graph
        return (graph.output if graph.nodes else next(iter(graph.inputs.values()))).shape

    def encode(self) -> Json:
        settings = {item.name: getattr(self, item.name) for item in fields(self)}
        varied = list(map(encode_graph, self.varied))
        return {**settings, "graph": encode_graph(self.graph), "varied": varied}

    @classmethod
    def decode(cls, data: Json, ops: Ops) -> "Case":
        graph, *varied = (decode_graph(one, ops) for one in (data["graph"], *data["varied"]))
        return cls(
            **{**data, "graph": graph, "varied": tuple(varied), "phase": Phase(data["phase"])}
        )

    @cached_property
    def key(self) -> str:
        """A hash that is equal for cases that compute the same thing, whatever their layers'
        names."""
        if self.varied:
            return _digest([self.index, *(one.key for one in self.apart)])
        graph = self.graph
        numbers = {name: i for i, name in enumerate([*graph.tensors, *graph.weights])}

        def described(name: str) -> list[object]:
            tensor = graph.tensors[name]
            found = [tensor.shape, tensor.kind, tensor.order, tensor.channels, name in self.files]
            return [*found, *(tensor.bounds if len(graph.nodes) > 1 else ())]

        nodes = [
            [
                node.op.name,
                node.op.model_dump(mode="json", exclude_defaults=True),
                [numbers[name] for name in (*node.inputs, *node.shared.values())],
                described(node.name),
            ]
            for node in graph.nodes
        ]
        variables = [numbers[name] for name in self.variables]
        settings = [self.phase, self.dtype, self.feed, self.optimizer]
        return _digest([list(map(described, graph.inputs)), nodes, variables, settings])


def _digest(description: list[object]) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]
