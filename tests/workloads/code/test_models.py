"""Races of models, across frameworks."""

import copy

import pytest
import torch
from torch import nn

import xbench
from benchmarks.porting_mistakes import MISTAKES, contenders_of, names_it
from tests.support import QUICK_XLA, ROOT, find_row, written
from xbench.report.findings.gap import find_gap
from xbench.report.view import View

QUICK = {"quick": True, "threads": 1}
OTHERS = """
import keras
from flax import linen, nnx

def keras_cnn():
    L = keras.layers
    return keras.Sequential([
        keras.Input((6, 6, 2)), L.Conv2DTranspose(4, 2, 2), L.DepthwiseConv2D(3, activation="relu"),
        L.MaxPooling2D(), L.Flatten(), L.Dense(3),
    ])

class LinenCnn(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.Conv(4, (3, 3), padding="VALID", feature_group_count=4)(
            linen.ConvTranspose(4, (2, 2), (2, 2), "VALID")(x)
        )
        return linen.Dense(3)(linen.max_pool(linen.relu(x), (2, 2), (2, 2)).reshape(len(x), -1))

def keras_rnn():
    L = keras.layers
    return keras.Sequential(
        [keras.Input((5, 3)), L.LSTM(4, return_sequences=True), L.GRU(4, return_sequences=True)]
    )

class LinenRnn(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.RNN(linen.GRUCell(4))(linen.RNN(linen.OptimizedLSTMCell(4))(x))
"""


@pytest.fixture(autouse=True)
def small_ports(monkeypatch):
    monkeypatch.setenv("SMALL", "1")
    monkeypatch.setenv("XLA_FLAGS", QUICK_XLA)
    monkeypatch.chdir(ROOT)


def failures(result):
    return [(r["target"], r["layer"], r["message"]) for r in result.rows if r["status"] != "ok"]


def mlp(eps=1e-5, approximate="none"):
    return nn.Sequential(
        nn.Linear(8, 8),
        nn.LayerNorm(8, eps),
        nn.GELU(approximate),
        nn.Dropout(0.1),
        nn.Linear(8, 3),
    )


@pytest.mark.slow
def test_two_models_share_the_baselines_weights_and_mistakes_are_placed():
    frozen, turned = mlp(), mlp()
    frozen[0].requires_grad_(False)
    turned[0].forward = lambda x, layer=turned[0]: x @ layer.weight + layer.bias
    contenders = {
        "old": mlp(),
        "new": mlp(),
        "eps": mlp(eps=1e-6),
        "gelu": mlp(approximate="tanh"),
        "turned": turned,
        "frozen": frozen,
    }
    result = xbench.race(contenders, input=(8,), batch=64, **QUICK)
    found = {target: message for target, _, message in failures(result)}
    assert found.keys() == {"eps", "gelu", "turned", "frozen"}
    assert "differs is 1 (LayerNorm). Likely cause: eps is 1e-06" in found["eps"]
    assert "differs is 2 (GELU). Likely cause: it applies the tanh form" in found["gelu"]
    assert "differs is 0 (Linear). Likely cause: its square weight 0.weight" in found["turned"]
    assert "in backward is 0 (Linear). Likely cause: a missing gradient" in found["frozen"]


@pytest.mark.slow
def test_the_real_weights_are_used():
    model = nn.Linear(4, 4)
    weight, bias = model.weight.detach(), model.bias.detach()
    contenders = {
        "model": model,
        "same": lambda x: x @ weight.T.to(x.dtype) + bias,
        "other": lambda x: x @ weight.to(x.dtype) + bias,
    }
    result = xbench.race(contenders, input=(4,), **QUICK)
    assert [row["status"] for row in result.rows] == [
        *("ok", "ok", "mismatch"),
        *("ok", "unsupported", "mismatch"),
    ]


