"""Decide which tensors follow the target's layout, so that no transposes run between layers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from xbench.graph.model import Graph, Node, Order, Tensor


def operand_order(node: Node, operands: Sequence[Tensor]) -> Order:
    """Return the memory order in which a node takes its inputs."""
    if node.op.elementwise or node.op.traits.permutes_axes:
        return operands[0].order
    if node.output.order == "flat":
        return "image"
    if operands and operands[0].order == "flat":
        return "flat"
    if node.op.layout == "any":
        if len({len(tensor.shape) for tensor in operands}) > 1:
            return "plain"
        return "image" if any(tensor.order == "image" for tensor in operands) else "plain"
    return "image" if node.op.layout == "image" and len(operands[0].shape) > 2 else "plain"


def assign_orders(graph: Graph) -> Graph:
    """Return the graph with the memory order of every tensor filled in."""
    feeds_image_op, feeds_only_dense = _look_downstream(graph)
    tensors: dict[str, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        # A graph input is given in the order that its first reader needs.
        beside_image = node.op.layout == "any" and any(
            tensors[name].order == "image" for name in node.inputs if name in tensors
        )
        for name in node.inputs:
            if name not in tensors:
                tensor = graph.inputs[name]
                image = len(tensor.shape) > 2 and (name in feeds_image_op or beside_image)
                tensors[name] = replace(tensor, order="image") if image else tensor
        operands = [tensors[name] for name in node.inputs]
        output = node.output
        if node.op.elementwise:
            output = replace(output, order=operands[0].order, channels=operands[0].channels)
        elif node.op.traits.flattens:
            if (
                operands[0].order == "image"
                and len(output.shape) == 2
                and feeds_only_dense[node.name]
            ):
                output = replace(output, order="flat", channels=operands[0].shape[1])
        elif node.op.layout != "plain" and len(output.shape) > 2:
            output = replace(output, order=operand_order(node, operands))
        tensors[node.name] = output
        nodes.append(node if output is node.output else replace(node, output=output))
    inputs = {name: tensors.get(name, tensor) for name, tensor in graph.inputs.items()}
    return Graph(inputs, tuple(nodes))


def _look_downstream(graph: Graph) -> tuple[set[str], dict[str, bool]]:
    """Return which tensors reach an image op, and which are read only by dense layers.

    A dense layer takes its features in any order, as its weights can be permuted beforehand.
    """
    shared = {name for node in graph.nodes for name in node.shared.values()}
    feeds_image_op: set[str] = set()
    feeds_only_dense: dict[str, bool] = defaultdict(lambda: True)
    for node in reversed(graph.nodes):
        layout = node.op.layout
        if layout == "image" or (layout == "any" and node.name in feeds_image_op):
            feeds_image_op.update(node.inputs)
        any_order = (node.op.elementwise and feeds_only_dense[node.name]) or (
            node.op.traits.any_feature_order
            and node.weight_name("weight") not in shared
            and node.op.quantization_scheme != "int4"  # int4 scales adjacent features together
        )
        for name in node.inputs:
            feeds_only_dense[name] &= any_order
    return feeds_image_op, feeds_only_dense
