"""The fixture `race`, in pytest sessions of their own."""

import re
import subprocess
import sys
from itertools import combinations

import pytest

import xbench
from benchmarks.projects import commit
from tests.support import written

OPS = "import time\ndef act(x):\n    time.sleep({seconds})\n    return x + 1\n"
HEADER = """
import os, time
import numpy as np, pytest
from shop.ops import act

SMALL = {"args": (np.ones(4),), "threads": 1}
def quick(x):
    return x + 1
"""


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path, {"shop/__init__.py": "", "shop/ops.py": OPS.format(seconds=0.001)})
    written(tmp_path, OPS.format(seconds=0.05), "shop/ops.py")
    return tmp_path


def session(folder, tests, *arguments):
    """The output, and each test's outcome."""
    written(folder, tests, "test_speed.py")
    command = [sys.executable, "-m", "pytest", "-rA", "-p", "no:hypothesispytest", *arguments]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    found = re.findall(r"^(PASSED|FAILED|ERROR) test_speed.py::(\S+)", output, re.M)
    return output, {name: outcome for outcome, name in found}


@pytest.mark.slow
def test_a_test_fails_unless_its_rows_and_its_gate_pass(repo):
    tests = """
def test_faster(race):
    assert race(act, quick, rounds=4, fail_above="10%", **SMALL).passed is True
def test_slower(race):
    race({"old": quick, "new": act}, rounds=4, fail_above="10%", **SMALL)
def test_cannot_judge(race):
    race(act, quick, quick=True, fail_above="10%", **SMALL)
def test_wrong(race):
    race(quick, lambda x: x + 2, quick=True, **SMALL)
def test_bad_option(race):
    race(quick, quick, fail_above="ten", **SMALL)
def test_lone(race):
    race(act, fail_above="10%", **SMALL)
"""
    output, outcomes = session(repo, HEADER + tests, "--xbench-output", "kept")
    failing = ("test_slower", "test_cannot_judge", "test_wrong", "test_bad_option")
    assert outcomes == {"test_faster": "PASSED", **dict.fromkeys(failing, "FAILED")}, output
    assert re.search("SKIPPED.*give --xbench-against", output)
    assert "Traceback" not in output
    (table,) = re.findall(r"^=+ xbench =+\n(.*?)^=", output, re.M | re.S)
    assert re.search(r"^test_slower +forward +new .* slower +failed$", table, re.M)
    assert re.search(r"^test_wrong .* mismatch", table, re.M)
    kept = [xbench.load_result(file) for file in (repo / "kept").glob("*.json")]
    assert {result["suite"]["name"].partition("::")[2]: result.passed for result in kept} == {
        "test_faster": True,
        "test_slower": False,
        "test_cannot_judge": None,
        "test_wrong": None,
    }


@pytest.mark.slow
def test_a_lone_contender_is_raced_against_the_revision(repo):
    tests = """
def in_this_new_file(x):
    return act(x)
@pytest.mark.parametrize("code", [act, in_this_new_file, lambda x: act(x)], ids="abc")
def test_lone(race, code):
    race(code, rounds=4, fail_above="10%", **SMALL)
def test_pair(race):
    assert [t["id"] for t in race(act, quick, quick=True, **SMALL).targets] == ["act", "quick"]
"""
    output, outcomes = session(repo, HEADER + tests, "--xbench-against", "HEAD")
    assert outcomes["test_pair"] == "PASSED"
    assert (
        len(re.findall(r"^test_lone\[.\] +forward +change .* slower +failed$", output, re.M)) == 3
    ), output


@pytest.mark.slow
def test_a_function_of_the_test_file_is_looked_up_at_the_revision(repo):
    test = "def test_own(race):\n    race(quick, quick=True, **SMALL)\n"
    commit(repo, {"test_speed.py": HEADER.replace("x + 1", "x") + test})
    output, outcomes = session(repo, HEADER + test, "--xbench-against", "HEAD")
    assert outcomes == {"test_own": "FAILED"}
    assert "it is 2, not 1" in output


def test_servers_are_kept_between_tests_and_no_state_is(repo):
    tests = """
def noting(x):
    assert getattr(np, "left_by", os.getpid()) == os.getpid()
    np.left_by = os.getpid()
    open("servers", "a").write(f"{os.getppid()} {os.environ.get('CHOICE')}\\n")
    return x
@pytest.mark.parametrize("choice", ["a", "a", "b"])
def test_it(race, choice, monkeypatch):
    monkeypatch.setenv("CHOICE", choice)
    race(noting, quick=True, **SMALL)
"""
    output, outcomes = session(repo, HEADER + tests)
    assert list(outcomes.values()) == ["PASSED"] * 3, output
    servers = set((repo / "servers").read_text().splitlines())
    assert sorted(server.split()[1] for server in servers) == ["a", "b"]


@pytest.mark.slow
def test_under_xdist_a_race_runs_alone_and_is_in_the_one_table(repo):
    tests = """
@pytest.fixture(autouse=True)
def noted(request):
    start = time.monotonic()
    yield
    open("spans", "a").write(f"{start} {time.monotonic()} {request.node.name}\\n")
@pytest.mark.parametrize("n", range(4))
def test_race(race, n):
    race(quick, quick, quick=True, **SMALL)
@pytest.mark.parametrize("n", range(8))
def test_other(n):
    time.sleep(0.1)
"""
    output, outcomes = session(repo, HEADER + tests, "-n", "2")
    assert list(outcomes.values()) == ["PASSED"] * 12, output
    assert len(re.findall(r"^test_race\[\d\] +forward", output, re.M)) == 4
    spans = sorted(
        (float(a), float(b), name)
        for a, b, name in map(str.split, (repo / "spans").read_text().splitlines())
    )
    for (_, end, name), (start, _, later) in combinations(spans, 2):
        assert end <= start or "race" not in name + later


def test_a_project_without_races_imports_nothing_more(tmp_path):
    tests = """
import sys
def test_it():
    assert {m for m in sys.modules if m.startswith("xbench")} == {"xbench", "xbench.pytest_plugin"}
    assert {"numpy", "pydantic", "rich"}.isdisjoint(sys.modules)
"""
    alone = ("--disable-plugin-autoload", "-p", "xbench.pytest_plugin")
    output, outcomes = session(tmp_path, tests, *alone)
    assert outcomes == {"test_it": "PASSED"}, output
    assert " xbench =" not in output
