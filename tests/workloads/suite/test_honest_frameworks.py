"""Cases in which rounding alone moves a stock framework's results far."""

import pytest

import xbench
from benchmarks.honesty import random_benchmarks
from tests.support import QUICK_XLA, ROOT, written

HARD = """
batch: 4
benchmarks:
  - {name: long sum, op: layer_norm, input: [150, 64], batch: 32, dtype: bfloat16}
  - {name: ids, op: embedding, input: [200], vocabulary: 3, features: 6, batch: 16, dtype: float16}
  - {name: many steps, op: gru, input: [600, 3], units: 4, dtype: bfloat16}
  - {name: two samples, op: batch_norm, input: [24], batch: 2}
  - {name: one feature, op: rms_norm, input: [1]}
  - {name: constant, op: layer_norm, input: [1], batch: 32}
  - {name: close values, op: layer_norm, input: [7, 320, 2], batch: 5, dtype: float16}
  - {name: saturated gates, op: gru, input: [1, 2], units: 9, batch: 1, dtype: float64}
  - {name: flat tail, op: gelu, approximate: true, input: [77, 128], batch: 32, dtype: bfloat16}
  - {name: at a kink, op: hardswish, input: [10, 8], batch: 2, dtype: float16}
  - {name: one token, op: attention, input: [1, 6], heads: 1, batch: 1, dtype: bfloat16}
  - {name: strided, op: conv2d, input: [256, 14, 14], filters: 512, kernel: 3, stride: 2,
     batch: 1, dtype: bfloat16}
  - {name: large sum, op: mse, input: [320, 1, 4], batch: 8, dtype: float16}
  - {name: unscaled, op: attention, inputs: {q: [6, 64], k: [16, 64], v: [16, 64]}, heads: 4,
     scale: 1, batch: 2}
  - {name: low image, op: conv2d, input: [4, 1, 10], filters: 4, kernel: 2, stride: 2, padding: 1}
  - {name: wide gates, op: lstm, input: [25, 1024], units: 1024, batch: 1}
  - {name: ties, op: logaddexp, input: [64, 18], dtype: bfloat16}
  - {name: biased, op: attention, heads: 12, batch: 2,
     inputs: {q: [16, 384], k: [16, 384], v: [16, 384], mask: {shape: [1, 16], dtype: float}}}
  - {name: many tokens, op: attention, heads: 8, batch: 1,
     inputs: {q: [1024, 320], k: [1024, 320], v: [1024, 320]}}
  - {name: rounded scores, op: attention, heads: 8, batch: 1, dtype: bfloat16,
     inputs: {q: [1024, 320], k: [1024, 320], v: [1024, 320]}}
  - {name: tiny gradient, op: mse, input: [7, 64, 64], batch: 20, dtype: float16}
  - {name: tiny mean, op: var, input: [9, 256, 250], axes: [1, 2, 3], keep_axes: true, batch: 1,
     dtype: float16}
  - {name: saturated, input: [24], loss: mse,
     layers: [{op: dense, units: 24}, {op: scale, offset: 12}, tanh]}
  - {name: tail rounded away, input: [24], loss: mse,
     layers: [{op: dense, units: 24}, {op: scale, offset: -25}, elu]}
  - name: collapsed
    dtype: bfloat16
    batch: 1
    input: [3]
    loss: softmax_cross_entropy
    optimizer: sgd
    layers: [{name: block, repeat: 10, layers: [{op: dense, units: 2}, rms_norm, gelu]}]
  - name: large scores
    op: attention
    inputs: {q: [256, 768], k: [256, 768], v: [256, 768]}
    heads: 12
    causal: true
    batch: 1
    dtype: bfloat16
  - name: chaos
    input: [12]
    loss: mse
    layers: [{name: b, repeat: 45, layers: [{op: dense, units: 12}, batch_norm, relu]}]
  - name: too large
    dtype: float16
    input: [8]
    loss: mse
    layers: [{name: b, repeat: 8, layers: [{op: scale, factor: 8}]}, {op: dense, units: 2}]
"""


def failed(rows):
    return [row for row in rows if row["status"] not in ("ok", "unsupported")]


@pytest.mark.slow
@pytest.mark.parametrize("targets", ["torch,jax", "tensorflow"])
def test_hard_cases(targets, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", QUICK_XLA)
    rows = xbench.run(written(tmp_path, HARD), targets, quick=True).rows
    assert failed(rows) == []
    refused = [row for row in rows if row["status"] == "unsupported"]
    assert {(row["benchmark"], row["scope"]) for row in refused} == {("too large", "network")}
    assert all("true values do not fit float16" in row["message"] for row in refused)


@pytest.mark.slow
def test_a_sample_of_random_benchmarks():
    suite = xbench.Suite(benchmarks=random_benchmarks(12, seed=0))
    rows = xbench.run(suite, "torch", quick=True).rows
    assert failed(rows) == []
    assert sum(row["status"] == "ok" for row in rows) > 20


@pytest.mark.slow
def test_a_plugins_loss_needs_no_backward():
    suite, plugin = ROOT / "examples/my_loss.yaml", ROOT / "examples/my_loss.py"
    rows = xbench.run(suite, "torch", plugin=plugin, quick=True).rows
    assert {row["status"] for row in rows} == {"ok"}
    assert {("mae", "backward"), (None, "step")} <= {(row["op"], row["phase"]) for row in rows}


@pytest.mark.slow
def test_torchs_group_norm_gives_its_weights_gradients_alone():
    layer = xbench.Layer(op="group_norm", input=[4, 5, 6], groups=2, batch=3)
    rows = xbench.run(layer, "torch", phase="backward_weights", quick=True).rows
    assert [row["status"] for row in rows] == ["ok"]
