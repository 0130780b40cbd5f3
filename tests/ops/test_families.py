"""What the newer families add to the language, and that older plugins keep working beside them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbench
from tests.support import ROOT, written
from xbench import InputError, Layer, Network, Suite
from xbench.graph.codec import decode_graph, encode_graph
from xbench.graph.dtypes import DTYPES
from xbench.graph.phase import Phase
from xbench.graph.reference import Reference
from xbench.graph.values import Values
from xbench.lowering.case import Case
from xbench.lowering.work import OUTPUT
from xbench.ops import BUILTIN_OPS
from xbench.spec.resolve import resolve
from xbench.workloads.suite.checks.exact import ExactCheck

IDS = {"shape": [6], "dtype": "int"}
OLDER_KERNELS = """
from xbench.plugin import hookimpl

@hookimpl
def xbench_kernels(framework):
    import torch.nn.functional as F

    return {"max_pool2d": lambda x, *, kernel, stride: F.max_pool2d(x, kernel, stride)}
"""


def graph_of(benchmark):
    return resolve(Suite(benchmarks=[benchmark], batch=3), BUILTIN_OPS)[0][0].graph


@given(
    st.sampled_from(["log", "log1p", "rsqrt", "acos", "acosh", "atanh", "exp", "div", "pow"]),
    st.sampled_from(DTYPES),
    st.sampled_from(["usual", "new", "wide"]),
    st.integers(0, 99),
)
def test_inputs_come_from_the_domain(op, dtype, draw, seed):
    values = Values(graph_of(Layer(op=op, input=[500])), dtype, seed, draw=draw)
    assert np.abs(Reference.of(values).output).max() < (6e4 if dtype[-7:] == "float16" else np.inf)


@given(st.sampled_from(DTYPES), st.integers(2, 3000), st.integers(0, 99))
def test_a_winner_is_never_tied(dtype, size, seed):
    x = Values(graph_of(Layer(op="topk", k=1, input=[size])), dtype, seed).input("input")
    assert all(len(set(row.tolist())) == size for row in x)
    pair = Values(graph_of(Layer(op="maximum", input=[size])), dtype, seed)
    assert (pair.input("input") != pair.input("input 2")).all()


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.data())
def test_inputs_broadcast_as_in_numpy_behind_the_batch(shape, data):
    other = [data.draw(st.sampled_from([1, size])) for size in shape]
    other = other[data.draw(st.integers(0, len(shape) - 1)) :]
    values = Values(graph_of(Layer(op="sub", inputs={"a": other, "b": shape})), "float64")
    a, b = values.input("a"), values.input("b")
    np.testing.assert_array_equal(Reference.of(values).output, list(map(np.subtract, a, b)))


def test_a_limit_on_ids_reaches_the_input():
    lookup = {"op": "embedding", "vocabulary": 3, "features": 2}
    graph = graph_of(Network(input=IDS, layers=[{"op": "flip"}, lookup]))
    assert set(Values(graph, "float32").input("input").ravel()) == {0, 1, 2}


def test_no_gradient_is_asked_of_what_only_decides():
    router = {"op": "dense", "name": "router", "units": 4}
    chosen = [
        {"op": "argmax", "keep_axes": True},
        {"op": "embedding", "name": "e", "vocabulary": 4, "features": 2},
    ]
    graph = graph_of(Network(input=[5], input_grad=True, layers=[router, *chosen]))
    assert Case(graph, Phase.STEP).variables == ["e.weight"]


def test_shared_tensors_and_folded_batches_follow_the_batch():
    layers = [
        {"op": "constant", "name": "c", "shape": [2], "values": [1, "-.inf"]},
        {"op": "add", "inputs": ["input", "c"]},
        {"op": "reshape_batch", "shape": [2]},
    ]
    graph = graph_of(Network(input=[4, 2], layers=layers))
    assert [node.output.shape for node in graph.with_batch(5).nodes] == [(1, 2), (5, 4, 2), (20, 2)]
    assert decode_graph(encode_graph(graph), BUILTIN_OPS) == graph


@pytest.mark.parametrize(
    ("layer", "change"),
    [
        (Layer(op="argsort", input=[3000], dtype="bfloat16"), 1),
        (Layer(op="masked_fill", input=[50], value=-3e38), 0.01),
    ],
)
def test_neither_large_ids_nor_a_masks_values_hide_a_wrong_one(layer, change):
    check = ExactCheck(Case(graph_of(layer), Phase.FORWARD, layer.dtype or "float32"))
    output = np.array(check.expectation.tensors[OUTPUT])
    assert not check.judge([{OUTPUT: output}], False).failure
    output.flat[output.argmax()] += change
    assert "output" in check.judge([{OUTPUT: output}], False).failure


@pytest.mark.parametrize(
    ("layers", "phrase"),
    [
        ([{"op": "gt"}], "a number as `other`"),
        ([{"op": "gt", "other": 0}, "relu"], "or a `cast`"),
        (
            [{"op": "cast", "name": "c", "to": "int"}, {"op": "add", "inputs": ["input", "c"]}],
            "put a `cast`",
        ),
        (
            [
                {"op": "constant", "name": "c", "shape": [4]},
                {"op": "concat", "inputs": ["input", "c"]},
            ],
            "`expand`",
        ),
        ([{"op": "constant", "shape": [4], "packed": "AAAA"}], "import the model again"),
        ([{"op": "constant", "shape": [4], "values": [1, 2]}], "give 1 or 4"),
        ([{"op": "reshape_batch", "shape": [6]}], "divide the values of one sample"),
        ([{"op": "einsum", "equation": "i->i); import os"}], "only letters"),
        ([{"op": "topk", "k": 5}], "lower it"),
        ([{"op": "dense", "units": 2, "freeze": ["gain"]}], "choose from weight, bias"),
    ],
)
def test_bad_layers(layers, phrase):
    with pytest.raises(InputError, match=phrase):
        graph_of(Network(input=[4], layers=layers))


@pytest.mark.slow
def test_a_network_that_leaves_an_ops_domain_blames_nobody():
    network = Network(name="n", input=[8], layers=["neg", "log"], train=False)
    rows = xbench.run(network, "torch", quick=True).rows
    assert [row["status"] for row in rows] == ["ok", "ok", "unsupported"]
    assert "not defined on the values" in rows[-1]["message"]


@pytest.mark.slow
def test_an_older_kernel_is_not_asked_for_what_it_cannot_know(tmp_path):
    (tmp_path / "older.py").write_text(OLDER_KERNELS)
    layer = Layer(
        op="max_pool2d", input=[2, 6, 6], kernel=2, train=False, sweep={"dilation": [1, 2]}
    )
    plain, dilated = xbench.run(layer, "torch", plugin=tmp_path / "older.py", quick=True).rows
    assert (plain["status"], dilated["status"]) == ("ok", "unsupported")
    assert "does not take `dilation`" in dilated["message"]


@pytest.mark.slow
def test_a_plugins_op_wins_and_gets_none_of_the_built_in_kernels(tmp_path):
    suite = written(tmp_path, "benchmarks: [{op: elu, input: [8], alpha: -2, train: false}]")
    rows = xbench.run(suite, "torch,ort", plugin=ROOT / "examples/my_op.py", quick=True).rows
    assert [row["status"] for row in rows] == ["ok", "unsupported"]
    assert "no kernel for elu" in rows[1]["message"]


@pytest.mark.parametrize(
    ("suite", "params"),
    [("llama", 134_515_008), ("bert", 109_483_778), ("convnext_tiny", 28_589_128)],
)
def test_bundled_suites_have_the_published_sizes(suite, params):
    assert resolve(xbench.load_suite(suite), BUILTIN_OPS)[0][0].graph.params == params
