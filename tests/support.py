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
