"""The values of an ONNX model's tensors, from ONNX Runtime."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, defs, helper, numpy_helper

from xbench.ops.base import Array

# The newest file format that every supported onnxruntime opens. Later ones add only dtypes.
_IR_VERSION = 10
_SETTLED_OPSET = 21


def evaluate(
    model: Any, feeds: Mapping[str, Array], batch: int, notes: list[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Every node's outputs for the first `batch` samples, and the model's for all of them."""
    graph = model.graph
    made = [name for node in graph.node for name in node.output if name]
    outputs = [output.name for output in graph.output if output.name in made]
    graph.output.extend(helper.make_empty_tensor_value_info(n) for n in made if n not in outputs)
    model.ir_version = min(max(model.ir_version, 4), _IR_VERSION)
    _fit_opset(model, notes)
    session = _session(model)

    def run(names: list[str], samples: int | None) -> dict[str, Array]:
        found = session.run(names, {name: x[:samples] for name, x in feeds.items()})
        # A sequence has no array; whatever makes one is refused by name.
        arrays = (x if isinstance(x, np.ndarray) else np.zeros(0) for x in found)
        return dict(zip(names, arrays, strict=False))

    values = run(made, batch)
    more = any(len(x) > batch for x in feeds.values())
    return values, run(outputs, None) if more else values


def _fit_opset(model: Any, notes: list[str]) -> None:
    """onnx writes, by default, an opset that onnxruntime does not accept yet."""
    for opset in model.opset_import:
        declared = opset.version
        if opset.domain or not _SETTLED_OPSET < declared <= defs.onnx_opset_version():
            continue
        opset.version = next(
            filter(_is_accepted, range(declared, _SETTLED_OPSET, -1)), _SETTLED_OPSET
        )
        ops = {n.op_type for n in model.graph.node if not n.domain and defs.has(n.op_type)}
        revised = [op for op in ops if defs.get_schema(op, declared).since_version > opset.version]
        if revised:
            notes.append(
                f"onnxruntime lacks opset {declared}, so the proof ran "
                f"{', '.join(sorted(revised))} as opset {opset.version} defines it."
            )


def _is_accepted(opset: int) -> bool:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
    opsets = [helper.make_opsetid("", opset)]
    try:
        _session(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION))
    except Exception:
        return False
    return True


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # No thread may be left to spin beside a measurement.
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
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
