"""Files from ONNX Runtime's own quantizers."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnxruntime.quantization import QuantType, quantize_dynamic

from xbench.errors import InputError
from xbench.importers.conversion import import_source
from xbench.ops import BUILTIN_OPS
from xbench.spec.resolve import resolve

normal = np.random.default_rng(0).standard_normal


def model(nodes, kind, shape, **stored):
    arrays = {k: normal(v, np.float32) if isinstance(v, tuple) else v for k, v in stored.items()}
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", kind, ["n", *shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def layers_and_distance(path):
    imported = import_source(path)
    graph = resolve(imported.suite, BUILTIN_OPS)[0][0].graph
    distance = float(imported.notes[0].partition("output is ")[2].partition("%")[0]) / 100
    return [(n.op.name, getattr(n.op, "quantize", None)) for n in graph.nodes], distance, graph


@pytest.mark.parametrize("kind", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_int8(tmp_path, kind, per_channel):
    nodes = [
        node("Gather", ["table", "x"], ["e"]),
        node("MatMul", ["e", "w"], ["h"]),
        node("Add", ["h", "b"], ["a"]),
        node("Conv", ["a", "filters"], ["y"], pads=[1, 1]),
    ]
    weights = {"table": (30, 8), "w": (8, 6), "b": (6,), "filters": (4, 5, 3)}
    source, path = model(nodes, TensorProto.INT64, [5], **weights), tmp_path / "int8.onnx"
    quantize_dynamic(source, path, per_channel=per_channel, weight_type=kind, reduce_range=True)
    layers, distance, graph = layers_and_distance(path)
    assert layers == [("embedding", None), ("dense", "int8"), ("conv1d", "int8")]
    assert 0 < distance < 0.03
    assert graph.inputs["input"].bounds == (), "ids of the whole table"


def int4_file(folder, block_size=32, **attributes):
    sizes = {"K": 64, "N": 8, "bits": 4, "block_size": block_size, "domain": "com.microsoft"}
    blocks = 64 // block_size
    nibbles = np.random.default_rng(0).integers(256, size=(8, blocks, 32 // blocks), dtype=np.uint8)
    product = node("MatMulNBits", ["x", "w", "scales", "", "", "b"], ["y"], **sizes, **attributes)
    source = model([product], TensorProto.FLOAT, [64], w=nibbles, scales=(8 * blocks,), b=(8,))
    onnx.save(source, folder / "int4.onnx")
    return folder / "int4.onnx"


def test_int4(tmp_path):
    assert layers_and_distance(int4_file(tmp_path))[:2] == ([("dense", "int4")], 0)


@pytest.mark.parametrize(
    ("attributes", "loss"),
    [({"block_size": 64}, "block size 64"), ({"accuracy_level": 4}, "accuracy level 4")],
)
def test_int4_in_another_scheme_is_refused(tmp_path, attributes, loss):
    with pytest.raises(InputError, match=f"would lose the {loss}.*`xbench race`"):
        import_source(int4_file(tmp_path, **attributes))


def test_a_cast_between_floats_is_refused(tmp_path):
    nodes = [
        node("Cast", ["x"], ["wide"], to=TensorProto.DOUBLE),
        node("Sqrt", ["wide"], ["root"]),
        node("Cast", ["root"], ["y"], to=TensorProto.FLOAT),
    ]
    onnx.save(model(nodes, TensorProto.FLOAT, [4]), tmp_path / "cast.onnx")
    with pytest.raises(InputError, match="from float32 to float64"):
        import_source(tmp_path / "cast.onnx")
