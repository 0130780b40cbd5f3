"""The resolved form of one benchmark of a suite."""

from dataclasses import dataclass, field
from typing import Any, Literal

from xbench.graph.dtypes import DType
from xbench.graph.model import Graph

Feed = Literal["resident", "new", "in_place", "zero_copy", "pinned"]
OptimizerName = Literal["none", "sgd", "adamw"]


@dataclass(frozen=True)
class Benchmark:
    """A graph, with the settings that it runs under, at one point of a sweep."""

    name: str
    graph: Graph
    # A network has rows for the whole graph, as well as rows for each layer.
    is_network: bool = True
    dtype: DType = "float32"
    train: bool = True
    seed: int = 0
    optimizer: OptimizerName = "none"
    feed: Feed = "resident"
    # The values of this sweep point, and the name that all the points share.
    sweep: dict[str, Any] = field(default_factory=dict)
    family: str = ""
    # With `vary`, there is one graph for each input shape. `graph` is the last of them.
    varied: tuple[Graph, ...] = ()

    def summary(self) -> dict[str, Any]:
        """Return the totals and the table of layers that `xbench show` prints."""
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
