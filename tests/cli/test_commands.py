import json
import os
import pstats
import pty
import shutil
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

import xbench
from tests.support import (
    DATA,
    ROOT,
    TOY,
    TOY_SUITE,
    XBENCH,
    assert_refused,
    find_row,
    written,
    xbench_command,
)


def run(folder, *arguments, status=0):
    finished = xbench_command("run", *arguments, cwd=folder)
    assert finished.returncode == status, finished.stdout + finished.stderr
    assert max(map(len, finished.stdout.splitlines())) <= 80
    (path,) = (folder / "reports").glob("*.json")
    return finished.stdout, xbench.load_result(path)


@pytest.mark.slow
def test_cifar10_on_three_frameworks(tmp_path):
    table, result = run(
        tmp_path, "cifar10", "--framework", "torch,jax,tf", "--batch", 4, "--rounds", 2
    )
    assert [row["status"] for row in result.rows] == ["ok"] * 96
    assert {row["check"] for row in result.rows} == {"exact", "properties", "wiring"}
    for row in result.rows:
        base = find_row(result.rows, target="torch", layer=row["layer"], phase=row["phase"])
        assert row["seconds_low"] <= row["seconds"] <= row["seconds_high"]
        assert row["first_call_seconds"] > 0
        unlike = ("view" in row["flags"]) != ("view" in base["flags"])
        assert not unlike or row["layer"] == "flatten"
        assert row["ratio"] == (
            None if row is base or unlike else pytest.approx(row["seconds"] / base["seconds"])
        )
    assert "tensorflow graph" in table
    for target in result.targets:
        in_force = {"device": "cpu", "dtype": "float32", "layout": "channels_last", "tf32": False}
        assert in_force.items() <= target["settings"].items()


@pytest.mark.slow
def test_a_failed_row_makes_the_status_1_and_an_unsupported_one_does_not(tmp_path):
    suite = written(tmp_path, TOY_SUITE)
    table, _ = run(
        tmp_path, suite, "--plugin", TOY, "--framework", "toy:env.FAULT=wrong", "--quick", status=1
    )
    assert "output is off by 0.01" in " ".join(table.split())
    shutil.rmtree(tmp_path / "reports")
    table, _ = run(tmp_path, suite, "--plugin", TOY, "--framework", "toy:tf32=true", "--quick")
    assert "TF32 exists only on GPUs" in " ".join(table.split())


@pytest.mark.slow
def test_the_dropout_example_races_with_a_host_profile(tmp_path):
    targets = f"torch,torch:plugin={ROOT / 'examples' / 'my_dropout.py'}:label=mine"
    table, result = run(
        tmp_path, "dispatch", "--framework", targets, "--phase", "step", "--quick", "--host-profile"
    )
    assert result.rows[1]["ratio"] > 0
    assert "all Python calls" in table
    for profile, name in zip(
        result["host_profiles"], ("torch.dropout", "torch.rand_like"), strict=True
    ):
        assert find_row(profile["functions"], name=name)["calls"] == 10
        assert pstats.Stats(str(tmp_path / "reports" / profile["file"])).total_calls > 0


@pytest.mark.slow
def test_groups_split_gradients_feeds_and_sweeps(tmp_path):
    phases = "forward,backward_input,backward_weights"
    arguments = [
        "--only",
        "nested,classifier",
        "--whole",
        "features",
        "--phase",
        phases,
        "--batch",
        4,
    ]
    table, result = run(tmp_path, "nested", "feed", "--framework", "torch", "--quick", *arguments)
    assert {row["status"] for row in result.rows} == {"ok"}
    for phrase in (
        "\n  conv ",
        "features, one call",
        "weight grad",
        "GB/s",
        "per sample",
        "feed=zero_copy",
    ):
        assert phrase in table


@pytest.mark.slow
def test_cold_caches_are_recorded(tmp_path):
    suite = written(tmp_path, TOY_SUITE)
    table, _ = run(
        tmp_path,
        suite,
        "--plugin",
        TOY,
        "--framework",
        "toy",
        "--quick",
        "--only",
        1,
        "--cold-cache",
    )
    assert "cold caches" in " ".join(table.split())


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
@pytest.mark.slow
def test_a_device_that_is_not_there_is_an_error(framework, tmp_path):
    finished = xbench_command(
        "run", "dispatch", "--framework", framework, "--device", "cuda:99", cwd=tmp_path
    )
    assert_refused(finished, "finds no", "--device cpu")
    assert not list(tmp_path.glob("reports/*"))


