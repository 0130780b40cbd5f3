"""Kernels that are right on a first, ordinary call, or right nearly everywhere."""

import re

import pytest

import xbench
from tests.support import PLUGINS, find_row
from xbench import Layer, Network

SILU = Layer(name="it", op="silu", input=[300], batch=4)
DENSE = Layer(name="it", op="dense", input=[64], units=96, batch=64, dtype="bfloat16")
LARGE = Layer(name="it", op="dense", input=[1024], units=1024, batch=4000)
slow = pytest.mark.slow


def wrong(fault):
    return f"torch:plugin={PLUGINS / 'shortcuts.py'}:env.FAULT={fault}:label=wrong"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "layer", "phase", "message"),
    [
        ("cached_by_address", SILU, "forward", r"at \[\d, \d+\] it is .+, not .+ \(call 2, with w"),
        ("wrong_later", SILU, "forward", r"\(call \d[\d,]+, with wide inputs\)"),
        ("in_place", SILU, "forward", "writes to input"),
        ("clipped_gradient", SILU, "backward", "gradient of input .* it is -?0, .* wide inputs"),
        pytest.param("never_cleared", SILU, "forward", r"\(call 2,", marks=slow),
        pytest.param("clipped", SILU, "forward", "it is 6.99", marks=slow),
        pytest.param("overflowing", SILU, "forward", "output is not finite", marks=slow),
        pytest.param(
            "decays_its_weight",
            DENSE.model_copy(update={"dtype": "float32"}),
            "forward",
            "writes to dense.weight",
            marks=slow,
        ),
        pytest.param(
            "no_norm",
            Layer(name="it", op="rms_norm", input=[4, 4096], batch=2, dtype="bfloat16"),
            "forward",
            "wide inputs",
            marks=slow,
        ),
        pytest.param("one_value", DENSE, "forward", r"at \[32, 3\].*\(call 1\)", marks=slow),
        pytest.param("one_value", LARGE, "forward", r"at \[2000, 3\]", marks=slow),
        pytest.param("one_gradient_column", LARGE, "backward", r"\d, 5\] it is 0,", marks=slow),
    ],
)
def test_a_shortcut_is_a_mismatch_that_says_where(fault, layer, phase, message):
    (row,) = xbench.run(layer, wrong(fault), phase=phase, quick=True).rows
    assert (row["status"], row["samples"]) == ("mismatch", [])
    assert re.search(message, row["message"]), row["message"]


@slow
def test_every_round_is_checked(tmp_path):
    target = f"{wrong('wrong_in_later_workers')}:env.SIGN={tmp_path / 'sign'}"
    (row,) = xbench.run(SILU, target, phase="forward", rounds=2).rows
    assert (row["status"], row["samples"]) == ("mismatch", [])


@pytest.mark.parametrize(("dtype", "phase"), [("bfloat16", "step"), ("float32", None)])
@pytest.mark.slow
def test_a_network_needs_its_layers_at_the_real_batch_and_order_blames_nobody(dtype, phase):
    layers = [{"op": "dense", "name": "fc", "units": 8}, {"op": "dropout", "rate": 0.1}]
    network = Network(name="it", input=[8], layers=layers, loss="mse", batch=16, dtype=dtype)
    rows = xbench.run(network, [wrong("small_batches_only"), "torch"], phase=phase, quick=True).rows
    assert {row["status"] for row in rows if row["target"] == "torch"} == {"ok"}
    row = find_row(rows, target="wrong", phase="step")
    assert row["status"] == "mismatch"
    assert "its layer fc does not match the reference in forward" in row["message"]


SLOW_NETWORKS = """
import os, time
import numpy as np
from xbench.plugin import Adapter, Framework, hookimpl

class Slow(Adapter):
    kernels = {"relu": lambda x: np.maximum(x, 0), "tanh": lambda x: np.tanh(x)}
    compiles_ahead = True
    to_device = lambda self, array, dtype: array.astype(dtype)
    to_host = lambda self, tensor: tensor

    def compile(self, function, *arguments):
        results = []

        def network(*arguments):
            time.sleep(0.12)
            results.append(function(*arguments))
            return results[0 if os.environ.get("STALE") else -1]

        return network if {"relu", "tanh"} <= set(function.__code__.co_names) else function

@hookimpl
def xbench_frameworks():
    return [Framework(name="slow", adapter=Slow)]
"""


@pytest.mark.slow
def test_a_long_call_is_checked_on_new_values_while_it_is_timed(tmp_path):
    (plugin := tmp_path / "slow.py").write_text(SLOW_NETWORKS)
    network = Network(name="it", input=[8], layers=["relu", "tanh"], train=False)
    rows = xbench.run(network, "slow,slow:env.STALE=1:label=stale", plugin=plugin, quick=True).rows
    honest, stale = (row for row in rows if row["scope"] == "network")
    assert (honest["status"], stale["status"]) == ("ok", "mismatch")
    assert "those of earlier inputs" in stale["message"]
