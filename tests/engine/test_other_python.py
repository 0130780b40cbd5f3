"""Targets whose workers run in another environment."""

import json
from importlib.metadata import PathDistribution

import pytest

import xbench
from tests.support import ROOT, TOY, TOY_SUITE, other_environment, written
from xbench import InputError, installation

NEEDY = TOY.read_text().replace('name="toy",', 'name="toy", requires=("toy_runtime",),')
VERSIONED = NEEDY.replace('os.environ.get("TOY_VERSION", "1.0")', '__import__("toy_runtime").V')


def run(folder, *environments):
    targets = [f"toy:python={folder / name}:label={name}" for name in environments]
    plugin = written(folder, VERSIONED, "plugin.py")
    return xbench.run(written(folder, TOY_SUITE), targets, plugin=plugin, rounds=2)


@pytest.mark.slow
def test_two_versions_of_a_framework_that_this_environment_lacks(tmp_path):
    for name, version in (("old", "1.0"), ("new", "2.0")):
        written(other_environment(tmp_path / name), f"V = {version!r}", "toy_runtime.py")
    result = run(tmp_path, "old", "new")
    assert [target["version"] for target in result.targets] == ["1.0", "2.0"]
    assert [row["ratio_low"] is not None for row in result.rows] == [False, True] * 3
    assert "toy 1.0, toy 2.0" in str(result)


def refusal(folder):
    with pytest.raises(InputError) as raised:
        run(folder, "env")
    return str(raised.value)


def test_a_wrong_path(tmp_path):
    env = tmp_path / "env"
    fix = f"python3 -m venv {env} && {env}/bin/python -m pip install {ROOT} toy_runtime"
    assert refusal(tmp_path).endswith(fix)


def test_an_environment_without_xbench(tmp_path):
    other_environment(tmp_path / "env", inherits=False)
    assert refusal(tmp_path).endswith(f"env/bin/python -m pip install {ROOT} toy_runtime")


def test_an_environment_without_the_framework(tmp_path):
    other_environment(tmp_path / "env")
    assert refusal(tmp_path).endswith("env/bin/python -m pip install toy_runtime")


def test_an_environment_with_another_xbench(tmp_path):
    metadata = other_environment(tmp_path / "env") / "xbench_dl-9.0.dist-info"
    metadata.mkdir()
    written(metadata, "Name: xbench-dl\nVersion: 9.0\n", "METADATA")
    assert f"has xbench 9.0, not {xbench.__version__}; run: " in refusal(tmp_path)


@pytest.mark.parametrize(
    ("noted", "origin"),
    [
        ({"url": "file:///my%20code/xbench"}, "'/my code/xbench'"),
        (
            {"url": "https://example.org/x.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+https://example.org/x.git@abc",
        ),
        ({}, "PATH_OR_GIT_URL_OF_XBENCH"),
    ],
)
def test_the_fix_names_where_this_xbench_came_from(noted, origin, tmp_path, monkeypatch):
    written(tmp_path, json.dumps(noted), "direct_url.json")
    monkeypatch.setattr(installation, "distribution", lambda name: PathDistribution(tmp_path))
    assert installation.install_command("py") == f"py -m pip install {origin}"
