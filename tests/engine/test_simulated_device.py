"""An accelerator that only a plugin knows of, through real runs."""

import pytest

import xbench
from examples.my_device import FLOPS_PER_SECOND, KERNEL_SECONDS, WATTS
from tests.support import PLUGINS, ROOT, assert_refused, find_row, xbench_command
from xbench.plugin.discovery import Plugins
from xbench.tools.doctor.inventory import accelerators

SIM, SUITE = ROOT / "examples" / "my_device.py", ROOT / "examples" / "my_device.yaml"
FAULTY = PLUGINS / "faulty_device.py"


@pytest.mark.slow
def test_it_runs_on_the_device_that_is_named_and_reads_its_timer(tmp_path):
    result = xbench.run(SUITE, "sim:device=sim:1", plugin=SIM, quick=True)
    assert result.targets[0]["settings"]["device"] == "sim:1"
    *layers, whole = result.rows
    assert layers[0]["device_seconds"] == pytest.approx(
        KERNEL_SECONDS + 2 * 8 * 64 * 256 / FLOPS_PER_SECOND
    )
    assert whole["device_seconds"] == pytest.approx(sum(row["device_seconds"] for row in layers))
    assert whole["joules"] == pytest.approx(WATTS * whole["device_seconds"])
    assert (whole["clock_hertz"], whole["watts"], whole["retaken"]) == (1e9, WATTS, None)
    assert "On the device" in str(result) and "a simulated chip" in str(result)
    result.save(saved := tmp_path / "result.json")
    assert "by its own" in xbench_command("report", saved, "--format", "html").stdout


@pytest.mark.slow
def test_it_passes_the_kit_unless_it_does_not_wait():
    found = xbench.check_adapter("sim", ["dense*", "relu"], plugin=SIM)
    assert found.passed, str(found)
    found = xbench.check_adapter("faulty:threads=1:env.FAULT=no_sync", ["dense"], plugin=FAULTY)
    assert find_row(found.rows, case="sync")["status"] == "mismatch"


@pytest.mark.slow
def test_a_missing_sync_throttling_and_a_fall_back_to_the_cpu_are_caught():
    faults = ("no_sync", "cpu", "cpu_and_back", "hot_for_a_while", "hot")
    targets = [f"faulty:env.FAULT={fault}:label={fault}" for fault in faults]
    result = xbench.run(SUITE, targets, plugin=FAULTY, layer="wide", rounds=2, threads=1)
    no_sync, cpu, copied_back, for_a_while, hot = result.rows
    assert [row["status"] for row in result.rows] == ["mismatch"] * 3 + ["ok"] * 2
    assert "`sync`" in no_sync["message"]
    assert "has device cpu, not sim" in cpu["message"]
    assert "probably ran on the CPU" in copied_back["message"]
    assert for_a_while["retaken"] and for_a_while["clock_hertz"] == 1e9
    assert {"throttled", "shared_device"}.isdisjoint(for_a_while["flags"])
    assert {"throttled", "shared_device"} <= set(hot["flags"])
    assert any("stayed throttled" in warning for warning in result["warnings"])


def test_doctor_tries_each_device_and_imports_the_framework_once(tmp_path, monkeypatch):
    monkeypatch.setenv("IMPORTS", str(imports := tmp_path / "imports"))
    monkeypatch.setattr("xbench.plugin.discovery.entry_points", lambda group: [])
    found = list(accelerators(Plugins([PLUGINS / "several_devices.py"])))
    assert found == ["one for several: chip of one", "two for several: chip of two"]
    assert imports.read_text() == "imported\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["--framework", "torch", "--device", "sim"], ["torch device", "sim"]),
        (["--framework", "sim", "--device", "cpu"], ["sim device", "cpu"]),
        (["--framework", "sim:device=sim:2"], ["no sim:2 device"]),
        (["--framework", "sim:sim:1"], ["write device=sim:1"]),
        (["--device", "cdua"], ["cuda"]),
        (["--device", "gpu"], ["choose from", "cuda", "mps"]),
        (["--framework", "jax:device=gpu"], ["choose from cpu, cuda"]),
        (["--device", "cuda:x"], ["--device", "cuda:1"]),
        (["--device", "cpu:1"], ["no index for the CPU"]),
    ],
)
def test_refusals(tmp_path, arguments, phrases):
    finished = xbench_command("run", SUITE, "--plugin", SIM, *arguments, cwd=tmp_path)
    assert_refused(finished, *phrases)
