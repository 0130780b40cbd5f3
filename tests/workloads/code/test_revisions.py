"""`--against`, and contenders from different folders. Each side must run its own code.

The sides give different numbers, so a mismatch with both numbers shows what each one ran.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

import xbench
from benchmarks.projects import commit, git
from tests.support import (
    XBENCH,
    assert_refused,
    find_row,
    other_environment,
    wait_until,
    written,
    xbench_command,
)

MODEL = "from shop.ops import act\n\ndef run(x):\n    return act(x)\n"
OPTIONS = ("--input", "4", "--quick", "--threads", "1")
SAW_BOTH = "it is 2, not 1"


def ops(number):
    return f"def act(x):\n    return x * 0 + {number}\n"


def project(folder, prefix="", committed=True):
    files = {"shop/__init__.py": "", "shop/model.py": MODEL, "shop/ops.py": ops(1)}
    base = commit(folder, {prefix + name: text for name, text in files.items()} | {"docs/a": ""})
    written(folder, ops(2), f"{prefix}shop/ops.py")
    if committed:
        commit(folder, {})
    return base


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "the repo"


def race(folder, *arguments, env=None, python=None):
    """The result, which is saved outside the repository."""
    output = next(p for p in folder.parents if p.name.startswith("test_")) / "result.json"
    command = [python or sys.executable, "-P", "-m", "xbench", "race", *arguments, *OPTIONS]
    finished = subprocess.run(
        [*command, "--output", output],
        cwd=folder,
        env=os.environ | (env or {}),
        text=True,
        capture_output=True,
    )
    assert finished.returncode in (0, 1), finished.stderr
    return xbench.load_result(output)


def assert_each_ran_its_own(result):
    base, change = result.rows
    assert (base["status"], change["status"]) == ("ok", "mismatch"), (
        base["message"] or change["message"]
    )
    assert SAW_BOTH in change["message"]


def contents(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {f: (f.stat().st_mtime_ns, hashlib.sha256(f.read_bytes()).digest()) for f in files}


@pytest.mark.parametrize(
    ("prefix", "start", "source"),
    [
        ("", ".", "shop.model:run"),
        ("", "shop", "model.py:run"),
        ("", "docs", "shop.model:run"),
        ("src/", ".", "shop.model:run"),
        ("src/", ".", "src/shop/model.py:run"),
    ],
)
@pytest.mark.slow
def test_each_side_imports_its_own_revision(repo, prefix, start, source):
    base = project(repo, prefix)
    result = race(repo / start, f"{source}@numpy", "--against", "HEAD~1")
    assert_each_ran_its_own(result)
    revisions = {target["id"]: target["revision"] for target in result.targets}
    assert revisions == {"base": base, "change": git(repo, "rev-parse", "HEAD")}


def test_uncommitted_changes_are_the_change_and_nothing_is_touched_or_left(repo, tmp_path):
    base = project(repo, committed=False)
    written(repo, "staged", "staged.txt")
    git(repo, "add", "staged.txt")
    (scratch := tmp_path / "scratch").mkdir()
    before = contents(repo)
    result = race(repo, "shop.model:run@numpy", "--against", "main", env={"TMPDIR": str(scratch)})
    assert_each_ran_its_own(result)
    assert [target["revision"] for target in result.targets] == [base, f"{base}+dirty"]
    assert (contents(repo), list(scratch.iterdir())) == (before, [])
    assert "shop.model:run@numpy --input 4 --against main" in result["command"].replace(
        " --threads 1 --quick", ""
    )


HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "shop" else None
sys.meta_path.insert(0, Finder)
"""


@pytest.mark.parametrize("how", ["path", "import hook", "copy"])
@pytest.mark.slow
def test_an_installed_project_is_not_imported_by_the_base(repo, tmp_path, how):
    project(repo, "python/")
    packages = other_environment(tmp_path / "env")
    if how == "path":
        written(packages, f"{repo / 'python'}\n", "shop.pth")
    elif how == "import hook":
        written(packages, HOOK.format(file=str(repo / "python/shop/__init__.py")), "shop_hook.py")
        written(packages, "import shop_hook\n", "shop.pth")
    else:
        shutil.copytree(repo / "python/shop", packages / "shop")
        (record := packages / "shop-1.0.dist-info").mkdir()
        written(record, f'{{"url": "{(repo / "python").as_uri()}"}}', "direct_url.json")
    python = tmp_path / "env/bin/python"
    assert_each_ran_its_own(race(repo, "shop.model:run@numpy", "--against=HEAD~", python=python))


@pytest.mark.slow
def test_the_base_reads_its_own_tracked_files_and_the_shared_untracked_ones(repo):
    code = "def run(x):\n    return x * 0 + int(open('n.txt').read()) * int(open('big/w').read())\n"
    commit(repo, {"model.py": code, "n.txt": "1", ".gitignore": "big/\n", "big/w": "1"})
    written(repo, "2", "n.txt")
    assert_each_ran_its_own(race(repo, "model.py:run@numpy", "--against", "HEAD"))


@pytest.mark.slow
def test_the_base_does_not_find_a_module_that_the_change_adds(repo):
    code = f"""import sys; sys.path.insert(0, {str(repo)!r})
try:
    from faster import act
except ImportError:
    from shop.ops import act
def run(x):
    return act(x)
"""
    commit(repo, {"model.py": code, "shop/ops.py": ops(1)})
    written(repo, ops(2), "faster.py")
    assert_each_ran_its_own(race(repo, "model.py:run@numpy", "--against", "HEAD"))


