"""Builds the ONNX graph that the ONNX Runtime kernels add their nodes to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# This is the first opset with Attention, RMSNormalization and RotaryEmbedding.
_OPSET = 23
_TENSOR_SCATTER_OPSET = 24
_IR_VERSION = 11
CONTRIB_DOMAIN = "com.microsoft"
_LARGEST_INLINE_BYTES = 2**16


class OnnxGraph:
    """An ONNX graph under construction, which collects inputs, constants and nodes."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._initializers: list[Any] = []
        # Weights stay out of the model, which is copied several times and cannot pass 2 GB.
        self.external: dict[str, Any] = {}

    def input(self, element_type: int, shape: Any) -> "Symbol":
        name = f"input{len(self._inputs)}"
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return Symbol(self, name)

    def initializer(self, value: Any) -> "Symbol":
        """Add a constant. A Python float takes the row's dtype, and an int becomes int64."""
        array = np.asarray(value, self._dtype if isinstance(value, float) else None)
        name = f"constant{len(self._initializers)}"
        if array.nbytes <= _LARGEST_INLINE_BYTES:
            tensor = numpy_helper.from_array(array, name)
        else:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=name, data_type=kind, dims=array.shape)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=name)
            self.external[name] = np.ascontiguousarray(array)
        self._initializers.append(tensor)
        return Symbol(self, name)

    def _operand(self, value: Any) -> "Symbol":
        if isinstance(value, Size):
            return node("Squeeze", value.vector)
        if isinstance(value, tuple | list) and any(isinstance(part, Size) for part in value):
            parts = [part.vector if isinstance(part, Size) else (part,) for part in value]
            return self.add("Concat", parts, 1, {"axis": 0})[0]
        return value if isinstance(value, Symbol) else self.initializer(value)

    def add(self, op: str, inputs: Any, outputs: int, attributes: Any) -> list["Symbol"]:
        """Add a node that has so many `outputs`, and return their symbols."""
        operands = ["" if x is None else self._operand(x).name for x in inputs]
        names = [f"value{len(self._nodes)}_{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(op, operands, names, **attributes))
        return [Symbol(self, name) for name in names]

    def serialized(self, results: list["Symbol"]) -> bytes:
        """Return the bytes of an ONNX model whose outputs are `results`."""
        # An output must come from a node, so each gets an Identity, which the optimizer removes
        # where it can. Caches get none, as a cache that is also read would then be copied.
        caches = {made.output[0] for made in self._nodes if made.op_type == "TensorScatter"}
        outputs = [r if r.name in caches else node("Identity", r) for r in results]
        untyped = [helper.make_empty_tensor_value_info(output.name) for output in outputs]
        graph = helper.make_graph(self._nodes, "row", self._inputs, untyped, self._initializers)
        version = _TENSOR_SCATTER_OPSET if caches else _OPSET
        opsets = [helper.make_opsetid("", version), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())


@dataclass(frozen=True)
class Symbol:
    """A named tensor in an ONNX graph that is being built."""

    graph: OnnxGraph
    name: str


class Size:
    """The size of an axis that changes from call to call, as a value in an ONNX graph. Arithmetic
    on it adds nodes, and asking for its value raises TypeError."""

    def __init__(self, vector: Symbol) -> None:
        self.vector = vector

    def _with(self, op: str, other: "Size | int") -> "Size":
        return Size(node(op, self.vector, other.vector if isinstance(other, Size) else other))

    def __mul__(self, other: "Size | int") -> "Size":
        return self._with("Mul", other)

    def __add__(self, other: "Size | int") -> "Size":
        return self._with("Add", other)

    def __floordiv__(self, other: "Size | int") -> "Size":
        return self._with("Div", other)

    def _unknown(self, *others: Any, **keywords: Any) -> Any:
        raise TypeError("the size is not known yet")

    __rmul__, __radd__ = __mul__, __add__
    __eq__ = __bool__ = __array__ = _unknown


def node(op: str, x: Symbol, *others: Any, **attributes: Any) -> Symbol:
    """Add an ONNX op to the graph of `x`. `others` are symbols, constants, or None if absent."""
    return x.graph.add(op, (x, *others), 1, attributes)[0]
