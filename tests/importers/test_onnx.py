"""Each import here also passes the proof, or it would raise."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from benchmarks.importing import require_runs
from tests.support import assert_refused, xbench_command
from xbench.errors import InputError
from xbench.importers import conversion
from xbench.importers.conversion import import_source
from xbench.ops import BUILTIN_OPS
from xbench.results.overwriting import SUITE_COMMENT
from xbench.spec.resolve import resolve

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


@pytest.fixture
def saved(tmp_path):
    """A tuple stands for a random weight of that shape."""

    def save(nodes, shape, opset=18, kind=TensorProto.FLOAT, **stored):
        generator = np.random.default_rng(0)
        arrays = {
            name: generator.standard_normal(v, np.float32) if isinstance(v, tuple) else np.array(v)
            for name, v in stored.items()
        }
        graph = helper.make_graph(
            nodes,
            "graph",
            [helper.make_tensor_value_info("x", kind, shape)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(array, name) for name, array in arrays.items()],
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("acme", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def classifier(saved):
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], "/stem/stem.0/Conv", pads=[0, 1, 2, 1]),
        node("Gelu", ["c"], ["r"], "/stem/stem.1/Gelu"),
        node("GlobalAveragePool", ["r"], ["p"], "pool"),
        node("Shape", ["p"], ["shape"], end=1),
        node("Concat", ["shape", "rest"], ["flat"], axis=0),
        node("Reshape", ["p", "flat"], ["f"]),
        node("Gemm", ["f", "square", "bias"], ["y"], "head"),
    ]
    weights = {"w": (4, 3, 3, 3), "b": (4,), "square": (4, 4)}
    return saved(nodes, ["N", 3, "H", 8], opset=20, **weights, bias=(4,), rest=[-1])


def layers_of(imported):
    graph = resolve(imported.suite, BUILTIN_OPS, {"batch": 5})[0][0].graph
    return {layer.name: layer.op for layer in graph.nodes}


def ops_of(imported):
    return [op.name for op in layers_of(imported).values()]


def test_names_nest_and_shape_arithmetic_is_folded(classifier):
    imported = import_source(classifier, "3,6,8")
    assert list(layers_of(imported)) == ["stem/0", "stem/1", "pool", "head"]
    assert imported.params == imported.source_params == 108 + 4 + 16 + 4
    assert 0 < imported.proof.output_error < 1e-5


@pytest.mark.parametrize(
    ("written", "wrong"),
    [
        ("op: gelu,", "op: gelu, approximate: true,"),
        ("op: gelu,", "op: silu,"),
        ("[[0, 2], [1, 1]]", "[[2, 0], [1, 1]]"),
        ("units: 4", "units: 4, bias: false"),
    ],
)
def test_the_proof_fails_a_wrong_suite(classifier, monkeypatch, written, wrong):
    honest = conversion.suite_text
    monkeypatch.setattr(conversion, "suite_text", lambda *a: honest(*a).replace(written, wrong))
    if "approximate" in wrong:
        # The two differ most, relative to the output, on inputs of about this size.
        model = onnx.load(classifier)
        weight = model.graph.initializer[0]
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) / 4, weight.name))
        onnx.save(model, classifier)
    with pytest.raises(InputError, match="the proof failed: layer"):
        import_source(classifier, "3,6,8")


@pytest.mark.parametrize(("name", "params"), [("squeezenet", 1235496), ("shufflenet", 1393320)])
def test_light_models(name, params):
    imported = import_source(LIGHT / f"light_{name}.onnx")
    assert imported.params == imported.source_params == params
    assert imported.notes == ["The file's weights are constants, so the proof used random ones."]
    assert len(layers_of(imported)) == imported.layers


@pytest.mark.parametrize("batch", [1, 3, "N"])
def test_a_transformer_block_spelled_out(saved, batch):
    nodes = [
        node("Gather", ["table", "x"], ["e"]),
        node("ReduceMean", ["e"], ["mean"], axes=[-1]),
        node("Sub", ["e", "mean"], ["centred"]),
        node("Pow", ["centred", "two"], ["squares"]),
        node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
        node("Add", ["variance", "eps"], ["shifted"]),
        node("Sqrt", ["shifted"], ["deviation"]),
        node("Div", ["centred", "deviation"], ["unit"]),
        node("Mul", ["unit", "gain"], ["scaled"]),
        node("Add", ["scaled", "shift"], ["n"]),
        node("MatMul", ["n", "w"], ["product"]),
        node("Add", ["b", "product"], ["qkv"]),
        node("Split", ["qkv"], ["q", "k", "v"], axis=2),
        *(node("Reshape", [name, "heads"], [f"{name}4"]) for name in "qkv"),
        node("Transpose", ["q4"], ["qt"], perm=[0, 2, 1, 3]),
        node("Transpose", ["k4"], ["kt"], perm=[0, 2, 3, 1]),
        node("Transpose", ["v4"], ["vt"], perm=[0, 2, 1, 3]),
        node("MatMul", ["qt", "kt"], ["scores"]),
        node("Div", ["scores", "two"], ["small"]),
        node("Where", ["past", "small", "low"], ["masked"]),
        node("Softmax", ["masked"], ["shares"], axis=-1),
        node("MatMul", ["shares", "vt"], ["mixed"]),
        node("Transpose", ["mixed"], ["back"], perm=[0, 2, 1, 3]),
        node("Reshape", ["back", "merged"], ["y"]),
    ]
    numbers = {"two": np.float32(2), "eps": np.float32(1e-3), "low": np.float32(-1e9)}
    weights = {"table": (9, 8), "gain": (8,), "shift": (8,), "w": (8, 24), "b": (24,)}
    shapes = {"heads": [0, 5, 2, 4], "merged": [0, 5, 8], "past": np.tri(5, dtype=bool)}
    path = saved(nodes, [batch, 5], 13, TensorProto.INT64, **numbers, **weights, **shapes)
    imported = import_source(path)
    assert ops_of(imported) == ["embedding", "layer_norm", "dense", *["slice"] * 3, "attention"]
    assert layers_of(imported)["attention"].causal
    assert imported.params == imported.source_params


def test_defaults_that_differ_from_a_suites(saved):
    nodes = [
        node("Conv", ["x", "w"], ["a"], auto_pad="SAME_LOWER", strides=[2, 1]),
        node("AveragePool", ["a"], ["b"], kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2]),
        node("LRN", ["c"], ["d"], size=3, alpha=0.5),
        node("Clip", ["d"], ["e"], min=0.0, max=6.0),
        node("Pad", ["e"], ["f"], pads=[0, 0, 1, 0, 0, 0, 0, 2]),
        node("Softmax", ["f"], ["y"]),
    ]
    imported = import_source(saved(nodes, [1, 2, 9, 7], opset=9, w=(4, 2, 2, 4)))
    assert ops_of(imported) == [
        *("conv2d", "avg_pool2d", "max_pool2d", "local_response_norm", "relu6", "pad"),
        *("flatten", "softmax", "reshape"),
    ]


def test_the_newest_opset(saved):
    nodes = [node("Gemm", ["x", "w"], ["a"]), node("Relu", ["a"], ["y"])]
    path = saved(nodes, [1, 4], onnx.defs.onnx_opset_version(), w=(4, 3))
    assert ops_of(import_source(path)) == ["dense", "relu"]


@pytest.mark.slow
@pytest.mark.parametrize(("last", "domain"), [("Det", ""), ("Secret", "acme")])
def test_every_untranslatable_op_is_listed_at_once(saved, tmp_path, last, domain):
    nodes = [
        node("Det", ["x"], ["a"], "first"),
        node("Relu", ["a"], ["b"], "fine"),
        node("Det", ["b"], ["c"]),
        node(last, ["c"], ["y"], "last", domain=domain),
    ]
    output = tmp_path / "kept.yaml"
    earlier = f"# {SUITE_COMMENT.format('old.onnx')}\n"
    output.write_text(earlier)
    finished = xbench_command("import", saved(nodes, [1, *[2] * 6]), "--output", output)
    assert_refused(finished, "3 ops", "Det: at 'first', node 3", "'last'", "xbench race")
    assert "fine" not in finished.stderr
    assert output.read_text() == earlier


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        (None, "dynamic dimension.*--input x=3,H,8"),
        ("3,6,9", r"is \[3,H,8\] without the batch"),
        ("1,3,6,8", "without the batch"),
        ("z=3,6,8", "unknown input 'z'"),
        ("3,6,8:int64", "holds float32"),
        ("3,6,8:flot32", "did you mean 'float32'"),
        ("3,-6,8", "is not a shape"),
        (["3,6,8", "3,6,8"], "too often"),
    ],
)
def test_inputs_that_do_not_fit(classifier, given, phrase):
    with pytest.raises(InputError, match=phrase):
        import_source(classifier, given)


def test_a_file_cut_anywhere_gives_one_line(classifier):
    whole = classifier.read_bytes()
    for length in range(0, len(whole) - 20, 13):
        classifier.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"^[^\n]*model\.onnx: not a complete ONNX[^\n]*$"):
            import_source(classifier, "3,6,8")


@pytest.mark.slow
def test_import_show_and_run(classifier, tmp_path):
    suite, result, shape = tmp_path / "suite.yaml", tmp_path / "result.json", "--input=3,6,8"
    finished = xbench_command("import", classifier, shape, "--batch=3", "--output", suite)
    assert "Proven" in finished.stdout
    saved = xbench_command("show", suite, "--format=json")
    direct = xbench_command("show", classifier, shape, "--batch=3", "--format=json")
    assert json.loads(saved.stdout) == json.loads(direct.stdout)
    run = xbench_command(
        "run", classifier, shape, "--framework=torch", "--quick", "--output", result
    )
    assert run.returncode == 0, run.stderr
    rows = json.loads(result.read_text())["rows"]
    assert [row["layer"] for row in rows if row["layer"]] == ["stem/0", "stem/1", "pool", "head"]


def test_a_function_body_stands_in_for_its_op(saved):
    nodes = [node("Shrink", ["x"], ["a"], bias=0.2), node("ReduceLogSum", ["e", "axes"], ["y"])]
    nodes.insert(1, node("Exp", ["a"], ["e"]))
    assert ops_of(import_source(saved(nodes, ["N", 3, 4], axes=[2])))[-3:] == ["exp", "sum", "log"]


@pytest.fixture
def with_inputs(tmp_path):
    def save(nodes, **inputs):
        given = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
        graph = helper.make_graph(nodes, "g", given, [helper.make_empty_tensor_value_info("y")])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
        return path

    path = tmp_path / "inputs.onnx"
    return save


@pytest.mark.slow
def test_an_input_that_gives_axes_is_fixed_on_the_command_line(with_inputs, tmp_path):
    inputs = {"x": (TensorProto.FLOAT, ["N", 3, 4]), "axes": (TensorProto.INT64, [1])}
    path = with_inputs([node("ReduceSum", ["x", "axes"], ["y"])], **inputs)
    assert_refused(xbench_command("show", path), "gives a setting of ReduceSum", "--constant axes=")
    shown = xbench_command("show", path, "--constant", "axes=-1", "--format=json")
    assert json.loads(shown.stdout)["benchmarks"][0]["layers"][0]["output_shape"] == [8, 3, 1]
    for given, phrase in (("axes=1,2", "give 1"), ("axis=1", "did you mean"), ("axes=a", "NAME=")):
        with pytest.raises(InputError, match=phrase):
            import_source(path, constant=given)


def test_inputs_without_a_common_batch_are_one_sample(with_inputs):
    inputs = {"x": (TensorProto.FLOAT, [3, 2, 5, 5]), "w": (TensorProto.FLOAT, [4, 2, 3, 3])}
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Div", ["c", "s"], ["y"])]
    imported = import_source(with_inputs(nodes, **inputs, s=(TensorProto.FLOAT, [])))
    assert (imported.suite.batch, imported.params) == (1, 72)
    assert "conv2d" in ops_of(imported)


def test_external_data(classifier):
    onnx.save(
        onnx.load(classifier),
        classifier,
        save_as_external_data=True,
        location="w",
        size_threshold=0,
    )
    assert import_source(classifier, "3,6,8").params == 132
    classifier.with_name("w").unlink()
    with pytest.raises(InputError, match="keep a model's data files in its folder"):
        import_source(classifier, "3,6,8")


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_exported_recurrences(kind, tmp_path):
    layer = getattr(torch.nn, kind)(3, 4, 2, batch_first=True, bidirectional=True)
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "tokens"}}}
    torch.onnx.export(layer, (torch.ones(1, 5, 3),), tmp_path / "m.onnx", dynamo=False, **axes)
    imported = import_source(tmp_path / "m.onnx", "6,3")
    assert imported.params == sum(weight.numel() for weight in layer.parameters())
    assert ops_of(imported).count(kind.lower()) == 2
    assert imported.suite.batch == 8


@pytest.mark.parametrize("mode", ["asymmetric", "half_pixel", "align_corners"])
def test_resizing_is_known_by_its_values(saved, mode):
    how = {"mode": "linear", "coordinate_transformation_mode": mode}
    path = saved(
        [node("Resize", ["x", "", "s"], ["y"], **how)],
        ["N", 2, 4, 6],
        s=np.float32([1, 1, 1.5, 0.5]),
    )
    assert ("interpolate" in ops_of(import_source(path))) == (mode != "asymmetric")


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["none", "session", "transformers"])
def test_a_published_encoder(optimizer, tmp_path):
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    path = tmp_path / "model.onnx"
    path.write_bytes(
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes()
    )
    if optimizer == "session":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        onnxruntime.InferenceSession(path, options)
    elif optimizer == "transformers":
        optimize_model(str(path), "bert", 12, 384).save_model_to_file(str(tmp_path / "fused.onnx"))
    path = path if optimizer == "none" else tmp_path / "fused.onnx"
    assert (optimizer != "none") == any(n.domain for n in onnx.load(path).graph.node)
    imported = import_source(path, "input_ids=16", batch=2)
    assert imported.params == 22_565_376
    assert (ops_of(imported).count("attention"), ops_of(imported).count("layer_norm")) == (6, 13)
    if optimizer == "none":
        require_runs(imported.suite.model_copy(update={"train": True}), "torch")
