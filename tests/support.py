"""Helpers that tests share."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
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
