"""Helpers that tests share."""

import os
import subprocess
import sys
import sysconfig
import time
import venv
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "reports" / "README.md"])
# For tests that compile hundreds of JAX programs: it halves their time.
QUICK_XLA = "--xla_backend_optimization_level=0"
# A later JAX aborts on this flag.
if find_spec("jax") and Version(version("jax")) < Version("0.11"):
    QUICK_XLA += " --xla_cpu_use_fusion_emitters=false"
XBENCH = [sys.executable, "-m", "xbench"]


def xbench_command(*arguments, cwd=None, env=None):
    return subprocess.run(
        [*XBENCH, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, "COLUMNS": "80", **(env or {})},
        timeout=900,
    )


def assert_refused(finished, *phrases):
    """Bad input: exit 2, a message with these phrases, no traceback and no data."""
    assert finished.returncode == 2, finished.stderr
    assert "Traceback" not in finished.stderr
    assert finished.stdout == ""
    for phrase in phrases:
        assert phrase in finished.stderr


PLUGINS = ROOT / "tests" / "plugins"
# A NumPy framework that starts at once, and can be made to fail in many ways.
TOY = PLUGINS / "toy.py"

TOY_SUITE = """
batch: 4
train: false
benchmarks:
  - {name: first, op: relu, input: [8]}
  - {name: second, op: tanh, input: [8]}
  - {name: third, op: dense, input: [8], units: 3}
"""


def written(folder, text, name="suite.yaml"):
    path = Path(folder, name)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def statuses(rows, target=None):
    return {row["layer"]: row["status"] for row in rows if target in (None, row["target"])}


def find_row(rows, **fields):
    (row,) = (row for row in rows if fields.items() <= row.items())
    return row


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def other_environment(folder, inherits=True):
    """A real virtual environment. One that inherits sees this one's packages behind its own.

    Returns its folder of packages."""
    venv.create(folder, symlinks=True)
    (packages,) = Path(folder).glob("lib/*/site-packages")
    if inherits:
        ours = sysconfig.get_path("purelib")
        written(packages, f"import site; site.addsitedir({ours!r})\n", "zz_inherited.pth")
        for tool in ("pip", "pytest", "xbench"):
            script = f'#!/bin/sh\nexec "{folder}/bin/python" -m {tool} "$@"\n'
            written(Path(folder, "bin"), script, tool).chmod(0o755)
    return packages


def shell(command, folder, environment):
    """Run a command line with that environment active, and with no index for pip."""
    variables = {
        "PATH": f"{environment}/bin:{os.environ['PATH']}",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this backwards: 0 turns isolation off
        "COLUMNS": "80",
    }
    return subprocess.run(
        command,
        shell=True,
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | variables,
        timeout=900,
    )
