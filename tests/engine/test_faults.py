"""Every fault here really happens, to real processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import xbench
from tests.support import (
    DATA,
    TOY,
    TOY_SUITE,
    XBENCH,
    assert_refused,
    find_row,
    statuses,
    wait_until,
    written,
    xbench_command,
)
from xbench import InputError, Layer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("segfault", "error", "crashed (Segmentation fault)"),
        ("exit", "error", "crashed (exit status 7): giving up"),
        ("kill_server", "error", "crashed"),
        ("raise", "error", "RuntimeError: no luck"),
        ("hang", "timeout", "raise --timeout"),
        ("memory", "out_of_memory", "smaller --batch"),
        ("recompile", "error", "recompiled inside the clock"),
        ("nan", "mismatch", "output is not finite"),
        ("shape", "mismatch", "output has shape [1, 8], not [4, 8]"),
        ("dtype", "mismatch", "output has dtype float64, not float32"),
    ],
)
def test_a_fault_costs_its_row_alone(fault, status, message, tmp_path):
    targets = ["toy", f"toy:env.FAULT={fault}:label=bad"]
    rows = xbench.run(written(tmp_path, TOY_SUITE), targets, plugin=TOY, rounds=2, timeout=4).rows
    assert set(statuses(rows, "toy").values()) == {"ok"}
    assert statuses(rows, "bad") == {"first": "ok", "second": status, "third": "ok"}
    assert message in find_row(rows, target="bad", layer="second")["message"]
    assert len(find_row(rows, target="bad", layer="third")["samples"]) == 2
    commands = [c.as_dict(["cmdline"], ad_value=[])["cmdline"] for c in psutil.Process().children()]
    assert not [command for command in commands if "xbench.engine.workers.server" in command]


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["FAULT=chatter", "TOY_SPAWNS=1"])
def test_a_framework_may_print_or_be_unsafe_to_fork(variable, tmp_path):
    rows = xbench.run(
        written(tmp_path, TOY_SUITE), f"toy:env.{variable}", plugin=TOY, rounds=2
    ).rows
    assert [(row["status"], len(row["samples"])) for row in rows] == [("ok", 2)] * 3


def test_a_case_too_large_is_refused_before_it_is_allocated():
    layer = Layer(name="it", op="relu", input=[2**20], train=False, sweep={"batch": [2**15, 1]})
    too_large, small = xbench.run(layer, "toy", plugin=TOY, quick=True).rows
    assert (too_large["status"], small["status"]) == ("out_of_memory", "ok")
    assert too_large["message"].startswith("needs at least")


class StuckRun:
    """A run that has measured its first row, and waits inside its second."""

    def __init__(self, folder):
        self.folder, self.result, self.suite = folder, folder / "r.json", written(folder, TOY_SUITE)
        targets = f"toy,toy:env.FAULT=wait:env.SIGNS={folder}:label=waits"
        arguments = [self.suite, "--framework", targets, "--plugin", TOY, "--output", self.result]
        self.process = subprocess.Popen(
            [*XBENCH, "run", *arguments, "--rounds", "2"], stderr=subprocess.PIPE, text=True
        )
        wait_until((folder / "reached").exists)
        self.children = psutil.Process(self.process.pid).children(recursive=True)

    def go_on(self):
        (self.folder / "go").touch()

    def stop(self, number):
        self.process.send_signal(number)
        self.stderr = self.process.communicate(timeout=60)[1]
        wait_until(lambda: not any(map(alive, self.children)))


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def stuck(tmp_path):
    run = StuckRun(tmp_path)
    yield run
    run.process.kill()
    run.process.communicate()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupt_saves_what_is_done_and_resume_finishes_it(stuck, number):
    stuck.stop(number)
    assert stuck.process.returncode == 130
    assert "--resume" in stuck.stderr
    assert "Traceback" not in stuck.stderr
    before = xbench.load_result(stuck.result)
    assert (before["complete"], statuses(before.rows)) == (False, {"first": "ok"})
    assert "unfinished" in str(before)

    stuck.go_on()
    stuck.suite.unlink()
    assert xbench_command("run", "--resume", stuck.result).returncode == 0
    after = xbench.load_result(stuck.result)
    assert after["complete"]
    assert [len(row["samples"]) for row in after.rows] == [2] * 6
    assert after.rows[0]["samples"][:1] == before.rows[0]["samples"]


@pytest.mark.slow
def test_resume_goes_on_with_the_time_that_was_left(stuck):
    stuck.stop(signal.SIGINT)
    stuck.go_on()
    document = json.loads(stuck.result.read_text())
    del document["options"]["rounds"]
    stuck.result.write_text(json.dumps({**document, "wall_seconds": 99.0, "allowed_seconds": 99.0}))
    after = xbench.run(resume=stuck.result)
    assert (after["complete"], after["allowed_seconds"]) == (True, 99)
    assert [len(row["samples"]) for row in after.rows] == [3] * 6


@pytest.mark.slow
def test_resume_refuses_another_suite_version_or_machine(stuck, monkeypatch):
    stuck.stop(signal.SIGINT)
    saved = stuck.result.read_text()

    def refuses(cause, *suites, **options):
        with pytest.raises(InputError, match=cause):
            xbench.run(list(suites), **{"resume": stuck.result, **options})

    refuses("another suite", "cifar10")
    refuses("option rounds was 2 and is now 3", rounds=3)
    for key, value, cause in (
        ("xbench", "0.0.1", "xbench version"),
        ("machine", {}, "machine's cpu"),
    ):
        changed = written(stuck.folder, json.dumps({**json.loads(saved), key: value}), "other.json")
        refuses(cause, resume=changed)
    with monkeypatch.context() as patch:
        patch.setenv("TOY_VERSION", "2.0")
        refuses("toy version was 1.0 and is now 2.0")
    stuck.suite.write_text(TOY_SUITE.replace("units: 3", "units: 4"))
    refuses("changed since")
    assert stuck.result.read_text() == saved


def test_after_sigkill_the_result_opens_and_no_worker_is_left(stuck):
    states = sorted(child.status() for child in stuck.children)
    assert (len(states), states.count(psutil.STATUS_STOPPED)) == (4, 1)
    stuck.stop(signal.SIGKILL)
    assert not xbench.load_result(stuck.result)["complete"]


@pytest.mark.slow
def test_a_second_run_waits_for_the_first(stuck):
    output = stuck.folder / "second.json"
    arguments = [stuck.suite, "--framework", "toy", "--plugin", TOY, "--quick", "--output", output]
    with subprocess.Popen(
        [*XBENCH, "run", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as second:
        said, measured = second.stderr.readline(), output.exists()
        stuck.go_on()
        second.communicate(timeout=120)
    assert f"Waiting for another xbench run (process {stuck.process.pid})" in said
    assert (measured, second.returncode, stuck.process.wait(60)) == (False, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("output", [".", "suite.yaml/r.json", "/proc/r.json"])
def test_an_unwritable_output_fails_before_measuring(output, tmp_path):
    suite, target = written(tmp_path, TOY_SUITE), f"toy:env.FAULT=wait:env.SIGNS={tmp_path}"
    finished = xbench_command(
        "run", suite, "--framework", target, "--plugin", TOY, "--output", output, cwd=tmp_path
    )
    assert_refused(finished, "cannot be written", "--output")
    assert not (tmp_path / "reached").exists()


def test_the_output_may_not_overwrite_an_input(tmp_path):
    suite = written(tmp_path, TOY_SUITE)
    with pytest.raises(InputError, match="would overwrite"):
        xbench.run(suite, "toy", plugin=TOY, output=suite)
    assert suite.read_text() == TOY_SUITE


@pytest.mark.slow
@pytest.mark.parametrize("content", ["# My notes\n", '{"format": "other"}', "xbench-result"])
def test_the_output_may_not_overwrite_a_file_that_is_no_result(content, tmp_path):
    suite, notes = written(tmp_path, TOY_SUITE), written(tmp_path, content, "notes.md")
    finished = xbench_command(
        "run", suite, "--framework", "toy", "--plugin", TOY, "--output", notes
    )
    assert_refused(finished, "notes.md", "not an xbench result", "--output")
    with pytest.raises(InputError, match="not an xbench result"):
        xbench.load_result(DATA / "result-v1.json").save(notes)
    assert notes.read_text() == content


@pytest.mark.slow
def test_a_result_is_replaced_by_a_result_and_never_by_a_report(tmp_path):
    earlier = Path(shutil.copy(DATA / "result-v1.json", tmp_path))
    arguments = ["--format", "table", "--output", earlier]
    assert_refused(xbench_command("report", DATA / "result-v1.json", *arguments), "overwrite")
    xbench.run(written(tmp_path, TOY_SUITE), "toy", plugin=TOY, quick=True, output=earlier)
    assert len(xbench.load_result(earlier).rows) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["report", DATA / "result-v1.json"],
        ["report", DATA / "result-v1.json", "--format", "csv"],
        ["compare", DATA / "result-v1.json"],
        ["show", "cifar10"],
        ["--help"],
    ],
)
def test_a_full_standard_output_is_an_error_with_a_cause(arguments):
    with Path("/dev/full").open("w") as full:
        finished = subprocess.run(
            [*XBENCH, *arguments], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert finished.returncode == 2
    assert "Traceback" not in finished.stderr
    assert "cannot be written (No space left on device)" in finished.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_scratch_folder_without_room_is_named_and_costs_only_the_rows_that_need_it(tmp_path):
    suite = written(tmp_path, TOY_SUITE.replace("tanh, input: [8]", "tanh, input: [500000]"))
    arguments = [suite, "--framework", "toy", "--plugin", TOY, "--quick", "--output", "r.json"]
    # A limit on a file's size fails a write as a full disk does, and needs no mount.
    limited = ["sh", "-c", 'ulimit -f 2000; exec "$@"', "sh"]
    subprocess.run([*limited, *XBENCH, "run", *arguments], cwd=tmp_path, capture_output=True)
    rows = xbench.load_result(tmp_path / "r.json").rows
    assert statuses(rows) == {"first": "ok", "second": "error", "third": "ok"}
    assert re.search("scratch folder .* cannot be written .* TMPDIR", rows[1]["message"])


@pytest.mark.slow
def test_other_load_is_noticed(tmp_path):
    spin = [
        sys.executable,
        "-c",
        "import time\nend = time.time() + 120\nwhile time.time() < end: pass",
    ]
    hogs = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
    try:
        result = xbench.run(written(tmp_path, TOY_SUITE), "toy,toy", plugin=TOY, rounds=2)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert any("Other load" in warning for warning in result.warnings)


@pytest.mark.slow
def test_samples_outlive_an_output_that_goes_away(stuck):
    stuck.result.unlink()
    stuck.result.mkdir()
    stuck.go_on()
    stderr = stuck.process.communicate(timeout=120)[1]
    rescued = Path(stderr.rpartition("Saved ")[2].strip())
    assert "cannot be written" in stderr
    assert xbench.load_result(rescued)["complete"]
    shutil.rmtree(rescued.parent)
