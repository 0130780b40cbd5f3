"""A model's buffers, ported weights and modes are the user's, and the check leaves them alone."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.workloads.code.in_process import checked


class Attention(nn.Module):
    def __init__(self, bias, fills=False):
        super().__init__()
        self.qkv, self.fills = nn.Linear(4, 12), fills
        self.register_buffer("bias", bias)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        scores = q @ k.mT
        scores = scores.masked_fill(self.bias == 0, -1e4) if self.fills else scores + self.bias
        return scores.softmax(-1) @ v


@pytest.mark.slow
def test_each_side_keeps_its_own_buffers():
    contenders = {
        "causal": Attention(torch.full((3, 3), -1e4).triu(1)),
        "filled": Attention(torch.ones(3, 3).tril(), fills=True),
        "open": Attention(torch.zeros(3, 3)),
    }
    found = checked(contenders, input=(3, 4), batch=1)
    assert list(found.statuses.values()) == ["ok ok", "ok ok", "mismatch mismatch"]
    assert "its buffer bias" in found.message("open")
    del contenders["filled"]
    assert checked(contenders, input=(3, 4), match="bias=bias").problems == []


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))


class Packed(nn.Module):
    """All of an `mlp` in one parameter, which nothing could match."""

    def __init__(self, source, stops=False):
        super().__init__()
        layers = source[2], source[0]
        self.weights = nn.Parameter(torch.stack([layer.weight.detach().T for layer in layers]))
        self.biases = nn.Parameter(torch.cat([layer.bias.detach() for layer in layers]))
        self.stops = stops

    def forward(self, x):
        hidden = (x @ self.weights[1] + self.biases[4:]).tanh()
        return (hidden.detach() if self.stops else hidden) @ self.weights[0] + self.biases[:4]


@pytest.mark.slow
def test_ported_weights_run_as_they_are():
    source = mlp()
    turned, swapped, forgetful = (copy.deepcopy(source) for _ in range(3))
    turned[0].weight.data = turned[0].weight.data.T.contiguous()
    swapped[0], swapped[2] = swapped[2], swapped[0]
    nn.init.zeros_(forgetful[2].bias)
    contenders = {
        "old": source,
        "fresh": mlp(),
        "packed": Packed(source),
        "stops": Packed(source, stops=True),
        "turned": turned,
        "swapped": swapped,
        "forgetful": forgetful,
    }
    found = checked(contenders, input=(4,))
    assert (
        list(found.statuses.values()) == ["ok ok"] * 3 + ["ok mismatch"] + ["mismatch mismatch"] * 3
    )
    assert "check how 0.weight was copied" in found.message("turned")


@pytest.mark.slow
def test_a_port_that_builds_its_source_in_another_framework_is_recognized():
    def port(turn):
        def build():
            source, model = nn.Linear(4, 4), nnx.Linear(4, 4, rngs=nnx.Rngs(0))
            model.kernel[...] = jnp.asarray(turn(source.weight.detach()))
            model.bias[...] = jnp.asarray(source.bias.detach())
            return model

        return build

    contenders = {"old": lambda: nn.Linear(4, 4), "port": port(torch.t), "flat": port(torch.clone)}
    found = checked(contenders, input=(4,), inference=True)
    assert list(found.statuses.values()) == ["ok", "ok", "mismatch"]


@pytest.mark.slow
def test_a_scripted_model_takes_the_baselines_weights():
    contenders = {"old": mlp(), "scripted": lambda: torch.jit.script(mlp())}
    assert checked(contenders, input=(4,)).problems == []


def test_equal_seeds_are_no_port():
    class Two(nn.Module):
        def __init__(self, order):
            super().__init__()
            for name in order:
                setattr(self, name, nn.Linear(4, 4))

        def forward(self, x):
            return self.b(self.a(x).tanh())

    assert checked({"old": lambda: Two("ab"), "new": lambda: Two("ba")}, input=(4,)).problems == []


class Averaged(nn.Module):
    def __init__(self, rate, name="average"):
        super().__init__()
        self.rate, self.name, self.fc = rate, name, nn.Linear(4, 4)
        if name:
            self.register_buffer(name, torch.zeros(4))

    def forward(self, x):
        y = self.fc(x)
        if self.rate:
            getattr(self, self.name).lerp_(y.detach().mean(0), self.rate)
        return y


@pytest.mark.slow
def test_buffers_that_a_call_changes_are_compared():
    contenders = {
        "old": Averaged(0.1),
        "renamed": Averaged(0.1, "ema"),
        "faster": Averaged(0.11),
        "never": Averaged(0),
        "without": Averaged(0, None),
    }
    found = checked(contenders, input=(4,))
    assert list(found.statuses.values()) == ["ok ok"] * 2 + ["mismatch mismatch"] * 3
    assert "average after the call" in found.message("never")
    assert "keeps no such state" in found.message("without")


def norms():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.BatchNorm1d(4))


@pytest.mark.slow
def test_each_module_keeps_its_mode():
    partly = norms()
    partly[1].eval()
    contenders = {"old": norms(), "same": norms(), "eval": norms().eval(), "partly": partly}
    found = checked(contenders, input=(4,), batch=64)
    assert list(found.statuses.values()) == ["ok ok"] * 2 + ["mismatch mismatch"] * 2
    assert "inference mode" in found.message("eval")
    assert checked(contenders, input=(4,), inference=True).problems == []
    assert checked([partly, partly], input=(4,), batch=64).problems == []


def in_nnx(momentum=0.9, frozen=False):
    def build():
        rngs = nnx.Rngs(0)
        norm = nnx.BatchNorm(4, momentum=momentum, use_running_average=frozen, rngs=rngs)
        return nnx.Sequential(
            nnx.Linear(4, 4, rngs=rngs), norm, nnx.BatchNorm(4, momentum=0.9, rngs=rngs)
        )

    return build


@pytest.mark.slow
def test_running_statistics_agree_but_for_the_frameworks_variance():
    contenders = {
        "torch": nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.BatchNorm1d(4)),
        "nnx": in_nnx(),
        "momentum": in_nnx(momentum=0.99),
        "frozen": in_nnx(frozen=True),
    }
    found = checked(contenders, input=(4,))
    assert list(found.statuses.values()) == ["ok ok"] * 2 + ["mismatch mismatch"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_stays_off_when_a_checkpoint_runs_again(reentrant):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=reentrant)

    layers = nn.Linear(4, 64), nn.Dropout(0.3), nn.Tanh()
    found = checked(
        [nn.Sequential(*layers), Checkpointed(*layers)],
        input=(4,),
        phase="forward" if reentrant else None,
    )
    assert found.problems == []


class EquinoxNet(eqx.Module):
    conv: eqx.nn.Conv1d
    norm: eqx.nn.LayerNorm
    drop: eqx.nn.Dropout
    head: eqx.nn.Linear

    def __init__(self, eps=1e-5):
        keys = jax.random.split(jax.random.key(0))
        self.conv, self.norm = eqx.nn.Conv1d(2, 4, 3, key=keys[0]), eqx.nn.LayerNorm(12, eps)
        self.drop, self.head = eqx.nn.Dropout(0.2), eqx.nn.Linear(12, 40, key=keys[1])

    def __call__(self, x, *, key=None):
        return self.head(self.drop(self.norm(jnp.ravel(self.conv(x))), key=key))


@pytest.mark.slow
def test_equinox_models_take_a_torch_models_weights():
    layers = nn.Conv1d(2, 4, 3), nn.Flatten(), nn.LayerNorm(12), nn.Dropout(0.2), nn.Linear(12, 40)
    contenders = {"torch": nn.Sequential(*layers), "class": EquinoxNet, "eps": EquinoxNet(1e-3)}
    found = checked(contenders, input=(2, 5))
    assert list(found.statuses.values()) == ["ok ok", "ok ok", "mismatch mismatch"]


@pytest.mark.slow
def test_an_equinox_models_state_is_compared():
    class Normed(eqx.Module):
        norm: eqx.nn.BatchNorm

        def __init__(self, momentum):
            self.norm = eqx.nn.BatchNorm(4, "batch", momentum=momentum, mode="batch")

        def __call__(self, x, state):
            return self.norm(x, state)

    def build(momentum):
        return lambda: eqx.nn.make_with_state(Normed)(momentum)

    found = checked({"old": build(0.9), "same": build(0.9), "other": build(0.5)}, input=(4,))
    assert list(found.statuses.values()) == ["ok ok", "ok ok", "mismatch mismatch"]
