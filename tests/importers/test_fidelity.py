"""An import keeps what decides a model's speed and its gradients, or it refuses."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import xbench
from tests.support import find_row, written, xbench_command
from xbench.importers.conversion import import_model
from xbench.importers.gradients import compared_gradients
from xbench.report.page.render import render_page
from xbench.report.sections import Style
from xbench.results.storage import read_document


class Around(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.middle, self.first, self.last = middle, nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        return self.last(self.middle(self.first, x))


class Doubled(torch.autograd.Function):
    """Its gradient is right, and still its own."""

    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def hooked(layer, x):
    h = layer(x)
    if h.requires_grad:
        h.register_hook(torch.neg)
    return h


def under_autocast(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        return layer(x).float()


def normalized_in_float32(layer, x):
    h = layer(x).float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


OF_BACKWARD = {
    "hand-written backward of Doubled": lambda layer, x: Doubled.apply(layer(x)),
    "recomputation": lambda layer, x: checkpoint(layer, x, use_reentrant=False),
    "recomputation in": lambda layer, x: checkpoint(layer, x, use_reentrant=True),
    "a hook on a gradient": hooked,
}
CASTS = {
    "cast to float64, at test_fidelity.py": lambda layer, x: layer(x).double().tanh().float(),
    "cast to bfloat16": under_autocast,
    "cast to float16": lambda layer, x: x @ layer.weight.half().float(),
}


@pytest.mark.parametrize(("loss", "middle"), [*OF_BACKWARD.items(), *CASTS.items()])
def test_what_a_suite_would_lose_is_refused(loss, middle):
    with pytest.raises(xbench.InputError, match=f"would lose .*{loss}.*`xbench race`"):
        import_model(Around(middle), input=(6,))


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_sparse_gradient_is_refused(kind):
    with pytest.raises(xbench.InputError, match="sparse gradient"):
        import_model(kind(50, 4, sparse=True), input="5:int64")


def test_a_hook_on_a_weight_is_refused():
    model = nn.Linear(6, 3)
    model.weight.register_hook(torch.neg)
    with pytest.raises(xbench.InputError, match="hook on the gradient of weight"):
        import_model(model, input=(6,))


def test_in_inference_a_backward_of_its_own_is_only_noted():
    imported = import_model(Around(lambda layer, x: Doubled.apply(layer(x))).eval(), input=(6,))
    assert "backward of Doubled" in imported.notes[0] and not imported.suite.train


def test_in_16_bits_only_a_norm_may_widen():
    normalized = import_model(Around(normalized_in_float32).bfloat16(), input=(6,))
    assert normalized.suite.dtype == "bfloat16"
    widened = Around(lambda layer, x: layer(x).float().tanh().to(x.dtype))
    with pytest.raises(xbench.InputError, match="cast to float32"):
        import_model(widened.bfloat16(), input=(6,))


def test_gradients_are_compared_and_a_wrong_one_fails_the_proof(monkeypatch):
    model = Around(lambda layer, x: layer(x).tanh() + x.detach())
    assert import_model(model, input=(6,)).proof.gradients == 5

    def with_one_reversed(export, *others):
        export.gradients.weights[0][1][...] *= -1
        return compared_gradients(export, *others)

    monkeypatch.setattr("xbench.importers.proof.compared_gradients", with_one_reversed)
    with pytest.raises(xbench.InputError, match=r"gradient of 'first.weight' differs .* 2.0e\+00"):
        import_model(model, input=(6,))


MODEL = """\
import time

from torch import nn


class Sleepy(nn.Linear):
    def forward(self, x):
        time.sleep(0.1)
        return super().forward(x).relu()


def build():
    return Sleepy(4, 3)
"""


@pytest.mark.slow
def test_run_times_the_model_itself_and_says_when_the_translation_is_unlike_it(tmp_path):
    written(tmp_path, MODEL, "model.py")
    given = ("model.py:build", "--input", 4, "--framework", "torch,torch", "--threads", 1)
    gate = ("--rounds", 3, "--output", "r.json")
    finished = xbench_command("run", *given, *gate, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.startswith("These times are not those of build itself")
    document = read_document(tmp_path / "r.json")
    assert [target["id"] for target in document["targets"]] == ["torch", "torch#2", "source"]
    own = [row for row in document["rows"] if row["target"] == "source"]
    assert [(row["scope"], row["phase"]) for row in own] == [
        ("network", "forward"),
        ("network", "step"),
    ]
    assert find_row(own, phase="step")["seconds"] > 0.1 and own[0]["ratio"] > 10
    assert "These times are not those" in render_page([document], Style())
    assert "source" not in xbench_command("compare", "r.json", cwd=tmp_path).stdout

    document["complete"] = False
    xbench.Result(document).save(tmp_path / "r.json")
    assert xbench_command("run", "--resume", "r.json", cwd=tmp_path).returncode == 0
    assert len(read_document(tmp_path / "r.json")["rows"]) == len(document["rows"])
