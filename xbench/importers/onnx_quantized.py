"""Put float nodes and weights in the place of an ONNX file's quantized layers.

The model is then read and proven as any other, and those layers get `quantize`.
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
    def __init__(self, graph: Any, opsets: Opsets, stored: dict[str, Array]) -> None:
        """Changes the graph, and adds the float weights to `stored`."""
        self._graph, self._opsets, self._stored = graph, opsets, stored
        self._makers = {name: node for node in graph.node for name in node.output}
        # By the name of a float weight.
        self.schemes: dict[str, str] = {}
        self.tables = 0
        # What decides a layer's speed, and is otherwise in xbench's scheme.
        self.losses: list[str] = []
        replaced = [new for node in graph.node for new in self._in_float(node) or [node]]
        # The file's own nodes, if they were changed.
        self.original = list(map(_copy, graph.node)) if self.schemes or self.tables else []
        if self.original:
            needed = list(map(_copy, _needed(replaced, {output.name for output in graph.output})))
            del graph.node[:]
            graph.node.extend(reversed(needed))

    def notes(self, distance: float) -> Iterator[str]:
        yield (
            "The file is quantized. The proof ran in floating point, on its weights dequantized, "
            f"and the file's own output is {distance:.1%} from that. Its {len(self.schemes)} "
            "quantized layers are timed in xbench's scheme."
        )
        if self.tables:
            yield "The file's quantized embeddings are tables of floats in the suite."

    def _made_by(self, name: str, *kinds: str) -> Any:
        node = self._makers.get(name)
        return node if node is not None and kind(node) in kinds else None

    def _in_float(self, node: Any) -> list[Any] | None:
        if kind(node) in _FUSED:
            return self._fused(node)
        read = {"Mul": self._integer_product, "DequantizeLinear": self._lookup}.get(kind(node))
        return read(node) if read else None

    def _weight(self, integers: str, array: Array, scheme: str) -> str:
        name = integers.removesuffix("_quantized").removesuffix("_Q4")
        name += "_float" * (name == integers)
        self._stored[name] = array
        self._graph.initializer.add(name=name, dims=array.shape)  # for its name and its shape
        self.schemes |= {name: scheme} if scheme else {}
        return name

    def _integer_product(self, last: Any) -> list[Any] | None:
        """Cast(MatMulInteger(DynamicQuantizeLinear(x), weight)) * (both scales), or a Conv's."""
        cast, scales = self._made_by(last.input[0], "Cast"), self._made_by(last.input[1], "Mul")
        product = cast and scales and self._made_by(cast.input[0], "MatMulInteger", "ConvInteger")
        if not product:
            return None
        x, weight, x_zero, zero = [*product.input, "", ""][:4]
        given, stored = [x, scales.input[0], x_zero], self._stored
        if not {weight, scales.input[1], zero or weight} <= stored.keys():
            return None
        if (first := self._made_by(x, "DynamicQuantizeLinear")) and list(first.output) == given:
            x, before = first.input[0], None
        elif before := self._lookup(helper.make_node("DequantizeLinear", given, [f"{x}_float"])):
            x = before[0].output[0]  # rows of a quantized table, which are integers already
        else:
            return None
        op, integers = product.op_type.removesuffix("Integer"), stored[weight]
        by_output = (-1, *[1] * (integers.ndim - 1) * (op == "Conv"))
        array = integers - np.reshape(stored.get(zero, 0), by_output).astype(np.float32)
        array *= stored[scales.input[1]].reshape(by_output)
        operands = [x, self._weight(weight, array, "int8")]
        node = helper.make_node(op, operands, last.output, product.name.removesuffix("_quant"))
        node.attribute.extend(product.attribute)
        return [*(before or ()), node]

    def _fused(self, node: Any) -> list[Any] | None:
        """Its weight is what it gives for an identity matrix, which is quantized without loss."""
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
        """DequantizeLinear(Gather(table, ids)), with one scale for the table."""
        gather, stored = self._made_by(last.input[0], "Gather"), self._stored
        if not gather or not {gather.input[0], *filter(None, last.input[1:])} <= stored.keys():
            return None
        if stored[last.input[1]].size > 1:
            return None
        whole = {**stored, last.input[0]: stored[gather.input[0]]}
        (table,) = evaluate(last, self._opsets, whole).values()
        node, self.tables = _copy(gather), self.tables + 1
        node.input[0], node.output[0] = self._weight(gather.input[0], table, ""), last.output[0]
        return [node]


def _copy(node: Any) -> Any:
    (copy := type(node)()).CopyFrom(node)
    return copy


def _needed(nodes: list[Any], wanted: set[str]) -> Iterator[Any]:
    """Last first."""
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(operands_of(node))
            yield node
