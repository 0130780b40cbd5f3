"""A graph with the settings that it runs under: what one entry of a suite resolves to."""

from dataclasses import dataclass, field
from typing import Any, Literal

from xbench.graph.dtypes import DType
from xbench.graph.model import Graph

Feed = Literal["resident", "new", "in_place", "zero_copy", "pinned"]
OptimizerName = Literal["none", "sgd", "adamw"]


@dataclass(frozen=True)
class Benchmark:
    name: str
    graph: Graph
    # A Network has rows for the whole, beside those of its layers.
    is_network: bool = True
    dtype: DType = "float32"
    train: bool = True
    seed: int = 0
    optimizer: OptimizerName = "none"
    feed: Feed = "resident"
    # The values of this sweep point, and the name that all the points share.
    sweep: dict[str, Any] = field(default_factory=dict)
    family: str = ""
    # With `vary`: a graph for each call of a pass. `graph` is the last of them.
    varied: tuple[Graph, ...] = ()

    def summary(self) -> dict[str, Any]:
        """What `xbench show` prints."""
        graph = self.graph
        layers = [
            {
                "name": node.name,
                "op": node.op.name,
                "output_shape": list(node.output.shape),
                "params": graph.node_params(node),
                "macs": graph.node_macs(node),
            }
            for node in graph.nodes
        ]
        return {
            "name": self.name,
            "batch": graph.batch,
            "params": graph.params,
            "macs": graph.macs,
            "layers": layers,
        }
