"""Replace an ONNX file's quantized layers with float nodes and weights.

The model is then read and checked like any other, and those layers get `quantize` in the suite.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper

from xbench.importers.onnx_names import kind
from xbench.importers.onnx_values import Opsets, evaluate, operands_of
from xbench.ops.base import Array
from xbench.ops.quantization import INT4_GROUP

_FUSED = {"com.microsoft.DynamicQuantizeMatMul": "int8", "com.microsoft.MatMulNBits": "int4"}


class Dequantized:
    """Rewrites an ONNX graph's quantized layers in floating point, and records what it changed."""

    def __init__(self, graph: Any, opsets: Opsets, stored: dict[str, Array]) -> None:
        """Change the graph in place, and add the float weights to `stored`."""
        self._graph, self._opsets, self._stored = graph, opsets, stored
        self._producers = {name: node for node in graph.node for name in node.output}
        # The quantization scheme of each dequantized weight, by the weight's new name.
        self.schemes: dict[str, str] = {}
        self.tables = 0
        # The file's settings that affect a layer's speed, and that xbench's scheme cannot keep.
        self.losses: list[str] = []
        replaced = [new for node in graph.node for new in self._in_float(node) or [node]]
        # The file's own nodes, if they were changed.
        self.original = list(map(_copy, graph.node)) if self.schemes or self.tables else []
        if self.original:
            needed = list(map(_copy, _needed(replaced, {output.name for output in graph.output})))
            del graph.node[:]
            graph.node.extend(reversed(needed))

    def notes(self, distance: float) -> Iterator[str]:
        """Yield notes for the user. `distance` is how far dequantizing moved the output."""
        yield (
            "The file is quantized. The proof ran in floating point, on its weights dequantized, "
            f"and the file's own output is {distance:.1%} from that. Its {len(self.schemes)} "
            "quantized layers are timed in xbench's scheme."
        )
        if self.tables:
            yield "The file's quantized embeddings are tables of floats in the suite."

    def _producer(self, name: str, *kinds: str) -> Any:
        node = self._producers.get(name)
        return node if node is not None and kind(node) in kinds else None

    def _in_float(self, node: Any) -> list[Any] | None:
        """Return float nodes that replace this node, or None if it ends no quantized layer."""
        if kind(node) in _FUSED:
            return self._fused(node)
        read = {"Mul": self._integer_product, "DequantizeLinear": self._lookup}.get(kind(node))
        return read(node) if read else None

    def _weight(self, integers: str, array: Array, scheme: str) -> str:
        """Store a float weight under a name derived from the quantized one, and return the name."""
        name = integers.removesuffix("_quantized").removesuffix("_Q4")
        if name == integers:
            name += "_float"
        self._stored[name] = array
        self._graph.initializer.add(name=name, dims=array.shape)  # for its name and its shape
        if scheme:
            self.schemes[name] = scheme
        return name

    def _integer_product(self, last: Any) -> list[Any] | None:
        """Replace Cast(MatMulInteger(DynamicQuantizeLinear(x), weight)) * scales with a MatMul.

        The same pattern with ConvInteger becomes a Conv.
        """
        cast, scales = self._producer(last.input[0], "Cast"), self._producer(last.input[1], "Mul")
        product = cast and scales and self._producer(cast.input[0], "MatMulInteger", "ConvInteger")
        if not product:
            return None
        x, weight, x_zero, zero = [*product.input, "", ""][:4]
        given, stored = [x, scales.input[0], x_zero], self._stored
        if not {weight, scales.input[1], zero or weight} <= stored.keys():
            return None
        if (first := self._producer(x, "DynamicQuantizeLinear")) and list(first.output) == given:
            x, before = first.input[0], None
        elif before := self._lookup(helper.make_node("DequantizeLinear", given, [f"{x}_float"])):
            x = before[0].output[0]  # rows of a quantized table, which are integers already
        else:
            return None
        op, integers = product.op_type.removesuffix("Integer"), stored[weight]
        by_output = (-1, *[1] * (integers.ndim - 1)) if op == "Conv" else (-1,)
        array = integers - np.reshape(stored.get(zero, 0), by_output).astype(np.float32)
        array *= stored[scales.input[1]].reshape(by_output)
        operands = [x, self._weight(weight, array, "int8")]
        node = helper.make_node(op, operands, last.output, product.name.removesuffix("_quant"))
        node.attribute.extend(product.attribute)
        return [*(before or ()), node]

    def _fused(self, node: Any) -> list[Any] | None:
        """Replace one of ONNX Runtime's fused quantized products with a float MatMul.

        The weight is the node's output for an identity matrix, which quantizes without loss.
        """
        x, weight, *others = node.input
        given = {attribute.name: attribute.i for attribute in node.attribute}
        if not {weight, *filter(None, others)} <= self._stored.keys():
            return None
        features, scheme = given.get("K") or len(self._stored[weight]), _FUSED[kind(node)]
        if scheme == "int4" and (given.get("bits", 4) != 4 or features % INT4_GROUP):
            return None
        if scheme == "int4" and given.get("block_size") != INT4_GROUP:
            self.losses.append(f"the block size {given.get('block_size')} of its int4 layers")
        # Levels 0 and 1 both multiply in float32.
        if scheme == "int4" and given.get("accuracy_level", 0) > 1:
            self.losses.append(f"the accuracy level {given['accuracy_level']} of its int4 layers")
        rows = np.eye(features + 1, features, dtype=self._stored[others[0]].dtype)
        (found,) = evaluate(node, self._opsets, {**self._stored, x: rows}).values()
        operands = [x, self._weight(weight, found[:-1] - found[-1], scheme)]
        name = node.name.removesuffix("_quant").removesuffix("_Q4")
        if not found[-1].any():
            return [helper.make_node("MatMul", operands, node.output, name)]
        product, bias = f"{node.output[0]}_product", self._weight(f"{weight}_bias", found[-1], "")
        return [
            helper.make_node("MatMul", operands, [product], name),
            helper.make_node("Add", [product, bias], node.output, name),
        ]

    def _lookup(self, last: Any) -> list[Any] | None:
        """Replace DequantizeLinear(Gather(table, ids)) with a float Gather, if it has one scale."""
        gather, stored = self._producer(last.input[0], "Gather"), self._stored
        if not gather or not {gather.input[0], *filter(None, last.input[1:])} <= stored.keys():
            return None
        if stored[last.input[1]].size > 1:
            return None
        whole = {**stored, last.input[0]: stored[gather.input[0]]}
        (table,) = evaluate(last, self._opsets, whole).values()
        self.tables += 1
        node = _copy(gather)
        node.input[0] = self._weight(gather.input[0], table, "")
        node.output[0] = last.output[0]
        return [node]


def _copy(node: Any) -> Any:
    copy = type(node)()
    copy.CopyFrom(node)
    return copy


def _needed(nodes: list[Any], wanted: set[str]) -> Iterator[Any]:
    """Yield, in reverse order, the nodes that the `wanted` outputs depend on."""
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(operands_of(node))
            yield node
