"""`xbench bisect` on real repositories and real environments, with steps that no load can hide."""

import signal
import subprocess
import zipfile

import pytest

import xbench
from benchmarks.projects import commit
from tests.support import XBENCH, assert_refused, wait_until, written, xbench_command

OPTIONS = ("--input", "4", "--threads", "1", "--fail-above", "200%")


def code(seconds, added=1):
    return f"import time\ndef run(x):\n    time.sleep({seconds})\n    return x + {added}\n"


@pytest.fixture
def history(tmp_path):
    """Commit 2 does not import, 3 is slower, and 5 gives other outputs."""
    texts = [code(0.001), code(0.001), "import nowhere", code(0.03), code(0.03), code(0.03, 2)]
    return [
        commit(tmp_path / "repo", {"model.py": text}, f"[red]Commit {number}")
        for number, text in enumerate(texts)
    ]


@pytest.mark.slow
def test_a_bisection_is_interrupted_and_resumed_and_names_what_changed(history, tmp_path):
    output = tmp_path / "result.json"
    arguments = ["model.py:run@numpy", "--from", history[0], *OPTIONS, "--output", output]
    with subprocess.Popen(
        [*XBENCH, "bisect", *arguments], cwd=tmp_path / "repo", stderr=subprocess.PIPE, text=True
    ) as running:
        wait_until(output.exists)
        running.send_signal(signal.SIGINT)
        assert "xbench bisect --resume" in running.communicate()[1]
    assert running.returncode == 130
    assert_refused(xbench_command("run", "--resume", output), "xbench bisect --resume")
    finished = xbench_command("bisect", "--resume", output, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert f"Racing {history[5][:10]} against {history[0][:10]}" not in finished.stderr
    said, result = " ".join(finished.stdout.split()), xbench.load_result(output)
    (step,) = result["steps"]
    assert (step["before"], step["after"], step["ratio"] > 3) == (history[1], history[3], True)
    assert f"only the skipped {history[2][:10]} ([red]Commit 2) between them" in said
    assert f"Outputs differ at {history[5][:10]}" in said
    assert [target["revision"] for target in result.targets] == history
    assert [row["status"] for row in result.rows if row["target"] == history[2][:10]] == ["error"]
    for format in ("table", "markdown", "html"):
        report = xbench_command("report", output, "--format", format)
        assert "1 step in speed" in " ".join(report.stdout.split()), report.stderr


def wheel(folder, version, text):
    record = f"shop_kernels-{version}.dist-info"
    with zipfile.ZipFile(folder / f"shop_kernels-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr("shop_kernels.py", text)
        archive.writestr(
            f"{record}/METADATA", f"Metadata-Version: 2.1\nName: shop-kernels\nVersion: {version}\n"
        )
        archive.writestr(
            f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{record}/RECORD", "")


@pytest.mark.slow
def test_releases_are_listed_installed_and_raced(tmp_path):
    for version, seconds in {"0.8": 0.1, "0.9": 0.001, "0.10": 0.001, "0.11": 0.03}.items():
        wheel(tmp_path, version, code(seconds))
    written(tmp_path, "from shop_kernels import run\n", "mine.py")
    written(tmp_path, f"no-index = true\nfind-links = ['{tmp_path}']\nno-cache = true\n", "uv.toml")
    arguments = ("mine.py:run@numpy", "--package", "shop_kernels", *OPTIONS, "--output", "r.json")
    finished = xbench_command("bisect", *arguments, "--from=0.9", "--to=0.11", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    result = xbench.load_result(tmp_path / "r.json")
    assert [target["id"] for target in result.targets] == ["0.9", "0.10", "0.11"]
    assert [(step["before"], step["after"]) for step in result["steps"]] == [("0.10", "0.11")]
    for ends, phrase in (("--from=0.9", "give --to"), ("--from=0.1 --to=0.9", "no such release")):
        assert_refused(xbench_command("bisect", *arguments, *ends.split(), cwd=tmp_path), phrase)


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("model.py:run", ["--from"]),
        ("model.py:run --from nope", ["--from 'nope'", "no such commit"]),
        ("model.py:run --from HEAD --to HEAD~1", ["no ancestor"]),
        ("model.py:run@numpy --from HEAD~3", ["--from", "Commit 2", "nowhere"]),
        ("absent.py:run --from HEAD~1", ["has no file absent.py"]),
        ("model.py:run --from HEAD~1 --fail-above memory=5%", ["steps in time"]),
        ("model.py:run --from HEAD~1 --rounds 1", ["no intervals"]),
        ("model.py:run --from HEAD~1 --output model.py", ["model.py"]),
        ("cifar10 --from HEAD~1", ["--package"]),
        ("model.py:run@numpy --package a;b --from 1", ["not a package's name"]),
    ],
)
@pytest.mark.slow
def test_bad_input_is_refused(history, tmp_path, arguments, phrases):
    words = ["--input", "4", "--threads", "1", *arguments.split()]
    assert_refused(xbench_command("bisect", *words, cwd=tmp_path / "repo"), *phrases)
