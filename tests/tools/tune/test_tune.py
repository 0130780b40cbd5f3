import os
import signal
import subprocess

import pytest

import xbench
from tests.support import PLUGINS, XBENCH, assert_refused, wait_until, written, xbench_command
from xbench.report.page.render import render_page
from xbench.report.sections import Style
from xbench.report.table import render_table
from xbench.report.tuning import tunings
from xbench.report.view import View
from xbench.results.storage import read_document

SUITE = """
batch: 4
train: false
benchmarks:
  - {name: net, input: [8], layers: [relu, tanh]}
"""
TUNABLE = ("--plugin", str(PLUGINS / "tunable.py"))
ARGUMENTS = ("tune", "suite.yaml", *TUNABLE, "--threads", "1", "--output", "out.json")
BEST = "tunable:engine=quick:relu@8=clipped"


def tuned(folder, *arguments, engines="quick"):
    written(folder, SUITE)
    given = (*ARGUMENTS, "--framework", "tunable", *arguments)
    finished = xbench_command(*given, cwd=folder, env={"ENGINES": engines})
    assert finished.returncode == 0, finished.stderr
    return finished.stdout, read_document(folder / "out.json")


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    return folder, *tuned(folder, "--timeout", "5", engines="crashes hangs wrong quick")


@pytest.mark.slow
def test_it_keeps_what_is_faster_and_right_and_says_why_it_drops_the_rest(done):
    _, printed, document = done
    assert [target["id"] for target in document["targets"]] == ["tunable", "tunable-tuned"]
    record = document["targets"][1]
    assert record["spec"].removesuffix(":threads=1") == BEST
    dropped = {change["setting"]: change["text"] for change in record["tuning"]["dropped"]}
    assert dropped["engine=crashes"].startswith("error: the worker crashed")
    assert dropped["engine=hangs"].startswith("timeout: ")
    assert dropped["engine=wrong"].startswith("mismatch: ")
    assert "rough=true" not in dropped
    assert {row["status"] for row in document["rows"]} == {"ok"}
    for text in ("Tuning makes tunable", "Call use_engine(quick).", "In relu_1: Clip <it>."):
        assert text in printed
    assert f"--framework {record['spec']}\n" in printed
    assert printed.index("As written: ") < printed.index("Tuned: ")


@pytest.mark.slow
def test_its_spec_is_a_target_for_run_and_for_repro(done):
    folder, _, document = done
    record = document["targets"][1]
    again = xbench.run(folder / "suite.yaml", record["spec"], plugin=TUNABLE[1], quick=True)
    assert again.targets[0]["settings"] == record["settings"]
    script = xbench_command("repro", "out.json", "--framework", record["spec"], cwd=folder).stdout
    assert "x.clip(0)" in script and "{'engine': 'quick'}" in script


@pytest.mark.slow
def test_the_page_gives_both_answers_before_any_warning(done):
    document = {**done[2], "warnings": ["A warning."]}
    page = render_page([document], Style())
    assert page.index("As written: ") < page.index("Tuned: ") < page.index("A warning.")
    assert "Clip &lt;it&gt;." in page


@pytest.mark.slow
def test_a_gain_that_fresh_rounds_do_not_show_is_not_claimed(done):
    document = read_document(done[0] / "out.json")
    stock = [row for row in document["rows"] if row["target"] == "tunable"]
    document["rows"] = [*stock, *({**row, "target": "tunable-tuned"} for row in stock)]
    (passage,) = tunings(view := View(document))
    assert passage.title.startswith("No gain is confirmed") and not passage.command
    assert "use_engine" not in render_table(view, Style()).plain


@pytest.mark.slow
def test_precision_is_lowered_on_request_and_a_given_option_stays(tmp_path):
    written(tmp_path, SUITE)
    given = ("--framework", "tunable:engine=slow", "--lower-precision", "--budget", "120")
    assert xbench_command(*ARGUMENTS, *given, cwd=tmp_path).returncode == 0
    options = read_document(tmp_path / "out.json")["targets"][1]["settings"]["options"]
    assert options == {"engine": "slow", "rough": "true"}


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_so_far_and_resume_measures_it(tmp_path):
    written(tmp_path, SUITE)
    sign = tmp_path / "sign"
    process = subprocess.Popen(
        [*XBENCH, *ARGUMENTS, "--framework", "tunable"],
        cwd=tmp_path,
        env={**os.environ, "ENGINES": "hangs", "SIGN": str(sign)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_until(sign.exists)
    process.send_signal(signal.SIGINT)
    printed, said = process.communicate()
    assert process.returncode == 130 and "Traceback" not in said
    assert "not yet confirmed" in printed and "relu@8=clipped" in printed
    resumed = xbench_command("run", "--resume", "out.json", "--budget", "1", cwd=tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    document = read_document(tmp_path / "out.json")
    assert document["complete"] and "relu@8=clipped" in document["targets"][1]["spec"]


@pytest.mark.slow
def test_a_budget_too_small_for_a_search_still_gives_a_result(tmp_path):
    printed, document = tuned(tmp_path, "--budget", "0.01")
    assert "a larger --budget" in printed
    assert not document["targets"][1]["tuning"]["kept"] and document["complete"]


@pytest.mark.slow
def test_bad_input(tmp_path):
    written(tmp_path, SUITE)
    taken = "tunable,tunable:label=tunable-tuned"
    assert_refused(xbench_command(*ARGUMENTS, "--framework", taken, cwd=tmp_path), "tunable-tuned")
    assert_refused(xbench_command(*ARGUMENTS, "--budget", "-1", cwd=tmp_path), "--budget")
    assert not (tmp_path / "out.json").exists()
