"""A first call compiles, whatever ran before it. The times here are lower bounds, from a sleep."""

import pytest

import xbench
from tests.plugins.caching import COMPILE_SECONDS
from tests.support import PLUGINS


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILED", str(log := tmp_path / "compiled"))

    def wholes_and_compilations(target, rounds=1, **settings):
        log.write_text("")
        network = xbench.Network(
            input=[6], layers=["tanh", "sin"], train=False, batch=2, **settings
        )
        rows = xbench.run(network, target, plugin=PLUGINS / "caching.py", rounds=rounds).rows
        return [row for row in rows if row["scope"] == "network"], log.read_text().split()

    return wholes_and_compilations


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "settings", "programs"),
    [
        pytest.param("caching", {"dtype": "float64"}, [1], id="after its check"),
        pytest.param(
            "caching", {"sweep": {"feed": ["resident", "new"]}}, [1, 1], id="another feed"
        ),
        pytest.param("caching", {"dtype": "float64", "vary": {"batch": [1, 2, 3]}}, [3], id="vary"),
        pytest.param("caching:eager", {}, [2], id="after its layers"),
    ],
)
def test_a_first_call_finds_nothing_compiled(run, target, settings, programs):
    wholes, _ = run(target, **settings)
    for row, count in zip(wholes, programs, strict=True):
        assert (row["first_pass_seconds"] or row["first_call_seconds"]) >= count * COMPILE_SECONDS


@pytest.mark.slow
def test_later_rounds_still_find_everything(run):
    _, in_one = run("caching", dtype="float64")
    _, in_two = run("caching", rounds=2, dtype="float64")
    assert in_two == in_one
