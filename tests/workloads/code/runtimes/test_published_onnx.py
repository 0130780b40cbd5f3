"""ONNX files in the forms in which people publish them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import xbench
from tests.workloads.code.in_process import checked
from xbench.importers.conversion import import_source
from xbench.workloads.code.arguments.shapes import Shapes, from_shapes

FLOAT = "float32"


@pytest.mark.parametrize(
    ("declared", "given", "shapes"),
    [
        ([("x", ["batch", 4], FLOAT), ("rate", [], "int64")], [], [(8, 4), ()]),
        ([("x", [5, "batch", 4], FLOAT)], [], [(5, 8, 4)]),
        ([("x", ["steps", "batch_size", 4], FLOAT)], ["7,4"], [(7, 8, 4)]),
        (
            [("x", [None, None], FLOAT), ("state", [2, None, 3], FLOAT)],
            ["x=9"],
            [(8, 9), (2, 8, 3)],
        ),
        ([("x", [1, 3], FLOAT), ("size", [2], "int64")], [], [(1, 3), (2,)]),
        ([("a", ["n", "t"], "int64"), ("b", ["n", "t"], "int64")], ["a=6"], [(8, 6), (8, 6)]),
    ],
)
def test_the_batch_goes_where_the_file_has_it(declared, given, shapes):
    arguments = from_shapes(Shapes(given), Shapes(), None, None, declared)
    assert [operand.shape for operand in arguments.operands] == shapes


def test_an_open_size_asks_for_the_shape():
    with pytest.raises(xbench.InputError, match="--input x=steps,4"):
        from_shapes(Shapes(), Shapes(), None, None, [("x", ["steps", "batch", 4], FLOAT)])


def in_a_download_cache(folder, shape):
    """As Hugging Face keeps it: links with the real names, to files that are named by a hash."""
    weight = numpy_helper.from_array(np.eye(64, dtype=np.float32), "w")
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["input.1", "w"], ["h"]),
            helper.make_node("Mul", ["h", "scale"], ["y"]),
        ],
        "graph",
        [
            helper.make_tensor_value_info("input.1", TensorProto.FLOAT, shape),
            helper.make_tensor_value_info("scale", TensorProto.FLOAT, []),
        ],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)],
        [weight],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    (blobs := folder / "blobs").mkdir()
    (snapshot := folder / "snapshot").mkdir()
    onnx.save(model, blobs / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for name, digest in {"model.onnx": "5e1f", "model.onnx_data": "09ac"}.items():
        (snapshot / name).symlink_to((blobs / name).rename(blobs / digest))
    return snapshot / "model.onnx"


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "batch"), [([-1, 64], 3), ([5, "batch", 64], 3)])
def test_such_a_file_races_and_imports(shape, batch, tmp_path):
    file = in_a_download_cache(tmp_path, shape)
    found = checked([file, file], batch=batch, inference=True)
    assert set(found.statuses.values()) == {"ok"}, found.problems
    assert found.benchmarks[0]["batch"] == batch
    assert import_source(file).proof


@pytest.mark.slow
def test_such_a_file_is_sized_converted_and_quantized(tmp_path):
    file = in_a_download_cache(tmp_path, [-1, 64])
    targets = "onnxruntime,onnxruntime:quantize=int8,openvino"
    plain, *others = xbench.race(file, framework=targets, quick=True, threads=1).rows
    assert [(row["status"], row["message"]) for row in others] == [("ok", None)] * 2
    assert plain["model_bytes"] > 64 * 64 * 4 > others[0]["model_bytes"]
    assert sorted(path.name for path in file.parent.iterdir()) == ["model.onnx", "model.onnx_data"]


def test_missing_weights_are_named(tmp_path):
    file = in_a_download_cache(tmp_path, [-1, 64])
    file.with_name("model.onnx_data").unlink()
    with pytest.raises(xbench.InputError, match=r"weights are missing.*model\.onnx_data"):
        checked([file])
