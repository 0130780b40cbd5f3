"""The command's newer ways to give arguments, with real workers. NumPy starts them quickly."""

import json

import pytest

import xbench
from tests.support import assert_refused, written, xbench_command

pytestmark = pytest.mark.slow
OPS = """\
import numpy as np

from .settings import Settings
from shop.helpers import top


def old(x, settings, k):
    assert isinstance(settings, Settings)
    return np.sort(x)[-k:] * settings.scale


def new(x, settings, k):
    from . import lazily
    return np.sort(top(x, k)) * settings.scale + lazily.ZERO


def backwards(x, settings, k):
    return old(x, settings, k)[::-1]


def make(n):
    return np.random.standard_normal(n), Settings(2.0)


def broken():
    return {}["x"]


def dies():
    import os
    os._exit(3)


def same(expected, got):
    return np.allclose(np.sort(expected), np.sort(got))
"""
SETTINGS = """\
from dataclasses import dataclass

@dataclass
class Settings:
    scale: float
"""
FILES = {
    "__init__.py": "",
    "helpers.py": "import numpy as np\ndef top(x, k):\n    return np.partition(x, -k)[-k:]\n",
    "core/__init__.py": "",
    "core/lazily.py": "ZERO = 0\n",
    "core/settings.py": SETTINGS,
    "core/ops.py": OPS,
}
SOURCE = "src/shop/core/ops.py"
SWEEP = ["--args", f"{SOURCE}:make", "--arg", "k=5", "--sweep", "n=64,256", "--threads", 1]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "src/shop/core").mkdir(parents=True)
    for name, text in FILES.items():
        written(tmp_path / "src/shop", text, name)
    return tmp_path


def race(project, names, *options):
    sources = [f"{SOURCE}:{name}" for name in names]
    return xbench_command("race", *sources, *options, "--output", "a.json", cwd=project)


def test_a_sweep_of_functions_in_a_package_says_what_agreed_and_resumes(project):
    finished = race(project, ["old", "new"], *SWEEP, "--rounds", 2)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "Checked: in 1 output, new agrees with the baseline exactly." in finished.stdout
    result = xbench.load_result(project / "a.json")
    assert [(row["benchmark"], row["output_shape"], bool(row["ratio"])) for row in result.rows] == [
        (f"race[n={n}]", [5], is_rival) for n in (64, 256) for is_rival in (False, True)
    ]
    document = json.loads((project / "a.json").read_text())
    assert {target["framework"] for target in document["targets"]} == {"numpy"}
    assert xbench_command("report", "a.json", "--output", "a.html", cwd=project).returncode == 0
    written(
        project, json.dumps(document | {"complete": False, "rows": document["rows"][:2]}), "a.json"
    )
    finished = xbench_command("run", "--resume", project / "a.json")
    assert finished.returncode == 0, finished.stderr
    rows = xbench.load_result(project / "a.json").rows
    assert [len(row["samples"]) for row in rows] == [2] * 4
    assert rows[0]["samples"] == document["rows"][0]["samples"]


def test_the_comparison_that_a_mismatch_names_lets_it_pass(project):
    finished = race(project, ["old", "backwards"], *SWEEP, "--quick")
    assert (finished.returncode, "--compare-by" in finished.stdout) == (1, True)
    finished = race(
        project, ["old", "backwards"], *SWEEP, "--quick", "--compare-by", f"{SOURCE}:same"
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert {row["check"] for row in xbench.load_result(project / "a.json").rows} == {"custom"}


def test_a_sweep_runs_on_a_cluster(project):
    finished = race(project, ["old", "new"], *SWEEP, "--quick", "--ray", "local")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    rows = xbench.load_result(project / "a.json").rows
    assert [(row["status"], bool(row["node"])) for row in rows] == [("ok", True)] * 4


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--args", f"{SOURCE}:broken"], ["ops.py:26", "KeyError"]),
        (["--args", f"{SOURCE}:dies"], ["--args", "crashed"]),
        (["--args", f"{SOURCE}:make"], ["--args", "'n'"]),
        (["--args", f"{SOURCE}:mkae"], ["did you mean 'make'"]),
        ([*SWEEP, "--compare-by", f"{SOURCE}:sane"], ["did you mean 'same'"]),
    ],
)
def test_bad_functions_are_refused(project, options, phrases):
    assert_refused(race(project, ["old", "new"], *options), *phrases)
    assert not (project / "a.json").exists()
