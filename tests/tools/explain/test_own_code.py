"""`explain`, `tune` and `repro` on races, with the real frameworks."""

import os
import subprocess
import sys
import time

import pytest

import xbench
from tests.support import XBENCH, assert_refused, find_row, wait_until, written, xbench_command
from xbench.results.storage import read_document

pytestmark = pytest.mark.slow
TORCH = """\
import time

import torch
from torch import nn


class Sleepy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(0.2)  # <script>backward
        return gradient * 2


def doubled(x):
    from helper import TWO
    return x * TWO


def by_rows(x):
    peak = x.abs().max().item()  # waits
    return torch.stack([row * 2 for row in x]) + 0 * peak  # loop


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.middle, self.first = middle, nn.Linear(8, 8)

    def forward(self, x):
        h = self.first(x)  # first
        return self.middle(h)


def plain():
    return Net(doubled)


def sleepy():
    return Net(Sleepy.apply)


def looped():
    return Net(by_rows)


def broken(x):
    y = x.sin()  # sine
    print(end="")  # break
    return y.cos()
"""
JAX = """\
import jax
import jax.numpy as jnp
from flax import nnx


class Net(nnx.Module):
    def __init__(self):
        self.first = nnx.Linear(64, 64, rngs=nnx.Rngs(0))

    def __call__(self, x):
        h = self.first(x)  # first
        h = jnp.sort(h)  # sort
        h = jnp.tanh(h)  # tanh
        return own_gradient(jnp.exp(h))  # exp


@jax.custom_vjp
def own_gradient(x):
    return x


def backward(saved, gradient):
    return (gradient + 0 * jnp.cumsum(gradient, 1),)  # backward


own_gradient.defvjp(lambda x: (x, None), backward)


def build():
    return Net()


def on_host(x):
    scale = float(jnp.abs(x).max())  # waits
    return jax.jit(lambda y: y * 2)(x) / scale  # retrace
"""


def number(text, mark):
    return next(n for n, line in enumerate(text.splitlines(), 1) if line.endswith(mark))


def line_at(row, text, mark):
    return find_row(row["lines"], line=number(text, mark))


def race(folder, *arguments):
    given = ("race", *arguments, "--threads", 1, "--output", "race.json")
    finished = xbench_command(*given, cwd=folder)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def explained(folder, *arguments):
    finished = xbench_command(
        "explain", "race.json", *arguments, "--output", "why.json", cwd=folder
    )
    assert finished.returncode == 0, finished.stderr
    return " ".join(finished.stdout.split()), read_document(folder / "why.json")["rows"]


