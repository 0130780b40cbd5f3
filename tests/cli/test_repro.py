"""`xbench repro`, from a real run to a script that runs where xbench cannot be imported."""

import ast
import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import DATA, assert_refused, xbench_command
from xbench.errors import InputError
from xbench.results.storage import read_document
from xbench.tools.repro.choice import chosen_row

REAL = DATA / "result-v1.json"
NASTY = "a\"\"\"'''\\ coding: utf-7 {x} <script>"
SUITE = {
    "batch": 2,
    "benchmarks": [
        {
            "name": NASTY,
            "input": [6],
            "layers": [
                {"op": "dense", "name": "fc", "units": 4},
                {"name": "block", "layers": [{"op": "relu", "name": NASTY}, "tanh"]},
            ],
        }
    ],
}
PLUGIN = """
import os
from functools import wraps

from xbench.plugin import hookimpl

SEEN = set()


def announce():
    if not SEEN:
        SEEN.add(1)
        import torch

        started_with = open("/proc/self/environ").read() if os.path.exists("/proc") else "TOP_PAD"
        print("mine", os.environ["COLOUR"], torch.get_num_threads(), "TOP_PAD" in started_with)


def spare():
    raise NotImplementedError


@hookimpl
def xbench_kernels(framework):
    from xbench_torch import kernels

    @wraps(kernels.relu)
    def relu(x):
        announce()
        return kernels.relu(x)

    return {"relu": relu}
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repro")
    (folder / "suite.yaml").write_text(json.dumps(SUITE))
    (folder / "mine.py").write_text(PLUGIN)
    target = "torch:plugin=mine.py:threads=1:env.COLOUR=it's"
    options = ["--framework", target, "--quick", "--whole", "block", "--output", "r.json"]
    finished = xbench_command("run", "suite.yaml", *options, cwd=folder)
    assert finished.returncode == 0, finished.stderr
    return folder / "r.json"


def edited(result, path, edit):
    document = json.loads(result.read_text())
    edit(document)
    path.write_text(json.dumps(document))
    return path


def run_alone(script):
    """Beside modules that stand in the way of xbench's own."""
    for name in ("xbench", "xbench_torch", "xbench_jax"):
        (script.parent / f"{name}.py").write_text("raise ImportError")
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    finished = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=environment, timeout=300
    )
    assert finished.returncode == 0, finished.stderr
    *before, last = finished.stdout.splitlines()
    assert float(re.fullmatch(r"(\S+) ms per call", last)[1]) > 0
    return before


@pytest.mark.slow
def test_a_whole_network_runs_with_its_plugin_and_settings_and_names_stay_text(result, tmp_path):
    def edit(document):
        document["options"].update(cold_cache=True, data="batch.npz")
        document["machine"]["cpu"] = "x\nraise SystemExit(7)\rraise SystemExit(8)"

    script = tmp_path / "step.py"
    finished = xbench_command(
        "repro", edited(result, tmp_path / "r.json", edit), "--output", script
    )
    assert finished.returncode == 0, finished.stderr
    assert "real data" in finished.stderr
    assert run_alone(script) == ["mine it's 1 True"]
    text = script.read_text()
    assert "adapter.step(" in text
    assert "prelude=" in text
    assert "spare" not in text
    assert "<script>" in text
    assert "<script>" not in ast.unparse(ast.parse(text))


@pytest.mark.slow
def test_a_group_gets_its_own_row(result):
    finished = xbench_command("repro", result, "--layer", "block", "--phase", "backward")
    assert finished.returncode == 0, finished.stderr
    assert "def tanh" in finished.stdout
    assert "def dense" not in finished.stdout
    assert "adapter.backward(" in finished.stdout


@pytest.mark.slow
def test_a_layer_of_a_saved_result_is_short_and_this_process_loads_no_framework(tmp_path):
    script = tmp_path / "fc1.py"
    arguments = ["--layer", "fc1", "--framework", "jax", "--output", script]
    finished = xbench_command("repro", REAL, *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert finished.returncode == 0, finished.stderr
    imported = set(re.findall(r"\| +([\w.]+)$", finished.stderr, re.M))
    assert "xbench.tools.repro.request" in imported
    assert not imported & {"torch", "jax", "tensorflow"}
    text = script.read_text()
    assert "normal((128, 2048))" in text
    assert "'PJRT_NPROC': '2'" in text
    assert len(text.splitlines()) < 250 and ">>>" not in text
    for unused in ("conv", "vjp", "feeder", "tensorfloat32", "CACHE_DIR", "xbench-repro"):
        assert unused not in text
    assert run_alone(script) == []


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ((None, None, None, "jax"), (None, "step", "jax")),
        (("cifar10", None, "forward", "pytorch"), (None, "forward", "torch")),
        ((None, "conv2", None, "torch"), ("conv2", "forward", "torch")),
        (("1", "4", "backward", "JAX"), ("conv2", "backward", "jax")),
    ],
)
def test_the_row_that_is_meant(asked, expected):
    row = chosen_row(read_document(REAL), *asked)
    assert (row["layer"], row["phase"], row["target"]) == expected


@pytest.mark.parametrize(
    ("asked", "phrase"),
    [
        ((None, "conv2", None, None), r"several targets fit \(torch, jax\).*--framework"),
        ((None, "conv2", None, "tf"), "unknown target 'tf'"),
        ((None, "conv*", None, "jax"), r"several layers fit \(conv1, conv2, conv3\)"),
        ((None, "conv7", None, "jax"), "unknown layer"),
        ((None, "conv2", "step", "jax"), "no such row"),
        ((None, "conv2", "forward,backward", "jax"), "several phases"),
        (("mnist", None, None, "jax"), "unknown benchmark"),
    ],
)
def test_a_row_that_is_not_there_or_not_alone_is_refused(asked, phrase):
    with pytest.raises(InputError, match=phrase):
        chosen_row(read_document(REAL), *asked)


def each_row(**changes):
    return lambda document: [row.update(changes) for row in document["rows"]]


def setting(**changes):
    return lambda document: document["targets"][0]["settings"].update(changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "phrase"),
    [
        (each_row(status="unsupported", message="no kernel"), "no kernel"),
        (each_row(key="0"), "would not compute what the row did"),
        (setting(python="gone/bin/python"), "gone/bin/python, cannot be run"),
        (setting(plugin="gone.py"), "no such plugin file"),
        (setting(threads="1]; import os #"), "damaged"),
    ],
)
def test_a_result_that_cannot_be_followed_is_refused(tmp_path, edit, phrase):
    edited(REAL, tmp_path / "r.json", edit)
    arguments = ["--layer", "fc1", "--framework", "torch", "--output", "x.py"]
    assert_refused(xbench_command("repro", "r.json", *arguments, cwd=tmp_path), "r.json", phrase)
    assert not (tmp_path / "x.py").exists()


@pytest.mark.slow
def test_the_result_is_not_overwritten(result):
    assert_refused(xbench_command("repro", result, "--output", result), "overwrite")
