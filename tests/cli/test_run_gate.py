"""`xbench run --fail-above`, on gaps so large that no load on the machine can hide them."""

import numpy as np
import pytest

import xbench
from tests.support import TOY, assert_refused, find_row, written, xbench_command
from xbench.results.intervals import Intervals
from xbench.stats.intervals import Estimate

SUITE = "benchmarks: [{name: it, op: tanh, input: [8], train: false}]"
SLOW = "toy:env.FAULT=slow:label=slow"


def gate(folder, targets, *options):
    arguments = ["--framework", targets, "--plugin", TOY, "--fail-above", "10%", *options]
    return xbench_command("run", written(folder, SUITE), *arguments, "--output", folder / "r.json")


@pytest.mark.parametrize(
    ("targets", "effort", "status", "phrase"),
    [
        (f"toy,{SLOW}", "--rounds=5", 3, "1 row more than 10% slower"),
        (f"{SLOW},toy", "--rounds=5", 0, "The gate passes"),
        (f"toy,{SLOW}", "--quick", 4, "without --quick"),
        ("toy,toy:env.FAULT=wrong", "--rounds=2", 3, "no longer ok"),
    ],
)
@pytest.mark.slow
def test_a_run_ends_as_compare_does_on_its_result(targets, effort, status, phrase, tmp_path):
    finished = gate(tmp_path, targets, effort)
    again = xbench_command("compare", tmp_path / "r.json", "--fail-above", "10%")
    assert (finished.returncode, again.returncode) == (status, status)
    assert phrase in " ".join(finished.stdout.split())


@pytest.mark.slow
def test_a_row_that_is_in_doubt_is_retested_and_one_that_is_not_is_left(tmp_path, monkeypatch):
    suite = written(tmp_path, SUITE)
    options = {"plugin": TOY, "rounds": 2, "fail_above": "10%"}
    # Whatever the samples, these intervals lie across the threshold, and below it.
    for bounds, retest_from, rounds in (((0.5, 1.15), 2, 7), ((0.5, 1.05), None, 2)):
        monkeypatch.setattr(Intervals, "ratio", lambda *_, b=bounds, **__: Estimate(1.0, *b))
        result = xbench.run(suite, f"{SLOW},toy", **options)
        row = find_row(result.rows, target="toy")
        assert (row["retest_from"], len(row["samples"]), result.passed) == (
            retest_from,
            rounds,
            True,
        )


@pytest.mark.slow
def test_a_run_that_cannot_rule_out_a_slowdown_says_what_would(tmp_path, monkeypatch):
    monkeypatch.setattr(Intervals, "ratio", lambda *_, **__: Estimate(1.0, 0.5, 2.0))
    result = xbench.run(written(tmp_path, SUITE), "toy,toy", plugin=TOY, budget=5, fail_above="10%")
    assert result.passed is None
    assert "rounds would settle that: run again with a larger --budget" in result.reason


@pytest.mark.slow
def test_a_call_that_needs_far_more_memory_fails_a_gate_on_memory():
    def wasteful(x):
        return np.tile(x, (40, 1)).mean(0)

    x = np.ones(2**17)
    for contender, passed in ((wasteful, False), (lambda x: x.copy(), True)):
        result = xbench.race(
            [lambda x: x * 1, contender], args=(x,), quick=True, fail_above="memory=25%"
        )
        assert result.passed is passed, result.reason
    assert "--fail-above memory=25%" in result["command"]


def test_one_target_is_refused_before_it_is_measured(tmp_path):
    assert_refused(gate(tmp_path, "toy"), "--fail-above", "two")
    assert not (tmp_path / "r.json").exists()
