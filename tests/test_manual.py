"""The manual's commands and programs, taken from its pages and run."""

import filecmp
import re
import shlex
import shutil
from textwrap import indent

import numpy as np
import pytest
import yaml
from onnx import TensorProto, helper, numpy_helper, save
from typer.main import get_command

from benchmarks.projects import commit, git
from tests.support import DATA, PAGES, ROOT, other_environment, shell, written
from xbench.cli import app

TUTORIAL = ROOT / "docs" / "write-an-adapter.md"
GATING = ROOT / "docs" / "gate-a-change.md"
JOBS = [
    ROOT / link
    for link in re.findall(r"^\| \[.*?\]\((.*?)\)", (ROOT / "README.md").read_text(), re.M)
]
FINISHED = ROOT / "examples" / "xbench-mlx"
# On a line of its own, or alone in a table's cell. A synopsis has "...".
COMMAND = re.compile(
    r"^ {4}((?:xbench|python3?|pip|make|\S+/bin/\w+) [^\n]*)$|\| `((?:xbench|make) [^`]+)` \|", re.M
)
MODELS = """
from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.ReLU())
"""
# What the pages' programs take as given.
IN_ALL = """
import functools, xbench
xbench.run = functools.partial(xbench.run, rounds=1)
"""
IN_TORCH = """
import torch, my_models
model, loss_fn = my_models.build(), torch.nn.functional.mse_loss
loader = [(torch.ones(2, 3, 8, 8), torch.ones(2, 2, 1, 1))]
"""
IN_KERAS = """
import keras, tensorflow as tf
keras_model, loss_fn = keras.Sequential([keras.layers.Dense(2)]), keras.losses.MeanSquaredError()
dataset = [(tf.ones((2, 3)), tf.ones((2, 2)))]
"""
PRINTS = {
    "xbench doctor": ("torch 2.", "Load", "of 6 intervals hold 1", "smallest difference", "Verdict")
}
VERDICTS = {"The gate passes": 0, "The gate fails": 3, "The gate cannot judge": 4}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    text = re.sub(
        r"^```(\w*)\n.*?^```",
        lambda m: indent(m[0], " " * 4) * (m[1] == "sh"),
        page.read_text(),
        flags=re.S | re.M,
    )
    found = (a or b for a, b in COMMAND.findall(text))
    return [command for command in found if "..." not in command]


def shrunk(command):
    words = shlex.split(command, comments=True)
    if words[:2] == ["xbench", "run"]:
        words += ["--batch", "1", *([] if "--quick" in words else ["--rounds", "1"])]
        words += [] if "--phase" in words else ["--phase", "forward"]
        words += ["--layer", "1"] if {"--whole", "--host-profile"}.isdisjoint(words) else []
        words += [] if "--framework" in words else ["--framework", "torch"]
    if words[0] == "make":  # these are what runs this test, or take minutes
        words += ["--dry-run", "--always-make", "--directory", str(ROOT)]
    if "pip" in words[:3]:  # there is no index, so pins become the versions that are here
        words = [re.sub(r"^\.(?=\[|$)", str(ROOT), word).partition("==")[0] for word in words]
        words += ["--dry-run"]
    if words[:3] == ["python3", "-m", "venv"]:  # the desk has one of that name
        words[3] = "new-env"
    if words[:2] == ["xbench", "race"]:
        words += ["--quick"]
    if words[:2] == ["xbench", "explain"] and "race.json" not in words:  # a race has no layers
        words += [] if "--layer" in words else ["--layer", "loss"]
    if words[:2] == ["xbench", "bisect"]:
        words += ["--rounds", "2", "--batch", "1", "--inference"]
    if words[:2] == ["xbench", "tune"]:
        words += ["--budget", "1"]
    return shlex.join(words)


