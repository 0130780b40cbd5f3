"""Evaluate ONNX nodes one at a time, so that no model has to fit in one protobuf message."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np
import onnxruntime
from onnx import defs, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

# The newest file format that every supported onnxruntime opens. Later ones add only dtypes.
_IR_VERSION = 10
Opsets = Mapping[str, int]


def opsets_of(proto: Any) -> dict[str, int]:
    return {"" if o.domain == "ai.onnx" else o.domain: o.version for o in proto.opset_import}


def operands_of(node: Any) -> Iterator[str]:
    """Yield the names of a node's operands, and of those that the body of an If or Loop reads."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from operands_of(inner)


def type_of(value: Any) -> Any:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0] if value else np.zeros(0, "f")))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def evaluate(node: Any, opsets: Opsets, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a node's outputs by name, from ONNX Runtime or else from ONNX's reference code."""
    names = [name for name in node.output if name]
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return {names[0]: numpy_helper.to_array(node.attribute[0].t)}
    feeds = {name: values[name] for name in operands_of(node) if name in values}
    inputs = [helper.make_value_info(name, type_of(value)) for name, value in feeds.items()]
    graph = helper.make_graph(
        [node], "node", inputs, map(helper.make_empty_tensor_value_info, names)
    )
    versions = {"com.microsoft": 1, **opsets}
    # onnx writes, by default, an opset that onnxruntime does not accept yet.
    if (
        not node.domain
        and defs.has(node.op_type, opsets[""])
        and not any(a.g.node for a in node.attribute)
    ):
        since = defs.get_schema(node.op_type, opsets[""]).since_version
        versions[""] = min(opsets[""], max(since, 21))
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
    try:
        found = _session(model).run(names, feeds)
    except Exception as error:
        try:
            with np.errstate(all="ignore"):
                found = ReferenceEvaluator(model).run(names, feeds)
        except Exception:
            raise error from None
    return {
        name: y if isinstance(y, list) else np.asarray(y)
        for name, y in zip(names, found, strict=True)
    }


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # No thread may be left to spin beside a measurement.
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def fill_stripped_weights(graph: Any) -> bool:
    """Give random weights to a file that holds only their shapes, as ConstantOfShape nodes.

    With every weight equal, the proof would not see a transposed or misplaced one.
    """
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    fills = {
        node.output[0]: node
        for node in graph.node
        if node.op_type == "ConstantOfShape" and node.input and node.input[0] in shapes
    }
    products = (node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul"))
    if not any(name in fills for node in products for name in node.input[1:2]):
        return False
    factors = set()
    for node in reversed(graph.node):
        if node.op_type == "BatchNormalization":
            factors.update(node.input[1::3])
        elif node.op_type == "Mul" or (node.op_type == "Unsqueeze" and node.output[0] in factors):
            factors.update(node.input)
    generator = np.random.default_rng(0)
    for name, node in fills.items():
        fill = numpy_helper.to_array(node.attribute[0].t) if node.attribute else np.float32(0)
        if fill.dtype.kind != "f":
            continue
        shape = numpy_helper.to_array(shapes[node.input[0]]).tolist()
        sizes = [size for size in shape if size > 1]
        array = generator.random(shape, np.float32)
        array += 0.5 if name in factors else -0.5
        if name not in factors:
            array *= (12 / prod(sizes[1:])) ** 0.5 if sizes[1:] else 0.2
        graph.initializer.append(
            numpy_helper.from_array(array.astype(fill.dtype, copy=False), name)
        )
        graph.node.remove(node)
    return True
