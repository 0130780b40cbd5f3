"""int8 layers as ONNX Runtime's own quantizer writes them."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from benchmarks.handwritten import INT8_CONV, INT8_DENSE, Calls

_normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)


def _quantized(nodes: list[Any], x: Any, kind: Any, **weights: Any) -> Callable[[], Any]:
    ends = [[helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)]]
    ends.append([helper.make_tensor_value_info("y", TensorProto.FLOAT, None)])
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "layer", *ends, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    with TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_dynamic(model, path, per_channel=True, reduce_range=True, weight_type=kind)
        session = onnxruntime.InferenceSession(path, options)
    return partial(session.run, None, {"x": x})


def int8() -> Calls:
    dense = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Add", ["h", "b"], ["y"]),
    ]
    for name, (rows, features, units) in INT8_DENSE.items():
        weights = {"w": _normal((features, units)), "b": _normal(units)}
        yield (
            name,
            "forward",
            _quantized(dense, _normal((rows, features)), QuantType.QInt8, **weights),
        )
    batch, channels, size = INT8_CONV
    conv = helper.make_node("Conv", ["x", "w", "b"], ["y"], pads=[1] * 4)
    weights = {"w": _normal((channels, channels, 3, 3)), "b": _normal(channels)}
    images = _normal((batch, channels, size, size))
    yield "conv", "forward", _quantized([conv], images, QuantType.QUInt8, **weights)
