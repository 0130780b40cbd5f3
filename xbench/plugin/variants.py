"""Decides which layers get the kernel variants that a target has chosen.

A target chooses a variant under a key: an op, as in `conv2d`, or an op and its input's shape, as in
`conv2d@3x32x32`. A layer's name cannot be a key, because equal layers are checked and timed only
once.
"""

from collections.abc import Iterator, Mapping

from xbench.graph.model import Graph, Node
from xbench.plugin.framework import Variant

# A framework's variants, by op name and then by variant name.
Variants = Mapping[str, Mapping[str, Variant]]


def key_of(graph: Graph, node: Node) -> str:
    """Return the key made of a layer's op and its first input's shape, such as `conv2d@3x32x32`."""
    shape = next(iter(graph.input_shapes(node)), ())[1:]
    return f"{node.op.name}@{'x'.join(map(str, shape))}".rstrip("@")


def fits(variant: Variant, graph: Graph, node: Node) -> bool:
    """Return whether a variant can compute the given layer."""
    # A variant replaces only the op's usual kernel, and not, for example, a quantized one.
    if node.op.kernel_name != node.op.name:
        return False
    return variant.when is None or variant.when(node.op, graph.input_shapes(node))


def in_force(
    chosen: Mapping[str, str], declared: Variants, graph: Graph
) -> Iterator[tuple[Node, str, Variant]]:
    """Yield each layer that gets a variant, with the key that chose the variant and the variant
    itself. A key with a shape wins over the bare op."""
    if not chosen:
        return
    for node in graph.nodes:
        for key in (key_of(graph, node), node.op.name):
            if key in chosen and fits(variant := declared[node.op.name][chosen[key]], graph, node):
                yield node, key, variant
                break
