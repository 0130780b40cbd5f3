"""Races of plain functions."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import xbench
from tests.support import TOY, assert_refused, find_row, written, xbench_command

QUICK = {"quick": True, "threads": 1}
MINE = """\
import os
import time

import torch

def old(x):
    return x * torch.sigmoid(x)

def new(x):
    return torch.nn.functional.silu(x)

def two(x, y):
    return x + y

def product(x):
    return x @ torch.ones(3, 2)

def crashes(x):
    os._exit(9)

def hangs(x):
    time.sleep(600)

def raises(x):
    raise KeyError("gone")

def in_jax(x):
    import jax
    return jax.nn.silu(x)

def in_tensorflow(x):
    import tensorflow as tf
    if tf.reduce_max(x) > -1e9:
        x = tf.nn.silu(x)
    return x
"""


def outcomes(result):
    found = {}
    for row in result.rows:
        found.setdefault(row["target"], []).append(row["status"])
    return {target: " ".join(statuses) for target, statuses in found.items()}


def message(result, target, phase="forward"):
    return find_row(result.rows, target=target, phase=phase, layer=None)["message"]


def race(folder, *arguments):
    written(folder, MINE, "mine.py")
    return xbench_command("race", *arguments, "--threads", 1, cwd=folder)


@pytest.mark.slow
def test_shortcuts_get_no_ratio():
    def late(x, calls=[]):  # noqa: B006
        calls.append(None)
        return x.softmax(-1) * (1 if len(calls) < 25 else 1.01)

    def cached(x, cache={}):  # noqa: B006
        return cache.setdefault(x.data_ptr(), (x.softmax(-1).detach(), x))[0]

    def one_value(x):
        y = x.softmax(-1).clone()
        y[3, 5] = 0
        return y

    def writes(x):
        y = x.softmax(-1)
        x.data[0, 0] += 1
        return y

    contenders = {
        "old": lambda x: x.softmax(-1),
        "honest": lambda x: (x - x.logsumexp(-1, keepdim=True)).exp(),
        "overflows": lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        "narrow": lambda x: x.bfloat16().softmax(-1).to(x.dtype),
        "late": late,
        "cached": cached,
        "one value": one_value,
        "writes": writes,
        "shape": lambda x: x.softmax(-1)[:4],
        "no gradient": lambda x: x.softmax(-1).detach(),
    }
    result = xbench.race(contenders, input=(64,), batch=8, **QUICK)
    assert outcomes(result) == {
        **dict.fromkeys(contenders, "mismatch mismatch"),
        **dict.fromkeys(["old", "honest"], "ok ok"),
        "no gradient": "ok mismatch",
    }
    assert {row["target"] for row in result.rows if row["ratio"]} == {"honest", "no gradient"}
    assert "wide inputs" in message(result, "overflows")
    assert "at [3, 5]" in message(result, "one value")
    assert "writes to input" in message(result, "writes")
    assert "shape [4, 64], not [8, 64]" in message(result, "shape")
    assert "missing gradient" in message(result, "no gradient", "step")


@pytest.mark.slow
def test_nested_arguments_results_and_closures():
    scale = torch.randn(6)

    def old(batch, w):
        y = (batch["x"] * scale + batch["pair"][1]) @ w
        return {"y": y, "more": [y.argmax(-1), None], "sum": batch["pair"][0].sum()}

    def new(w, batch):
        y = torch.addcmul(batch["pair"][1], batch["x"], scale) @ w
        return {"sum": batch["pair"][0].sum(), "y": y, "more": (y.argmax(-1), None)}

    def swapped(batch, w):
        return old({**batch, "pair": batch["pair"][::-1]}, w)

    inputs = {"batch": {"x": (6,), "pair": [(6,), (6,)]}}
    result = xbench.race([old, new, swapped], input=inputs, tensor={"w": (6, 3)}, **QUICK)
    assert outcomes(result) == {"old": "ok ok", "new": "ok ok", "swapped": "mismatch mismatch"}
    assert message(result, "swapped").startswith("output y is off")


@pytest.mark.slow
def test_dropout_is_checked_by_its_size():
    contenders = {
        "old": lambda x: F.dropout(x.tanh(), 0.2),
        "new": lambda x: torch.dropout(x.tanh(), 0.2, True),
        "rate": lambda x: F.dropout(x.tanh(), 0.5),
        "none": lambda x: x.tanh(),
        "noise": lambda x: x.tanh() + torch.randn_like(x),
    }
    result = xbench.race(contenders, input="256", **QUICK)
    assert list(outcomes(result).values()) == [
        *["ok ok"] * 2,
        *["mismatch mismatch"] * 2,
        "unsupported unsupported",
    ]


@pytest.mark.slow
def test_real_inputs_set_the_range(tmp_path):
    contenders = {"old": lambda x: x.log() / 2, "new": lambda x: x.clamp(1, 9).sqrt().log()}
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).uniform(2, 8, (5, 7)))
    real = xbench.race(contenders, data=tmp_path / "data.npz", **QUICK)
    assert outcomes(real) == {"old": "ok ok", "new": "ok ok"}
    assert real.rows[0]["output_shape"] == [5, 7]
    seeded = xbench.race(contenders, input="7", **QUICK)
    assert outcomes(seeded)["new"] == "mismatch mismatch"
    assert any("NaN" in warning for warning in seeded.warnings)


def test_any_adapter_runs_functions():
    contenders = {"old": (lambda x: np.abs(x), "toy"), "new": (lambda x: np.sqrt(x * x), "toy")}
    result = xbench.race(contenders, input="9", plugin=TOY, inference=True, **QUICK)
    assert outcomes(result) == {"old": "ok", "new": "ok"}


@pytest.mark.slow
def test_tensorflow_differentiates_an_output_whose_size_follows_the_data():
    contenders = {"torch": lambda x: x[x > 0], "graph": (lambda x: x[x > 0], "tf")}
    result = xbench.race(contenders, input=(16,), **QUICK)
    assert (outcomes(result), result.targets[1]["settings"]["mode"]) == (
        {"torch": "ok ok", "graph": "ok ok"},
        "graph",
    )


@pytest.mark.slow
def test_the_command_gives_an_ordinary_result(tmp_path):
    names = ["old", "new", "new@torch:compile", "in_jax@jax", "in_tensorflow@tf"]
    sources = [f"mine.py:{name}" for name in names]
    finished = race(tmp_path, *sources, "--input", 32, "--rounds", 2, "--output", "a.json")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    result = xbench.load_result(tmp_path / "a.json")
    assert outcomes(result) == dict.fromkeys(names, "ok ok")
    assert {(row["scope"], row["check"]) for row in result.rows} == {("network", "baseline")}
    for arguments in (
        ["report", "a.json", "a.json", "--output", "a.html"],
        ["report", "a.json", "--output", "a.png"],
        ["compare", "a.json", "a.json"],
        ["repro", "a.json"],
    ):
        assert xbench_command(*arguments, cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_a_race_is_resumed_unless_its_code_has_changed(tmp_path):
    race(tmp_path, "mine.py:old", "mine.py:new", "--input", 8, "--rounds", 2, "--output", "a.json")
    document = json.loads((tmp_path / "a.json").read_text())
    document |= {"complete": False, "rows": document["rows"][:2]}
    for name in ("a.json", "b.json"):
        written(tmp_path, json.dumps(document), name)
    finished = xbench_command("run", "--resume", tmp_path / "a.json")
    assert finished.returncode == 0, finished.stderr
    rows = xbench.load_result(tmp_path / "a.json").rows
    assert [len(row["samples"]) for row in rows] == [2] * 4
    assert rows[0]["samples"] == document["rows"][0]["samples"]
    written(tmp_path, MINE + "# edited", "mine.py")
    assert_refused(xbench_command("race", "--resume", tmp_path / "b.json"), "has changed")


@pytest.mark.slow
def test_unchecked_is_said_in_every_format(tmp_path):
    options = ["--input", 3, "--rounds", 2, "--unchecked", "--output", "a.json"]
    finished = race(tmp_path, "mine.py:old", "mine.py:product", *options)
    assert (finished.returncode, "Unchecked" in finished.stdout) == (0, True)
    rows = xbench.load_result(tmp_path / "a.json").rows
    assert {row["check"] for row in rows} == {"none"}
    assert rows[1]["ratio"]
    for format, word in (
        ("markdown", "Unchecked"),
        ("html", "Unchecked"),
        ("svg", "Unchecked"),
        ("csv", ",none,"),
    ):
        assert word in xbench_command("report", "a.json", "--format", format, cwd=tmp_path).stdout
    assert "Unchecked" in xbench_command("compare", "a.json", cwd=tmp_path).stdout


@pytest.mark.slow
def test_a_failing_contender_costs_its_own_rows(tmp_path):
    sources = [f"mine.py:{name}" for name in ("crashes", "old", "hangs", "raises", "new")]
    options = ["--input", 4, "--quick", "--timeout", 15, "--output", "a.json"]
    assert race(tmp_path, *sources, *options).returncode == 1
    result = xbench.load_result(tmp_path / "a.json")
    assert list(outcomes(result).values()) == [
        f"{status} {status}" for status in ("error", "ok", "timeout", "error", "ok")
    ]
    assert "mine.py:25: KeyError" in message(result, "raises")


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["mine.py:nwe", "--input", 4], ["mine.py", "did you mean 'new'"]),
        (["mine.py:two", "--input", 4], ["mine.py:12", "takes (x, y)"]),
        (["mine.py:product", "--input", 4], ["mine.py:16", "[8, 4]"]),
        (["broken.py:f", "--input", 4], ["broken.py:2", "ZeroDivisionError"]),
        (["absent.py:f", "--input", 4], ["absent.py:f", "no file"]),
        (["mine.py", "--input", 4], ["FILE.py:NAME"]),
        (["mine.py:old@troch", "--input", 4], ["did you mean 'torch'"]),
        (["mine.py:old", "--tensor", "w=a"], ["--tensor", "not a shape"]),
        (["mine.py:old"], ["--input"]),
    ],
)
@pytest.mark.slow
def test_bad_input(tmp_path, arguments, phrases):
    written(tmp_path, "\n1 / 0\n", "broken.py")
    assert_refused(race(tmp_path, *arguments), *phrases)
