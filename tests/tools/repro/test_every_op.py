"""Scripts run on the real frameworks, and compute exactly what xbench's own call does."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import QUICK_XLA
from xbench.ops import BUILTIN_OPS


def run_cases(folder, framework, mode, dtype="float32", only=""):
    helper = Path(__file__).with_name("every_case.py")
    finished = subprocess.run(
        [sys.executable, helper, framework, mode, dtype, only, folder],
        capture_output=True,
        text=True,
        env=os.environ | ({"XLA_FLAGS": QUICK_XLA} if framework == "jax" else {}),
        timeout=900,
    )
    assert finished.returncode == 0, finished.stderr
    report = json.loads(finished.stdout.splitlines()[-1])
    assert report["faults"] == {}
    return report


def imported_packages(script):
    nodes = list(ast.walk(ast.parse(script.read_text())))
    modules = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names


@pytest.mark.parametrize(
    ("framework", "mode"), [("torch", "eager"), ("jax", "compile"), ("tensorflow", "graph")]
)
@pytest.mark.slow
def test_every_op(tmp_path, framework, mode):
    ran = set(run_cases(tmp_path, framework, mode)["ran"])
    assert ran >= {*BUILTIN_OPS, "feed", "trained[optimizer=adamw]", "fed[feed=new]"}
    for script in tmp_path.glob("*.py"):
        assert imported_packages(script) == {framework, "numpy"}


@pytest.mark.slow
def test_every_op_in_onnxruntime(tmp_path):
    assert set(run_cases(tmp_path, "onnxruntime", "graph")["ran"]) >= {*BUILTIN_OPS, "feed"}
    for script in tmp_path.glob("*.py"):
        assert imported_packages(script) <= {"onnxruntime", "onnx", "numpy"}


@pytest.mark.parametrize(
    ("framework", "mode", "dtype"),
    [("torch", "eager", "mixed_bfloat16"), ("jax", "eager", "float64")],
)
@pytest.mark.slow
def test_other_modes_and_dtypes(tmp_path, framework, mode, dtype):
    only = "attention masked,avg_pool2d uneven same,trained*sgd*"
    assert len(run_cases(tmp_path, framework, mode, dtype, only)["ran"]) == 5
