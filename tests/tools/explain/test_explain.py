import json
import shutil

import pytest

import xbench
from tests.support import (
    DATA,
    ROOT,
    TOY,
    TOY_SUITE,
    assert_refused,
    find_row,
    written,
    xbench_command,
)
from xbench.results.storage import read_document
from xbench.tools.explain.choice import questions


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    targets = ["toy", "toy:env.FAULT=slow:label=<slow>"]
    suite = written(folder, TOY_SUITE)
    xbench.run(suite, targets, plugin=TOY, threads=1, quick=True, output=folder / "in.json")
    return folder


@pytest.mark.slow
def test_it_adds_findings_to_a_copy_and_every_format_shows_them(folder):
    before = (folder / "in.json").read_bytes()
    finished = xbench_command("explain", "in.json", cwd=folder)
    assert finished.returncode == 0, finished.stderr
    assert (folder / "in.json").read_bytes() == before
    (saved,) = (folder / "reports").glob("*.json")
    rows = read_document(saved)["rows"]
    found = find_row(rows, layer="second", target="<slow>").pop("findings")
    assert "dispatch" in [finding["topic"] for finding in found if finding["cause"]]
    assert rows == json.loads(before)["rows"], "the toy has no profiler, and no time changes"
    assert finished.stdout.startswith("second forward in <slow>\n- Measured again")
    for name in ("table", "markdown"):
        assert "Measured again" in xbench_command("report", saved, "--format", name).stdout
    page = xbench_command("report", saved, "--format", "html").stdout
    assert '<details class="explained"><summary>second</summary>' in page
    assert "in &lt;slow&gt;</h3>" in page and "<slow>" not in page


def test_it_takes_the_rows_that_make_most_of_the_gap(folder):
    document = read_document(folder / "in.json")
    (largest,) = questions(document, [], [])
    assert (largest.row["layer"], largest.other["target"]) == ("second", "toy")
    assert {q.row["layer"] for q in questions(document, [], ["first,third"])} == {"first", "third"}


@pytest.mark.slow
def test_bad_input(folder):
    def explain(*arguments):
        return xbench_command("explain", *arguments, cwd=folder)

    assert_refused(explain("in.json", "--layer", "secnod"), "in.json", "did you mean 'second'")
    assert_refused(explain("suite.yaml"), "suite.yaml")
    assert_refused(explain("in.json", "--output", "suite.yaml"), "would overwrite")
    document = json.loads((folder / "in.json").read_text())
    del document["options"]["targets"]
    assert_refused(explain(written(folder, json.dumps(document), "cut.json")), "damaged")
    document["options"]["race"] = {}
    assert_refused(
        explain(written(folder, json.dumps(document), "race.json")), "race.json", "damaged"
    )


@pytest.mark.slow
def test_it_lists_the_kernels_of_both_sides(tmp_path):
    planted = ROOT / "benchmarks" / "plugins" / "planted.py"
    layer = xbench.Layer(op="dense", input=[2048], units=8, batch=1024, train=False)
    targets = ["torch", f"torch:plugin={planted}:env.PLANTED=dtype:label=wide"]
    xbench.run(layer, targets, threads=1, quick=True, output=(file := tmp_path / "in.json"))
    assert xbench_command("explain", file, "--output", file).returncode == 0
    stock, wide = read_document(file)["rows"]
    assert stock["kernels"][0].keys() == {"name", "seconds", "calls"}
    assert (stock["kernels"][0]["name"], stock["kernels"][0]["calls"]) == ("aten::addmm", 1)
    times = [kernel["seconds"] for kernel in wide["kernels"]]
    assert times == sorted(times, reverse=True)
    assert "aten::_to_copy" in {k["name"] for k in wide["kernels"]} - {
        k["name"] for k in stock["kernels"]
    }


@pytest.mark.slow
def test_a_result_of_the_first_release_is_explained(tmp_path):
    shutil.copy(DATA / "result-v1.json", tmp_path / "old.json")
    given = ("old.json", "--layer", "fc2", "--output", "new.json")
    assert xbench_command("explain", *given, cwd=tmp_path).returncode == 0
    assert {
        r["layer"] for r in read_document(tmp_path / "new.json")["rows"] if r.get("kernels")
    } == {"fc2"}
