"""Convert graphs and benchmarks to and from JSON, for workers and result files."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from xbench.errors import InputError
from xbench.graph.benchmark import Benchmark
from xbench.graph.model import Graph, Node, Tensor
from xbench.ops.base import Op

Json = dict[str, Any]
Ops = Mapping[str, type[Op]]

_TENSOR_DEFAULTS = vars(Tensor(()))
_SETTINGS = [field.name for field in fields(Benchmark) if field.name not in ("graph", "varied")]


def _encode_tensor(tensor: Tensor) -> Json:
    changed = {key: value for key, value in vars(tensor).items() if value != _TENSOR_DEFAULTS[key]}
    return {**changed, "shape": list(tensor.shape)}


def _decode_tensor(data: Json) -> Tensor:
    return Tensor(
        **{**data, "shape": tuple(data["shape"]), "bounds": tuple(data.get("bounds", ()))}
    )


def encode_graph(graph: Graph) -> Json:
    return {
        "inputs": {name: _encode_tensor(tensor) for name, tensor in graph.inputs.items()},
        "nodes": [
            {
                "path": list(node.path),
                "op": node.op.name,
                "attributes": node.op.model_dump(mode="json"),
                "inputs": list(node.inputs),
                "output": _encode_tensor(node.output),
                "shared": dict(node.shared),
            }
            for node in graph.nodes
        ],
    }


def decode_graph(data: Json, ops: Ops) -> Graph:
    nodes = []
    for node in data["nodes"]:
        # A built-in op may have the name of a plugin's, and other attributes.
        if node["op"] not in ops or node["attributes"].keys() - ops[node["op"]].model_fields.keys():
            raise InputError(f"op {node['op']!r} comes from a plugin; install or load that plugin")
        op = ops[node["op"]].model_validate(node["attributes"])
        output = _decode_tensor(node["output"])
        nodes.append(Node(tuple(node["path"]), op, tuple(node["inputs"]), output, node["shared"]))
    inputs = {name: _decode_tensor(tensor) for name, tensor in data["inputs"].items()}
    return Graph(inputs, tuple(nodes))


def encode_benchmark(benchmark: Benchmark) -> Json:
    settings = {name: getattr(benchmark, name) for name in _SETTINGS}
    varied = {"varied": list(map(encode_graph, benchmark.varied))} if benchmark.varied else {}
    return {**benchmark.summary(), **settings, "graph": encode_graph(benchmark.graph), **varied}


def decode_benchmark(data: Json, ops: Ops) -> Benchmark:
    settings = {name: data[name] for name in _SETTINGS if name in data}
    varied = tuple(decode_graph(graph, ops) for graph in data.get("varied", ()))
    return Benchmark(graph=decode_graph(data["graph"], ops), varied=varied, **settings)
