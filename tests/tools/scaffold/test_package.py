import subprocess
import sys

import pytest

from tests.support import assert_refused, other_environment, shell, written, xbench_command


@pytest.mark.slow
def test_the_package_installs_and_passes_its_own_tests(tmp_path):
    other_environment(tmp_path / "env")
    made = xbench_command("adapter", "new", "My-Chip2", "--output", "a folder", cwd=tmp_path)
    assert made.returncode == 0
    install = made.stderr.splitlines()[1]
    for command in (install.replace(" -e ", " "), "pytest 'a folder'"):
        finished = shell(command, tmp_path, tmp_path / "env")
        assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "2 passed" in finished.stdout
    lint = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select",
        "E,F,B",
        "--line-length",
        "100",
        "a folder",
    ]
    assert subprocess.run(lint, cwd=tmp_path).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["", "2fast", "a b", 'x"; import os', "../up", "a--b", "é", "a:b", "a\n"]
)
def test_a_name_that_would_not_stay_a_name(name, tmp_path):
    assert_refused(xbench_command("adapter", "new", name, cwd=tmp_path), "cannot name an adapter")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["torch", "TF", "dl"])
def test_a_name_that_is_taken(name, tmp_path):
    assert_refused(xbench_command("adapter", "new", name, cwd=tmp_path), "is taken")


@pytest.mark.slow
def test_nothing_is_overwritten(tmp_path):
    mine = written(tmp_path, "mine", "pyproject.toml")
    assert_refused(xbench_command("adapter", "new", "x", "--output", tmp_path), "overwrite")
    roundabout = tmp_path / "missing" / ".."
    assert_refused(xbench_command("adapter", "new", "x", "--output", roundabout), "overwrite")
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], "mine")
    assert_refused(xbench_command("adapter", "new", "x", "--output", mine), "cannot be written")