@pytest.mark.slow
def test_a_mapping_settles_what_names_get_wrong():
    class Two(nn.Module):
        def __init__(self, order):
            super().__init__()
            self.a, self.b, self.order = nn.Linear(5, 5), nn.Linear(5, 5), order

        def forward(self, x):
            first, second = (getattr(self, name) for name in self.order)
            return second(first(x).tanh())

    contenders = {"old": Two("ab"), "new": Two("ba")}
    assert failures(xbench.race(contenders, input=(5,), **QUICK))
    assert not failures(xbench.race(contenders, input=(5,), match={"a": "b", "b": "a"}, **QUICK))


@pytest.mark.slow
def test_each_module_gets_rows(tmp_path):
    block = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    model = nn.Sequential(block, nn.Flatten(), nn.Dropout(0.5), nn.Linear(64, 3))
    contenders = {"old": model, "new": (copy.deepcopy(model), "torch:layout=channels_last")}
    result = xbench.race(contenders, input=(2, 6, 6), layers=True, rounds=2, threads=1)
    assert failures(result) == []
    rows = [row for row in result.rows if row["target"] == "new" and row["phase"] == "backward"]
    assert [(row["layer"], row["op"]) for row in rows] == [
        *(("0/0", "Conv2d"), ("0/1", "BatchNorm2d"), ("0/2", "ReLU"), ("1", "Flatten")),
        *(("2", "Dropout"), ("3", "Linear"), ("0", None)),
    ]
    assert find_row(rows, layer="0/0")["output_shape"] == [8, 4, 4, 4]
    assert find_row(rows, layer="3")["ratio_low"]
    gap = find_gap(View(result._document).benchmarks[0], "old", "new", 20)
    assert {part.label for part in gap.by_layer} >= {"0/0", "3"}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpt", "resnet"])
def test_ports_are_proven(model):
    contenders, input = contenders_of(
        model, ["nnx", "linen", "keras@jax", "keras@tf", "keras@torch"]
    )
    assert failures(xbench.race(contenders, input=input, batch=4, **QUICK)) == []


@pytest.mark.slow
@pytest.mark.parametrize("port", ["nnx", "linen", "keras@tf"])
def test_modules_are_paired_across_frameworks(port):
    contenders, input = contenders_of("resnet", [port])
    result = xbench.race(contenders, input=input, batch=4, layer="conv,blocks/1/bn1,fc", **QUICK)
    assert failures(result) == []
    assert sum(bool(row["ratio"]) for row in result.rows) == 6


@pytest.mark.slow
@pytest.mark.parametrize("mistake", [MISTAKES[1], MISTAKES[8]], ids=str)
def test_a_sample_of_porting_mistakes(mistake):
    named, message = names_it(mistake)
    assert named, message


@pytest.mark.slow
def test_gate_orders_transposed_windows_and_flattened_images(tmp_path):
    class Rnn(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(3, 4, batch_first=True), nn.GRU(4, 4, batch_first=True)

        def forward(self, x):
            return self.gru(self.lstm(x)[0])[0]

    file, last = written(tmp_path, OTHERS, "others.py"), "jax:layout=channels_last"
    rnns = [Rnn(), f"{file}:keras_rnn@jax", f"{file}:LinenRnn@jax"]
    assert failures(xbench.race(rnns, input=(5, 3), **QUICK)) == []
    layers = nn.ConvTranspose2d(2, 4, 2, 2), nn.Conv2d(4, 4, 3, groups=4), nn.ReLU()
    cnn = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(100, 3))
    cnns = [cnn, f"{file}:keras_cnn@{last}", f"{file}:LinenCnn@{last}"]
    assert failures(xbench.race(cnns, input=(2, 6, 6), **QUICK)) == []


@pytest.mark.slow
def test_a_model_against_its_export(tmp_path):
    model = mlp().eval()
    for name, exported in (("same.onnx", model), ("other.onnx", mlp().eval())):
        torch.onnx.export(exported, (torch.zeros(4, 8),), tmp_path / name)
    result = xbench.race([model, tmp_path / "same.onnx", tmp_path / "other.onnx"], **QUICK)
    assert [row["status"] for row in result.rows] == [
        *("ok", "ok", "mismatch"),
        *("ok", "unsupported", "mismatch"),
    ]
    assert "its own weights" in result.rows[2]["message"]