def script_output(folder, *arguments):
    """The script runs in another folder, where xbench cannot be imported."""
    finished = xbench_command("repro", "race.json", *arguments, "--output", "r.py", cwd=folder)
    assert finished.returncode == 0, finished.stderr
    (blocked := folder / "blocked").mkdir(exist_ok=True)
    written(blocked, "raise ImportError", "xbench.py")
    script = (folder / "r.py").read_text().replace("seconds=3.0", "seconds=0.1")
    ran = subprocess.run(
        [sys.executable, written(blocked, script, "r.py")],
        cwd=blocked,
        env={**os.environ, "PYTHONPATH": str(blocked)},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert "xbench_" not in script
    return [line.removesuffix(" ms per call").rpartition(": ") for line in ran.stdout.splitlines()]


@pytest.fixture(scope="module")
def torch_race(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    written(folder, TORCH, "model.py")
    written(folder, "TWO = 2\n", "helper.py")
    contenders = ("model.py:plain", "model.py:sleepy", "model.py:looped")
    race(folder, *contenders, "--input", 8, "--batch", 512, "--rounds", 3)
    return folder


def test_torch_by_line_forward_and_backward(torch_race):
    printed, rows = explained(torch_race)
    sleepy = find_row(rows, target="sleepy", phase="step")
    first, cause = sleepy["lines"][0], sleepy["findings"][0]
    place = {"file": str(torch_race / "model.py"), "line": number(TORCH, "<script>backward")}
    assert place.items() <= first.items() and first["backward_seconds"] == first["seconds"]
    assert place.items() <= cause.items() and cause["cause"]
    assert sum(line["seconds"] for line in sleepy["lines"]) == pytest.approx(sleepy["seconds"], 0.2)

    layer = line_at(find_row(rows, target="plain", phase="step"), TORCH, "# first")
    assert 0 < layer["backward_seconds"] < layer["seconds"] and layer["calls"] == 1
    assert {"aten::addmm", "aten::mm"} <= {kernel["name"] for kernel in layer["kernels"]}

    loop = line_at(find_row(rows, target="looped", phase="forward"), TORCH, "# loop")
    assert loop["calls"] == 512 and find_row(loop["kernels"], name="aten::mul")["calls"] == 512
    assert "inside a Python loop" in printed and "waits for a value on the host once" in printed

    for name in ("html", "markdown"):
        page = xbench_command("report", "why.json", "--format", name, cwd=torch_race).stdout
        assert "&lt;script&gt;backward" in page and "<script>backward" not in page


@pytest.mark.parametrize("command", ["explain", "tune", "repro"])
@pytest.mark.parametrize("file", ["model.py", "helper.py"])
def test_changed_or_moved_source_is_refused(torch_race, command, file):
    """helper.py is imported only when the model is called."""
    path = torch_race / file
    text = path.read_text()
    try:
        path.write_text(f"\n{text}")
        edited = xbench_command(command, "race.json", cwd=torch_race)
        path.unlink()
        moved = xbench_command(command, "race.json", cwd=torch_race)
    finally:
        path.write_text(text)
    assert_refused(edited, "race.json", f"{file} has been edited")
    assert_refused(moved, "race.json", f"{file} has been moved or deleted")


def test_a_script_times_every_contender_or_one(torch_race):
    times = {name: float(ms) for name, _, ms in script_output(torch_race)}
    assert list(times) == ["plain", "sleepy", "looped"] and times["sleepy"] >= 200
    ((name, _, ms),) = script_output(torch_race, "--framework", "sleepy", "--phase", "forward")
    assert not name and float(ms) > 0


def test_torch_compile_names_fused_lines_and_graph_breaks(tmp_path):
    written(tmp_path, TORCH, "model.py")
    race(tmp_path, "model.py:broken@torch:compile", "--input", 4096, "--inference", "--quick")
    printed, (row,) = explained(tmp_path)
    assert line_at(row, TORCH, "# sine")["kernels"][0]["name"].startswith("cpp_fused_sin")
    assert f"model.py:{number(TORCH, '# break')} in broken@torch:compile breaks the" in printed


@pytest.mark.parametrize("target", ["jax", "jax:eager"])
def test_jax_by_line(tmp_path, target):
    (folder := tmp_path / "ünï").mkdir()
    written(folder, JAX, "model.py")
    race(folder, f"model.py:build@{target}", "--input", 64, "--batch", 512, "--quick")
    _, rows = explained(folder)
    step, forward = (find_row(rows, phase=phase) for phase in ("step", "forward"))
    sort = line_at(step, JAX, "# sort")
    assert sort["file"] == str(folder / "model.py") and sort["text"].endswith("# sort")
    assert 0 < sort["backward_seconds"] < sort["seconds"]
    assert any(kernel["name"].startswith("sort") for kernel in sort["kernels"])
    own = line_at(step, JAX, "# backward")
    assert own["backward_seconds"] == own["seconds"] > 0
    fused = [other["line"] for other in line_at(forward, JAX, "# tanh")["fused_with"]]
    assert fused == ([number(JAX, "# exp")] if target == "jax" else [])
    assert len(script_output(folder)) == 1


def test_jax_waits_and_retraces(tmp_path):
    written(tmp_path, JAX, "model.py")
    given = (
        "model.py:on_host@jax",
        "--input",
        8,
        "--inference",
        "--quick",
        "--output",
        "race.json",
    )
    assert "recompiled inside the clock" in xbench_command("race", *given, cwd=tmp_path).stdout
    _, (row,) = explained(tmp_path)
    topics = {finding["topic"]: finding.get("line") for finding in row["findings"]}
    assert (topics["wait"], topics["compile"]) == (number(JAX, "# waits"), number(JAX, "# retrace"))


def test_two_revisions(tmp_path):
    def git(*words):
        identity = ("-c", "user.name=t", "-c", "user.email=t@example.org")
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    (tmp_path / "shop").mkdir()
    base = "import time\n\n\ndef f(x, k):\n    time.sleep(0.02)\n    return x * k\n"
    written(tmp_path / "shop", base, "ops.py")
    written(tmp_path / "shop", "from .ops import f\n", "model.py")
    written(tmp_path, "import numpy\n\ndef make(n):\n    return (numpy.ones(n),)\n", "given.py")
    git("init")
    git("add", ".")
    git("commit", "-m", "base")
    written(tmp_path / "shop", base.replace("k):\n", "k):\n    time.sleep(0.2)\n"), "ops.py")
    arguments = ("--args", "given.py:make", "--arg", "k=2", "--sweep", "n=4")
    race(tmp_path, "shop/model.py:f", "--against", "HEAD", *arguments, "--rounds", 3)
    printed, (old, new) = explained(tmp_path)
    assert "Cause: shop/ops.py:5 takes" in printed and printed.count("Cause") == 1
    assert (old["lines"][0]["file"], old["lines"][0]["line"]) == (str(tmp_path / "shop/ops.py"), 5)
    assert (old["lines"][0]["text"], new["lines"][0]["text"]) == (
        "time.sleep(0.02)",
        "time.sleep(0.2)",
    )
    times = {name: float(ms) for name, _, ms in script_output(tmp_path)}
    assert 20 <= times["base"] < 200 < times["change"]


def test_python_objects_and_the_notebook(tmp_path):
    def slow(x):
        time.sleep(0.05)
        return x + 1

    contenders = {"a": (slow, "numpy"), "b": (slow, "numpy")}
    result = xbench.race(contenders, input=(4,), rounds=3, threads=1, output=tmp_path / "r.json")
    found = xbench.explain(result)
    assert "lines" not in result.rows[0]
    assert found.rows[1]["lines"][0]["text"] == "time.sleep(0.05)"
    assert not any(finding["cause"] for finding in found.rows[1]["findings"])
    assert "time.sleep(0.05)" in found._repr_html_() and "time.sleep(0.05)" in repr(found)
    with pytest.raises(xbench.InputError, match="Python objects"):
        xbench.explain(tmp_path / "r.json")


FRAMEWORKS = """\
def keras_model():
    import keras
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.Dropout(0.1)])


def linen_model():
    from flax import linen
    return linen.Dense(3)


def equinox_model():
    import equinox, jax
    return equinox.nn.MLP(4, 3, 5, 1, key=jax.random.key(0))


def overwrites(x):
    return x.mul_(2).sin()


def squared(x):
    return x * x
"""


@pytest.mark.parametrize(
    "contender",
    [
        *("keras_model@tensorflow", "keras_model@jax", "keras_model@torch", "linen_model"),
        *("equinox_model", "overwrites", "squared@jax", "squared@tensorflow"),
    ],
)
def test_a_script_for_each_kind_of_code(tmp_path, contender):
    written(tmp_path, FRAMEWORKS, "mine.py")
    race(tmp_path, f"mine.py:{contender}", "--input", 4, "--quick", "--phase", "step")
    ((_, _, ms),) = script_output(tmp_path)
    assert float(ms) > 0


def test_another_framework_goes_down_to_kernels(tmp_path):
    written(tmp_path, FRAMEWORKS, "mine.py")
    race(tmp_path, "mine.py:keras_model@tensorflow", "--input", 4, "--quick", "--inference")
    printed, (row,) = explained(tmp_path)
    assert any("MatMul" in kernel["name"] for kernel in row["kernels"]) and "MatMul" in printed


TUNABLE = """\
import os
import pathlib
import time
import traceback

import torch


def scaled(image):
    # It hangs once the search has come to torch.compile.
    if os.environ.get("SIGN") and any("_dynamo" in f.filename for f in traceback.extract_stack()):
        pathlib.Path(os.environ["SIGN"]).touch()
        time.sleep(600)
    if not image.is_contiguous(memory_format=torch.channels_last):
        time.sleep(0.05)
    time.sleep(0.01)
    # Without oneDNN it would be faster still, and wrong.
    if torch.backends.mkldnn.enabled:
        time.sleep(0.01)
        return image * 2
    return image * 3
"""
TUNE = ("tune", "mine.py:scaled", "--input", "3,4,4", "--inference", "--threads", "1")


def test_tune_keeps_what_is_right_and_prints_lines_that_run(tmp_path):
    written(tmp_path, TUNABLE, "mine.py")
    finished = xbench_command(*TUNE, "--budget", 200, "--output", "race.json", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    tuning = read_document(tmp_path / "race.json")["targets"][1]["tuning"]
    assert [change["setting"] for change in tuning["kept"]] == ["layout=channels_last"]
    assert find_row(tuning["dropped"], setting="onednn=false")["text"].startswith("mismatch")
    assert not any("attention" in change["setting"] for change in tuning["dropped"])
    assert "Tuning makes scaled" in finished.stdout
    assert all(f"    {line}\n" in finished.stdout for line in tuning["program"])

    import torch

    exec("\n".join(tuning["program"]), names := {"torch": torch, "image": torch.ones(2, 3, 4, 4)})
    assert names["image"].is_contiguous(memory_format=torch.channels_last)
    assert [name for name, _, _ in script_output(tmp_path)] == ["scaled", "scaled-tuned"]


def test_a_killed_tune_keeps_its_best_so_far(tmp_path):
    written(tmp_path, TUNABLE, "mine.py")
    sign = tmp_path / "sign"
    process = subprocess.Popen(
        [*XBENCH, *TUNE, "--budget", "900", "--output", "race.json"],
        cwd=tmp_path,
        env={**os.environ, "SIGN": str(sign)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_until(sign.exists)
    finally:
        process.kill()
        process.wait()
    report = xbench_command("report", "race.json", cwd=tmp_path).stdout
    assert "not yet confirmed" in report and "torch.channels_last)" in report
    resumed = xbench_command("run", "--resume", "race.json", "--budget", 1, cwd=tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    assert find_row(read_document(tmp_path / "race.json")["rows"], target="scaled-tuned")["ratio"]


def test_tune_takes_a_result_and_python_objects(tmp_path):
    result = xbench.race([(lambda x: x + 1, "numpy")], input=(4,), quick=True, threads=1)
    tuned = xbench.tune(result, budget=5)
    assert [target["id"] for target in tuned.targets] == ["lambda@numpy", "lambda@numpy-tuned"]
    assert "Nothing that was tried beats" in tuned._repr_html_()
    assert xbench.explain(tuned).rows[1]["lines"]
    with pytest.raises(xbench.InputError, match="has settled --batch"):
        xbench.tune(result, batch=2)
    result.save(file := tmp_path / "r.json")
    assert_refused(xbench_command("tune", file), "Python objects", "xbench.tune")
