"""The kit fails what is wrong, and says what to fix."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import xbench
from tests.support import PLUGINS, TOY, assert_refused, written, xbench_command
from xbench.engine.waiting import waited_and_late
from xbench.engine.workers.messages import Waited

LAZY = PLUGINS / "lazy.py"
needs_mlx = pytest.mark.skipif(not find_spec("mlx"), reason="MLX has no wheel for this system")
HASTY_JAX = """
from xbench.plugin import Framework, hookimpl
from xbench_jax.adapter import JaxAdapter

class Hasty(JaxAdapter):
    def sync(self, outputs):
        pass

@hookimpl
def xbench_frameworks():
    return [Framework(name="hasty", adapter=Hasty, modes=("compile",))]
"""


def failures(found):
    assert not found.passed
    failed = [row for row in found.rows if row["status"] not in ("ok", "unsupported")]
    assert all(row["cure"] == row["fix"] for row in failed)
    return {(row["case"], row["phase"]): row["fix"] for row in failed}


@pytest.mark.slow
@needs_mlx
@pytest.mark.parametrize("only", ["dense", "conv2d"])
def test_a_lazy_framework_that_is_never_made_to_compute(only):
    found = failures(xbench.check_adapter("lazy:env.FAULT=no_sync", only, [LAZY]))
    assert set(found) == {("sync", "forward"), ("sync", "backward")}
    assert all(fix.startswith("Fix `sync`") for fix in found.values())


@pytest.mark.slow
def test_a_device_that_is_not_waited_for(tmp_path):
    plugin = written(tmp_path, HASTY_JAX, "hasty.py")
    finished = xbench_command(
        "adapter", "check", "hasty:dtype=float32", "--only", "dense", "--plugin", plugin
    )
    assert finished.returncode == 1
    assert "Fix `sync`" in finished.stdout


@needs_mlx
@pytest.mark.slow
def test_a_backward_that_hands_back_its_last_results():
    found = failures(xbench.check_adapter("lazy:env.FAULT=stale", "dense", [LAZY]))
    assert list(found) == [("sync", "backward")]
    assert "anew" in found["sync", "backward"]


@pytest.mark.parametrize(
    ("tries", "expected"),
    [
        ([(2, 1, 1), (2, 9, 1), (2, 7, 1)], (2, 0)),
        ([(0, 209, 216), (0, 190, 147), (0, 194, 182)], (0, 0)),
        ([(0, 3, 1), (0, 3, 8), (2, 1, 1)], (0, 2)),
    ],
    ids=["slow reads", "large copies that vary", "late work in disturbed tries"],
)
def test_a_busy_machine_does_not_change_what_sync_is_blamed_for(tries, expected):
    replies = [Waited(seconds=s, read_seconds=r, reread_seconds=again) for s, r, again in tries]
    assert waited_and_late(replies) == expected


@needs_mlx
def test_a_gradient_that_is_one_percent_off():
    found = xbench.check_adapter("lazy:env.FAULT=gradient", "dense,relu", [LAZY])
    assert set(failures(found)) == {("dense", "backward"), ("relu", "backward")}
    assert "Fix the gradient" in str(found)
    assert "is off by 0.01" in str(found)


@pytest.mark.parametrize(
    ("fault", "fix"),
    [("wrong", "kernel `tanh`"), ("segfault", "kernel `tanh`"), ("dtype", "Keep the dtype")],
)
def test_a_wrong_kernel(fault, fix):
    found = failures(xbench.check_adapter(f"toy:env.FAULT={fault}", "tanh", [TOY]))
    assert fix in found["tanh", "forward"]


def test_a_partial_adapter_passes_and_one_that_runs_nothing_does_not():
    found = xbench.check_adapter("toy", "tanh,gelu", [TOY])
    assert found.passed
    assert "no kernel for gelu" in str(found)
    assert not xbench.check_adapter("toy", "gelu", [TOY]).passed


@needs_mlx
@pytest.mark.slow
def test_a_single_use_record_is_made_anew_for_every_timed_call(tmp_path):
    layer = xbench.Layer(name="product", op="dense", input=[1024], units=256, batch=256)
    options = {"plugin": LAZY, "phase": "backward", "quick": True, "host_profile": True}
    result = tmp_path / "r.json"
    fresh, stale = xbench.run(layer, "lazy,lazy:env.FAULT=stale", output=result, **options).rows
    assert (fresh["status"], fresh["peak_bytes"]) == ("ok", None)
    assert "impossible" not in fresh["flags"]
    assert "impossible" in stale["flags"]

    script = tmp_path / "script.py"
    made = xbench_command(
        "repro",
        result,
        "--layer",
        "product",
        "--phase",
        "backward",
        "--framework",
        "lazy",
        "--output",
        script,
    )
    assert made.returncode == 0, made.stderr
    assert "prelude=lambda: (call.record())" in script.read_text()
    assert subprocess.check_output([sys.executable, script], text=True).endswith(" ms per call\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["toych"], "did you mean 'torch'"),
        (["torch,jax"], "one at a time"),
        (["jax", "--only", "cnov2d"], "conv2d"),
    ],
)
def test_bad_input(arguments, cause):
    assert_refused(xbench_command("adapter", "check", *arguments), cause)