def test_show_and_bad_input_load_no_framework(tmp_path):
    def imported(*arguments):
        finished = xbench_command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        return finished, {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}

    shown, modules = imported("show", "cifar10", "--format", "json")
    assert json.loads(shown.stdout)["benchmarks"][0]["layers"][3] == {
        "name": "conv2",
        "op": "conv2d",
        "output_shape": [128, 32, 22, 22],
        "params": 25_632,
        "macs": 1_585_971_200,
    }
    assert "numpy" in modules
    assert not modules & {"torch", "jax", "tensorflow", "scipy", "matplotlib"}
    assert not imported("--help")[1] & {"numpy", "pydantic"}
    bad = written(tmp_path, TOY_SUITE.replace("tanh", "tahn"))
    assert_refused(xbench_command("run", bad), "suite.yaml:6", "'second'", "did you mean 'tanh'")


@pytest.mark.slow
def test_the_format_of_a_report_follows_its_suffix(tmp_path):
    result = shutil.copy(DATA / "result-v1.json", tmp_path)
    for name, start in (("r.csv", "benchmark,scope"), ("r.md", "**A step"), ("r.txt", "torch 2")):
        assert xbench_command("report", result, "--output", tmp_path / name).returncode == 0
        assert (tmp_path / name).read_text().startswith(start)
    assert_refused(xbench_command("report", result, "--format", "cvs"), "did you mean 'csv'")
    assert_refused(
        xbench_command("report", result, "--format", "csv", "--output", result), "overwrite"
    )


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm-256color", "NO_COLOR": "", **env}
    with subprocess.Popen([*XBENCH, *map(str, arguments)], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        try:
            while data := os.read(ours, 4096):
                shown += data
        except OSError:  # the terminal has closed
            os.close(ours)
    return shown.decode()


def test_colour_is_for_terminals_and_honours_no_color():
    result = DATA / "result-v1.json"
    assert "\x1b[31m" in on_a_terminal("report", result)
    assert "\x1b" not in on_a_terminal("report", result, NO_COLOR="1")
    assert "\x1b" not in xbench_command("report", result).stdout


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_below_the_table_so_far(tmp_path):
    arguments = [
        "--plugin",
        TOY,
        "--framework",
        "toy",
        "--rounds",
        20,
        "--output",
        tmp_path / "r.json",
    ]
    shown = on_a_terminal("run", written(tmp_path, TOY_SUITE), *arguments)
    assert "toy eager" in shown[: shown.rindex(" left")]


@pytest.mark.slow
def test_a_log_gets_the_first_ratio_and_ctrl_c_keeps_the_table(tmp_path):
    options = ["--plugin", TOY, "--framework", "toy,toy", "--rounds", "100"]
    command = [*XBENCH, "run", written(tmp_path, TOY_SUITE), *options]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, cwd=tmp_path) as running:
        first = next(line for line in running.stderr if line.startswith("so far: "))
        running.send_signal(signal.SIGINT)
        table, errors = running.communicate()
    assert "toy#2 ÷ toy" in first
    assert "toy#2 ÷ toy" in table
    assert (running.returncode, "--resume" in errors) == (130, True)


@pytest.mark.slow
def test_doctor_races_a_plugins_framework():
    finished = xbench_command("doctor", "--framework", "toy", "--plugin", TOY)
    assert finished.returncode == 0
    for phrase in ("toy against itself", "of 6 intervals hold 1", "smallest difference", "Verdict"):
        assert phrase in finished.stdout


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--no-index", "--target", tmp_path / "site", ROOT], check=True)
    for file in ("xbench/suites/cifar10.yaml", "xbench/suites/schema.json", "xbench_jax/py.typed"):
        assert (tmp_path / "site" / file).is_file()
    arguments = [
        "cifar10",
        "--framework",
        "torch",
        "--layer",
        "fc2",
        "--quick",
        "--output",
        "r.json",
    ]
    finished = xbench_command(
        "run", *arguments, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}
    )
    assert finished.returncode == 0
    (source,) = xbench.load_result(tmp_path / "r.json")["options"]["sources"]
    assert source == "cifar10"


@pytest.mark.slow
def test_eager_never_runs_under_a_compiled_label():
    with pytest.raises(xbench.InputError, match="TORCHDYNAMO_DISABLE"):
        xbench.run("dispatch", "torch:compile:env.TORCHDYNAMO_DISABLE=1")
