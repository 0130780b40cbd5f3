import json
import os

import pandas
import pytest

import xbench
from tests.support import DATA, written
from xbench import InputError
from xbench.results.storage import new_result_path, write_atomically

STORED = DATA / "result-v1.json"
TEXT = STORED.read_text()


@pytest.mark.parametrize("stored", [STORED, DATA / "result-v1-timing-2.json"], ids=lambda p: p.name)
def test_a_stored_result_of_version_1_opens_whole(stored, tmp_path):
    result = xbench.load_result(stored)
    assert pandas.DataFrame(result["rows"]).groupby("target").size().to_dict() == {
        "jax": 32,
        "torch": 32,
    }
    result.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(stored.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_that_a_shell_saved_again_opens(encoding, tmp_path):
    assert len(xbench.load_result(written(tmp_path, TEXT.encode(encoding))).rows) == 64


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[:5000], "truncated"),
        ("", "not complete JSON"),
        ('{"rows": []}', "not an xbench result"),
        ("[" * 100_000, "not a JSON text"),
        (b"\xff\x00\x80", "not a JSON text"),
        (TEXT.replace('"version": 1', '"version": 2'), "upgrade xbench"),
        (TEXT.replace('"status":"ok"', '"status":"fine"', 1), "rows.0.status"),
        (TEXT.replace('"target":"jax"', '"target":"other"', 1), "rows.1: its target"),
    ],
    ids=range(8),
)
def test_a_bad_result_is_refused(content, cause, tmp_path):
    with pytest.raises(InputError, match=f"r.json.*{cause}"):
        xbench.load_result(written(tmp_path, content, "r.json"))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = written(tmp_path, "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(path, b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_default_names_stay_under_reports_and_never_repeat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {new_result_path("../a suite") for _ in range(3)}
    assert [str(path.parent) for path in paths] == ["reports"] * 3
