"""`make test-gpu`. Each test is skipped, with the reason, for a framework that finds no GPU.

XBENCH_TEST_DEVICE names another device than `cuda`. The slow ones are left to `make test-full`.
"""

import os
from functools import cache

import pytest

import xbench
from tests.adapters.test_conformance import assert_conforms
from tests.support import ROOT, find_row, xbench_command
from xbench.plugin.discovery import Plugins
from xbench.tools.doctor.inventory import take_inventory

DEVICE = os.environ.get("XBENCH_TEST_DEVICE", "cuda")
FRAMEWORKS = ("torch", "jax", "tensorflow", "onnxruntime")
# The cases whose kernels depend on the device. All of them would take JAX too long to compile.
LAYERS = ["conv2d*", "dense*", "*pool2d", "*norm", "attention*", "lstm*", "gru*", "rnn*", "dropout"]
NETWORKS = ["image*", "trained*", "fed*"]
pytestmark = pytest.mark.gpu


@cache
def problems():
    return {entry.framework.name: entry.problem for entry in take_inventory(Plugins(), DEVICE)}


def able():
    return [name for name in FRAMEWORKS[:3] if not problems().get(name, True)]


def on_the_gpu(framework):
    if problem := problems().get(framework, f"{framework} has no {DEVICE} device"):
        pytest.skip(problem)
    return f"{framework}:device={DEVICE}"


@pytest.mark.parametrize(
    "setting", ["dtype=float32", "dtype=float16", "dtype=mixed_bfloat16", "tf32=true"]
)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_it_conforms_and_its_sync_waits(framework, setting):
    target, only = f"{on_the_gpu(framework)}:{setting}", ["conv2d", "dense", "attention", "lstm"]
    if setting == "dtype=float32":
        only = [] if framework == "torch" else LAYERS + NETWORKS
    elif (framework, setting) == ("onnxruntime", "dtype=mixed_bfloat16"):
        pytest.skip("ONNX Runtime has no mixed dtypes")
    found = xbench.check_adapter(target, only)
    assert found.passed, str(found)
    assert {row["status"] for row in found.rows if row["case"] == "sync"} == {"ok"}


@pytest.mark.parametrize("framework", FRAMEWORKS[:3])
def test_the_devices_timer_agrees_with_the_hosts_clock(framework):
    """A row whose two times are far apart is not `ok`."""
    layer = xbench.Layer(op="dense", batch=2048, input=[2048], units=2048)
    for row in xbench.run(layer, on_the_gpu(framework), rounds=2).rows:
        assert (row["status"], row["message"]) == ("ok", None)
        assert row["device_seconds"] > 0


def test_cifar10_with_a_saved_report():
    saved = ROOT / "reports" / f"cifar10-{DEVICE}.json"
    targets = [on_the_gpu(name) for name in able() or ["torch"]]
    rows = xbench.run("cifar10", targets, rounds=3, output=saved).rows
    assert xbench_command("report", saved, "--output", saved.with_suffix(".html")).returncode == 0
    assert {(row["status"], row["message"]) for row in rows} == {("ok", None)}
    assert not any("impossible" in row["flags"] for row in rows)


@pytest.mark.parametrize("setting", ["tf32=false", "tf32=true", "dtype=mixed_bfloat16"])
@pytest.mark.parametrize("framework", FRAMEWORKS[:3])
@pytest.mark.slow
def test_every_case_conforms(framework, setting):
    assert_conforms(f"{on_the_gpu(framework)}:{setting}", [])


@pytest.mark.slow
def test_cifar10_with_cold_caches_counts_the_gpus_memory():
    on_the_gpu("torch")
    result = xbench.run("cifar10", able(), device=DEVICE, rounds=2, cold_cache=True)
    assert {row["status"] for row in result.rows} == {"ok"}
    assert not any("impossible" in row["flags"] for row in result.rows)
    assert find_row(result.rows, target="torch", layer="relu1", phase="forward")["peak_bytes"] > 2e7