@pytest.fixture
def desk(tmp_path):
    """A folder with the files that the manual speaks of."""
    other_environment(tmp_path / "env")
    (tmp_path / "old-env").symlink_to(tmp_path / "env")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "nightly").mkdir()
    for name in ("result", "old", "new", "both", "nightly/1", "nightly/2"):
        shutil.copy(DATA / "result-v1.json", tmp_path / f"{name}.json")
    written(tmp_path, "benchmarks: [{op: dense, input: [8], units: 4}]")
    written(tmp_path, MODELS, "my_models.py")
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 4]) for name in "xy")
    weight = numpy_helper.from_array(np.eye(4, dtype=np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weight]
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    save(model, tmp_path / "model.onnx")
    git(tmp_path, "tag", "v1.0", commit(tmp_path, {".gitignore": "*env\n"}))
    commit(tmp_path, {})
    return tmp_path


def assert_runs(command, desk):
    finished = shell(command, desk, desk / "env")
    said, status = finished.stdout + finished.stderr, 0
    if "--fail-above" in command:
        (status,) = (status for verdict, status in VERDICTS.items() if verdict in said)
    assert finished.returncode == status, f"{command}\n{said}"
    assert "Traceback" not in finished.stderr
    return finished.stdout


# The example reports' commands are those of `make reports`, which take minutes at any batch.
MANUAL = [page for page in PAGES if page != TUTORIAL and page.parent.name != "reports"]


@pytest.mark.parametrize("page", [p for p in MANUAL if commands(p)], ids=lambda page: page.name)
@pytest.mark.slow
def test_commands(page, desk):
    # There is no index here. tests/tools/bisect has releases of its own.
    for command in (command for command in commands(page) if "--package" not in command):
        printed = assert_runs(shrunk(command), desk)
        assert all(phrase in printed for phrase in PRINTS.get(command, ())), printed


@pytest.mark.parametrize("page", [p for p in MANUAL if blocks(p, "python")], ids=lambda p: p.name)
@pytest.mark.slow
def test_programs(page, desk):
    for program in blocks(page, "python"):
        given = IN_KERAS if "keras" in program else IN_TORCH if "model" in program else ""
        written(desk, IN_ALL + given + program, "program.py")
        assert_runs("python program.py", desk)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.name)
def test_commands_have_valid_arguments(page):
    """The quick tier's share of `test_commands`."""
    for program, *words in (shlex.split(command, comments=True) for command in commands(page)):
        if program.endswith("xbench") and "--help" not in words:
            command = get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            assert command.make_context(program, words).args == []


@pytest.mark.slow
def test_the_pytest_example_runs_both_races(desk):
    example = blocks(GATING, "python")[0].replace("fail_above=", "quick=True, fail_above=")
    written(desk, example, "test_speed.py")
    said = shell("python -m pytest test_speed.py --xbench-against main", desk, desk / "env").stdout
    assert re.search(r"^test_rewrite +forward +by_topk .* cannot judge$", said, re.M), said
    assert re.search(r"^test_model +step +change .* cannot judge$", said, re.M)


@pytest.mark.slow
def test_the_workflow_fails_a_slow_pull_request_and_posts_its_table(desk):
    slower = MODELS + "import time\nnn.ReLU.forward = lambda _, x: time.sleep(0.2) or x.relu()\n"
    git(desk, "switch", "--create", "change")
    commit(desk, {"my_models.py": slower})
    git(desk, "switch", "--detach", "main")
    git(desk, "merge", "--no-ff", "change")
    (workflow,) = map(yaml.safe_load, blocks(GATING, "yaml"))
    checkout, *_, measure, post = workflow["jobs"]["speed"]["steps"]
    git(desk, "clone", f"--depth={checkout['with']['fetch-depth']}", desk.as_uri(), "job")
    runner = f"export RUNNER_TEMP={desk} GITHUB_STEP_SUMMARY={desk}/summary.md; "
    for step in (measure, post):
        finished = shell(runner + step["run"], desk / "job", desk / "env")
        assert finished.returncode == 3, finished.stderr
    assert "| **race forward" in (desk / "summary.md").read_text()


@pytest.mark.parametrize("page", JOBS, ids=lambda page: page.name)
def test_a_job_starts_with_a_command_and_its_output(page):
    opening = r"# .*\n\n(( {4}.*\n)+|```sh\n[^`]+```\n)\n```\n[^`]*\d [mµ]?s\b"
    assert re.match(opening, page.read_text())


def test_make_run_installs_only_torch_and_jax(tmp_path):
    planned = shell(shrunk("make run"), tmp_path, tmp_path).stdout
    assert re.findall(r"pip install .* (\S+)$", planned, re.M) == ['".[torch,jax]"']


def test_every_command_with_an_expected_output_is_in_the_manual():
    assert PRINTS.keys() <= {command for page in MANUAL for command in commands(page)}


@pytest.mark.slow
def test_the_tutorial_as_written(desk):
    pytest.importorskip("mlx")
    steps = [line for block in blocks(TUTORIAL, "sh") for line in block.splitlines()]
    printed = [assert_runs(step, desk) for step in steps]
    assert re.search(r"^conv1 .*\d [mµ]?s", printed[2], re.M), "three commands, and a row"
    assert "conforms" in printed[-3]
    assert "unsupported" not in printed[-1]
    assert filecmp.dircmp(desk / "xbench-mlx/xbench_mlx", FINISHED / "xbench_mlx").left_only == []


def test_the_tutorial_quotes_its_package_which_is_short():
    source = {file: file.read_text() for file in FINISHED.rglob("*.py")}
    for quoted in blocks(TUTORIAL, "python"):
        assert any(quoted in text for text in source.values()), quoted
    adapter = [text for file, text in source.items() if file.parent.name == "xbench_mlx"]
    assert sum(text.count("\n") for text in adapter) < 150