@pytest.mark.slow
def test_a_submodule_is_at_the_commit_that_the_base_records(repo, tmp_path):
    commit(tmp_path / "shop", {"__init__.py": "", "ops.py": ops(1)})
    commit(repo, {"model.py": MODEL})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "shop"))
    commit(repo, {})
    commit(repo / "shop", {"ops.py": ops(2)})
    assert_each_ran_its_own(race(repo, "model.py:run@numpy", "--against", "HEAD"))


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ("../base/shop/model.py:run@numpy", "shop/model.py:run@numpy"),
        ("../base/bench/b.py:run@numpy", "bench/b.py:run@numpy"),
        ("shop.model:run@numpy:env.PYTHONPATH=../base:label=base", "shop.model:run@numpy"),
    ],
)
@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.slow
def test_two_folders_share_no_module(repo, tmp_path, base, change, in_git):
    commit(repo, {"bench/b.py": MODEL})
    git(repo, "worktree", "add", "--detach", str(tmp_path / "base"), project(repo))
    if not in_git:
        shutil.rmtree(repo / ".git")
    result = race(repo, base, change, env={"PYTHONPATH": os.pathsep.join([str(repo), *sys.path])})
    assert_each_ran_its_own(result)
    assert {bool(target["revision"]) for target in result.targets} == {in_git}


@pytest.mark.slow
def test_a_variant_may_import_the_other_by_its_folder(repo):
    files = {"old/model.py": "from ops import act as run\n", "old/ops.py": ops(1)}
    commit(repo, files | {"new/model.py": "from old.ops import act as run\n", "new/ops.py": ops(2)})
    result = race(repo, "old/model.py:run@numpy", "new/model.py:run@numpy")
    assert [row["status"] for row in result.rows] == ["ok", "ok"]


SCRIPT = """
import functools, xbench
from shop import model, ops
def own(x):
    return model.run(x)
result = xbench.race([({contender}, "numpy")], against="HEAD", input=(4,), quick=True, threads=1)
print(result.rows[1]["message"])
"""


def run_script(repo, contender):
    written(repo, SCRIPT.format(contender=contender), "script.py")
    return subprocess.run([sys.executable, "script.py"], cwd=repo, text=True, capture_output=True)


@pytest.mark.parametrize("contender", ["ops.act", "own", "functools.partial(ops.act)"])
@pytest.mark.slow
def test_an_object_is_looked_up_again_at_the_base(repo, contender):
    project(repo, committed=False)
    finished = run_script(repo, contender)
    assert SAW_BOTH in finished.stdout, finished.stderr


@pytest.mark.parametrize(
    ("contender", "phrase"),
    [("ops.closure()", "differs at 'HEAD'"), ("lambda x: x + 1", "imports nothing from")],
)
@pytest.mark.slow
def test_an_object_that_would_be_the_same_on_both_sides_is_refused(repo, contender, phrase):
    project(repo, committed=False)
    written(repo, ops(2) + "def closure():\n    return lambda x: x + 2\n", "shop/ops.py")
    assert phrase in run_script(repo, contender).stderr


def test_a_model_that_is_already_built_is_refused(repo, monkeypatch):
    import torch

    project(repo)
    monkeypatch.chdir(repo)
    with pytest.raises(xbench.InputError, match="the function or the class that builds it"):
        xbench.race(torch.nn.Linear(4, 4), against="HEAD", input=(4,))


@pytest.mark.slow
def test_bad_input_is_refused_with_the_fix(repo, tmp_path):
    def refused(folder, source, revision, *phrases):
        arguments = ("race", *source.split(), f"--against={revision}", *OPTIONS)
        assert_refused(xbench_command(*arguments, cwd=folder), *phrases)

    project(repo)
    written(repo, MODEL, "shop/new.py")
    written(tmp_path, ops(1), "lone.py")
    refused(tmp_path, "lone.py:act", "HEAD", "no git repository", "two SOURCEs")
    for name in ("nope", "--output=x", "$(touch x)", "^HEAD", "HEAD:shop"):
        refused(repo, "shop.model:run", name, repr(name), "git fetch")
    assert not (repo / "x").exists()
    refused(repo, "shop/new.py:run", "HEAD", "'HEAD' has no file shop/new.py")
    refused(repo, "shop.new:run", "HEAD", "at the revision 'HEAD'", "shop.new")
    refused(repo, "shop.model:run shop.ops:act", "HEAD", "one SOURCE")
    git(tmp_path, "clone", "--depth=1", repo.as_uri(), "shallow")
    refused(tmp_path / "shallow", "shop.model:run", "HEAD~1", "shallow clone", "fetch-depth: 0")


@pytest.mark.slow
def test_a_kill_leaves_nothing_and_the_race_resumes_against_the_same_commit(repo, tmp_path):
    base = project(repo)
    written(repo, ops(1) + "# The same.\n", "shop/ops.py")
    (scratch := tmp_path / "scratch").mkdir()
    output, before = tmp_path / "result.json", contents(repo)
    arguments = ["shop.model:run@numpy", "--against", "HEAD~1", "--input", "4", "--rounds", "12"]
    with subprocess.Popen(
        [*XBENCH, "race", *arguments, "--threads", "1", "--output", output],
        cwd=repo,
        env=os.environ | {"TMPDIR": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"},
    ) as running:
        wait_until(output.exists)
        running.send_signal(signal.SIGKILL)
    wait_until(lambda: not list(scratch.iterdir()))
    assert contents(repo) == before
    commit(repo, {})
    assert xbench_command("run", "--resume", output, cwd=tmp_path).returncode == 0
    result = xbench.load_result(output)
    assert result.targets[0]["revision"] == base
    assert len(find_row(result.rows, target="change")["samples"]) == 12
