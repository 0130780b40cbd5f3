import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import xbench
from tests.support import xbench_command
from tests.tools.profiler.clock import CLOCK, clocked, totals
from xbench_jax.profiling import NnxProbe


class Costly(nnx.Module):
    def __init__(self, forward, backward):
        self.forward, self.backward = forward, backward
        self.weight = nnx.Param(jnp.full(3, 2.0))

    def __call__(self, x):
        CLOCK.tick(self.forward)
        ticking = jax.custom_vjp(lambda y: y)
        ticking.defvjp(lambda y: (y, None), lambda _, dy: (CLOCK.tick(self.backward) or dy,))
        return ticking(x * self.weight[...])


class Model(nnx.Module):
    def __init__(self):
        self.body = nnx.Sequential(Costly(1, 10), Costly(2, 20))
        self.head = Costly(4, 40)

    def __call__(self, x):
        return self.head(self.body(x)).sum(-1)


def step(model):
    return nnx.grad(lambda model: model(jnp.ones((5, 3))).sum())(model)


@pytest.fixture
def profile():
    model = Model()
    with clocked(NnxProbe(model)) as profile:
        gradients = step(model)
        CLOCK.tick(100)
        step(Model())
    assert jax.tree.all(jax.tree.map(jnp.array_equal, gradients, step(model)))
    assert nnx.graphdef(model) == nnx.graphdef(Model())
    return profile


def test_each_module_gets_its_forward_and_backward(profile):
    assert totals(profile) == {
        "": (1, 7, 70),
        "body": (1, 3, 30),
        "body.layers": (0, 3, 30),
        "body.layers.0": (1, 1, 10),
        "body.layers.1": (1, 2, 20),
        "head": (1, 4, 40),
    }
    assert [(row["params"], row["output_shape"]) for row in profile.rows[:2]] == [
        (9, [5]),
        (6, [5, 3]),
    ]


def test_the_tree_folds(profile, capsys):
    profile.print(depth=1)
    printed = capsys.readouterr().out
    assert ("body" in printed, "layers" in printed, "params" in printed) == (True, False, True)


@pytest.mark.slow
def test_a_saved_profile_is_a_result(profile, tmp_path):
    profile.save(file := tmp_path / "profile.json")
    seconds = {(r["layer"], r["phase"]): r["seconds"] for r in xbench.load_result(file).rows}
    assert (seconds["body/layers/1", "backward"], seconds[None, "step"]) == (20, 77)
    page = xbench_command("report", file, "--format", "html")
    assert "<svg" in page.stdout, page.stderr


def test_a_compiled_model_is_refused():
    model = Model()
    with pytest.raises(xbench.InputError, match="under jit"), xbench.profile(model):
        nnx.jit(step)(model)
