"""Shapes that change from call to call."""

import pytest

import xbench
from tests.support import TOY, assert_refused, find_row, written, xbench_command

WRONG_AT_ONE_SHAPE = """
import numpy as np
from xbench.plugin import hookimpl

@hookimpl
def xbench_kernels(framework):
    return {"tanh": lambda x: np.tanh(x) * (1.01 if x.shape[1] == 8 else 1)}
"""
TOKENS = """
batch: 2
benchmarks:
  - name: net
    input: [8]
    optimizer: sgd
    vary: {input.1: 7..9}
    layers:
      - {op: embedding, name: ids, vocabulary: 100, features: 16}
      - {op: rotary, heads: 2}
      - {op: attention, heads: 2, causal: true}
      - {op: dense, units: 10}
    loss: softmax_cross_entropy
"""


def test_each_shape_is_checked_and_a_row_is_of_the_mean_call(tmp_path):
    layer = xbench.Layer(op="tanh", input=[7], batch=2, train=False, vary={"input.1": "7..9"})
    wrong = f"toy:plugin={written(tmp_path, WRONG_AT_ONE_SHAPE, 'wrong.py')}"
    right, failed = xbench.run(layer, ["toy", wrong], plugin=TOY, quick=True, latency=9).rows
    assert failed["status"] == "mismatch" and "on input [2, 8]" in failed["message"]
    assert (right["shapes"], right["bytes"], right["compilations"]) == (3, 2 * 2 * 8 * 4, 0)
    assert right["later_pass_seconds"] == pytest.approx(3 * right["seconds"], rel=1e-3)
    assert right["first_pass_seconds"] > right["first_call_seconds"]


@pytest.mark.slow
def test_compilations_are_counted_with_dynamic_shapes_and_without(tmp_path):
    expected = {
        "torch": 0,
        "torch:compile": 2,
        "torch:compile:dynamic=true": 1,
        "torch:compile:dynamic=false": 3,
        "jax": 3,
        "tf": 3,
        "tf:dynamic=true": 1,
        "onnxruntime": 1,
    }
    layer = xbench.Layer(op="dense", input=[7, 4], units=5, train=False, vary={"input.1": "7..9"})
    rows = xbench.run(layer, list(expected), quick=True).rows
    assert [row["compilations"] for row in rows] == list(expected.values())


@pytest.mark.slow
def test_a_network_trains_on_changing_shapes(tmp_path):
    suite = written(tmp_path, TOKENS)
    rows = xbench.run(suite, "torch,jax,tf:dynamic=true", quick=True, phase="step").rows
    assert [(row["status"], row["tokens"]) for row in rows] == [("ok", 16)] * 3
    assert find_row(rows, target="jax")["compilations"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vary", "phrases"),
    [
        ("{input.1: [8, 9]}", ["changes the weight", "[4, 8] to [4, 9]", "`sweep`"]),
        ("{units: [8, 9]}", ["vary key", "units", "input.1"]),
        ("{batch: 1..300}", ["300 points", "256"]),
        ("{batch: [2, 0]}", ["batch"]),
        ("{batch: [2, 3]}, sweep: {batch: [4, 5]}", ["both swept and varied"]),
    ],
)
def test_refusals(tmp_path, vary, phrases):
    suite = written(tmp_path, f"benchmarks: [{{op: dense, input: [8], units: 4, vary: {vary}}}]")
    assert_refused(xbench_command("show", suite), "suite.yaml", *phrases)
