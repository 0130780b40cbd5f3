"""Which layers a target's variants are for.

A key is an op, as in `conv2d`, or an op and its input's shape, as in `conv2d@3x32x32`. A layer's
name would not do: equal layers are checked and timed once.
"""

from collections.abc import Iterator, Mapping

from xbench.graph.model import Graph, Node
from xbench.plugin.framework import Variant

# By op, and then by name.
Variants = Mapping[str, Mapping[str, Variant]]


def key_of(graph: Graph, node: Node) -> str:
    shape = next(iter(graph.input_shapes(node)), ())[1:]
    return f"{node.op.name}@{'x'.join(map(str, shape))}".rstrip("@")


def fits(variant: Variant, graph: Graph, node: Node) -> bool:
    if node.op.kernel_name != node.op.name:  # a variant stands in for the op's usual kernel
        return False
    return variant.when is None or variant.when(node.op, graph.input_shapes(node))


def in_force(
    chosen: Mapping[str, str], declared: Variants, graph: Graph
) -> Iterator[tuple[Node, str, Variant]]:
    """Each layer that gets a variant, with the key that gives it. The narrower key wins."""
    for node in graph.nodes if chosen else ():
        for key in (key_of(graph, node), node.op.name):
            if key in chosen and fits(variant := declared[node.op.name][chosen[key]], graph, node):
                yield node, key, variant
                break
