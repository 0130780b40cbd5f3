"""The gate on real repositories, as `--against` and the pytest fixture use it.

python -m benchmarks.pull_requests FOLDER PART...

function, model   20 runs of unchanged code and 20 with 30% more work, at --fail-above 10%
layouts           a change in a neighbouring module, by each way in and in each layout
pytest            the time of a test file with 10 small races
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from time import monotonic

from benchmarks.projects import commit, ops, shop
from benchmarks.shared import XBENCH
from xbench.results.storage import read_document

RUNS = 20
GATE = ("--fail-above", "10%")
SMALL_RACES = """\
import pytest, torch
from torch.nn import functional as F

PAIRS = [
    (lambda x: x * torch.sigmoid(x), F.silu),
    (lambda x: x.exp() / x.exp().sum(-1, keepdim=True), lambda x: x.softmax(-1)),
    (lambda x: x.sort(descending=True).values[:, :5], lambda x: x.topk(5).values),
    (lambda x: torch.where(x > 0, x, 0 * x), torch.relu),
    (lambda x: x.square().sum(-1).sqrt(), lambda x: x.square().sum(-1).sqrt()),
]


@pytest.mark.parametrize("size", [256, 1024])
@pytest.mark.parametrize("pair", PAIRS)
def test_rewrite(race, pair, size):
    race(*pair, args=(torch.randn(16, size),), fail_above="10%")
"""
LAYER = """\
from torch import nn

from shop.ops import act


class Net(nn.Linear):
    def forward(self, x):
        return act(super().forward(x))


def build():
    return Net(64, 64)
"""
AT_ONCE = "def act(x):\n    return x.tanh()\n"
BY_ROWS = "import torch\n\n\ndef act(x):\n    return torch.stack([row.tanh() for row in x])\n"
PACKAGE = '[project]\nname = "shop"\nversion = "1"\n'
PROGRAM = """\
import sys, xbench
from shop.model import build
result = xbench.race(build, against={base!r}, input=(64,), batch=256, fail_above="10%")
result.save({output!r})
sys.exit({{True: 0, False: 3, None: 4}}[result.passed])
"""
TEST = """\
from shop.model import build
def test_model(race):
    race(build, input=(64,), batch=256, fail_above="10%", output={output!r})
"""
BY_HAND = f"""\
import statistics, timeit, torch
layer, x, gradient = torch.nn.Linear(64, 64), torch.randn(256, 64), torch.randn(256, 64)
{AT_ONCE}
at_once = act
{BY_ROWS}
def forward(act):
    return act(layer(x))
def step(act):
    return torch.autograd.grad(forward(act), list(layer.parameters()), gradient)
def seconds(call, act):
    return statistics.median(timeit.repeat(lambda: call(act), number=1, repeat=20))
for call in (forward, step):
    print(statistics.median(seconds(call, act) / seconds(call, at_once) for _ in range(20)))
"""


def _run(command: Sequence[object], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)


def repeated_gates(folder: Path, name: str) -> None:
    repository, result = folder / name, folder / f"{name}.json"
    base, source = shop(repository, 10), "shop.model:" + {"model": "build"}.get(name, name)
    statuses, seconds = {10: Counter[int](), 13: Counter[int]()}, []
    for _ in range(RUNS):
        for repeats, counts in statuses.items():
            (repository / "shop/ops.py").write_text(ops(repeats))
            options = ["--against", base, "--input", "64", "--batch", "64", "--output", result]
            start = monotonic()
            status = _run([*XBENCH, "race", source, *options, *GATE], repository).returncode
            seconds.append(monotonic() - start)
            counts[status] += 1
            rows = [row for row in read_document(result)["rows"] if row["ratio"]]
            ratios = [f"{row['ratio']:.2f} in {len(row['samples'])} rounds" for row in rows]
            print(
                f"  {repeats} repeats: exit {status} in {seconds[-1]:.0f} s, {ratios}", flush=True
            )
    print(f"{name}: exits when unchanged {dict(statuses[10])}, with 30% more {dict(statuses[13])}")
    print(f"the median run took {median(seconds):.0f} s, and the longest {max(seconds):.0f} s")


def _environment_with(project: Path, folder: Path) -> Path:
    """A Python that has this one's packages, and the project installed editable."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    inherit = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (packages / "inherited.pth").write_text(inherit)
    python = folder / "bin/python"
    install = ["-m", "pip", "install", "--quiet", "--no-build-isolation", "--editable", project]
    _run([python, *install], project).check_returncode()
    return python


def layouts(folder: Path) -> None:
    by_hand = [_run([sys.executable, "-c", BY_HAND], folder).stdout.split() for _ in range(5)]
    true = [median(map(float, column)) for column in zip(*by_hand, strict=True)]
    print(f"by hand: {true[0]:.1f} forward, {true[1]:.1f} for the step; all: {by_hand}")
    for layout in ("flat", "src", "editable", "subfolder", "uncommitted"):
        repository, prefix = folder / layout, "src/" if layout in ("src", "editable") else ""
        files = {"shop/__init__.py": "", "shop/model.py": LAYER, "shop/ops.py": AT_ONCE}
        files = {prefix + name: text for name, text in files.items()}
        base = commit(repository, files | {"pyproject.toml": PACKAGE, "docs/index.md": ""})
        (repository / prefix / "shop/ops.py").write_text(BY_ROWS)
        if layout != "uncommitted":
            commit(repository, {})
        python, output = Path(sys.executable), folder / f"{layout}.json"
        if layout == "editable":
            python = _environment_with(repository, folder / "environment")
        # Whoever imports the project themselves must have it on their path.
        own_path = [] if layout == "editable" else ["env", f"PYTHONPATH={repository / prefix}"]
        start = repository / "docs" if layout == "subfolder" else repository
        (start / "gate.py").write_text(PROGRAM.format(base=base, output=str(output)))
        (start / "test_gate.py").write_text(TEST.format(output=str(output)))
        options = ["--against", base, "--input", "64", "--batch", "256", "--output", output]
        ways = {
            "command": [python, "-m", "xbench", "race", "shop.model:build", *options, *GATE],
            "Python": [*own_path, python, "gate.py"],
            "pytest": [*own_path, python, "-m", "pytest", "--xbench-against", base],
        }
        for way, command in ways.items():
            output.unlink(missing_ok=True)
            status = _run(command, start).returncode
            ratios = [row["ratio"] for row in read_document(output)["rows"] if row["ratio"]]
            shown = [f"{own:.1f} ({own / t - 1:+.0%})" for own, t in zip(ratios, true, strict=True)]
            print(f"{layout}, {way}: exit {status}, ratios {', '.join(shown)}", flush=True)


def small_races(folder: Path) -> None:
    (folder / "test_small.py").write_text(SMALL_RACES)
    start = monotonic()
    print(_run([sys.executable, "-m", "pytest", "-q", "--durations=10"], folder).stdout)
    print(f"10 small races took {monotonic() - start:.0f} s")


def main(name: str, *parts: str) -> None:
    for part in parts:
        folder = Path(name, part).resolve()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if part in ("function", "model"):
            repeated_gates(folder, part)
        else:
            {"layouts": layouts, "pytest": small_races}[part](folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
