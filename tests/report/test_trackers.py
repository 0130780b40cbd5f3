"""The formats of github-action-benchmark and Bencher."""

import json

import pytest

from tests.support import DATA, assert_refused, find_row, written, xbench_command

REAL = DATA / "result-v1.json"
NAME = "cifar10 conv1 forward on jax"


def reported(format, *results):
    finished = xbench_command("report", *results, "--format", format)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.fixture
def document():
    return json.loads(REAL.read_text())


def test_github_benchmark_has_an_entry_for_each_row_in_one_unit(document):
    entries = {entry["name"]: entry for entry in reported("github-benchmark", REAL)}
    row = find_row(document["rows"], layer="conv1", phase="forward", target="jax")
    assert len(entries) == len(document["rows"])
    assert entries[NAME]["value"] == pytest.approx(row["seconds"] * 1e9, rel=1e-5)
    for entry in entries.values():
        types = {key: type(value) for key, value in entry.items()}
        assert types == {"name": str, "unit": str, "value": float, "range": str, "extra": str}
        assert entry["unit"] == "ns"


def test_bencher_has_each_rows_latency_in_nanoseconds_with_its_interval(document):
    row = find_row(document["rows"], layer="conv1", phase="forward", target="jax")
    keys = {"value": "seconds", "lower_value": "seconds_low", "upper_value": "seconds_high"}
    expected = {key: pytest.approx(row[field] * 1e9, rel=1e-5) for key, field in keys.items()}
    assert reported("bencher", REAL)[NAME] == {"latency": expected}


def test_a_failed_row_is_left_out_and_a_name_is_never_used_twice(document, tmp_path):
    row = find_row(document["rows"], layer="conv1", phase="forward", target="jax")
    row.update(status="mismatch", seconds=None, samples=[])
    assert NAME not in reported("bencher", written(tmp_path, json.dumps(document), "r.json"))
    assert_refused(xbench_command("report", REAL, REAL, "--format", "bencher"), "two rows")
