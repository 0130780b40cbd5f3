"""What the page holds for results of every shape, and the notebook's table."""

import re
import sys
from html import escape

import pytest

import xbench
from tests.report import variants
from tests.support import written
from xbench.engine.options import Options
from xbench.graph.codec import encode_graph
from xbench.report.charts.sheet import render_sheet
from xbench.report.page.render import render_page
from xbench.report.sections import Style
from xbench.workloads.suite.setup import set_up


def page_of(document):
    return render_page([document], Style())


def kinds(page):
    return set(re.findall(r'<figure data-kind="(\w+)"', page))


def header(page):
    return page[page.index("<header") : page.index("</header>")]


@pytest.fixture
def small():
    return variants.with_paths([("conv",), ("relu",)])


def test_failures_and_unequal_settings_stand_beside_the_answer(small):
    variants.fail(variants.find(small, "conv", "forward", "jax"))
    small["targets"][1]["settings"]["threads"] = 1
    small["complete"] = False
    del small["rows"][-1]
    next(row for row in small["rows"] if row["phase"] == "step")["flags"].append("page_faults")
    top = header(page_of(small))
    for phrase in ("mismatch in jax, conv forward", "threads differs", "unfinished", "Page faults"):
        assert phrase in top


@pytest.mark.parametrize(
    ("layer", "noted"), [("dense, units: 2", False), ("conv1d, filters: 2, kernel: 1", True)]
)
def test_unequal_layouts_are_noted_only_where_there_are_images(small, tmp_path, layer, noted):
    suite = written(tmp_path, f"benchmarks: [{{input: [3, 4], op: {layer}}}]")
    (benchmark,) = set_up([suite], Options(frameworks=["torch"])).workload.benchmarks
    small["suite"]["benchmarks"][0]["graph"] = encode_graph(benchmark.graph)
    small["targets"][1]["settings"]["layout"] = "channels_first"
    assert ("layout differs" in header(page_of(small))) == noted


def test_one_target_has_times_but_no_gap_and_no_ratios(small):
    del small["targets"][1]
    small["rows"] = [row for row in small["rows"] if row["target"] == "torch"]
    assert kinds(page_of(small)) == {"times", "memory", "roofline", "samples"}


def test_one_round_claims_no_interval():
    document = variants.swept({1: (1, 2), 2: (2, 1)})
    for base, rival in zip(document["rows"][::2], document["rows"][1::2], strict=True):
        variants.set_samples(base, base["samples"][:1])
        variants.set_samples(rival, rival["samples"][:1], base)
    page = page_of(document)
    assert "no crossover can be told" in page
    assert "overtakes" not in page


def test_a_result_without_any_time_still_has_a_page(small):
    for row in small["rows"]:
        variants.fail(row, "error", "it broke")
    page = page_of(small)
    assert "it broke" in header(page)
    assert not kinds(page)
    small["rows"] = []
    assert "Nothing was measured" in page_of(small)


@pytest.mark.slow
def test_a_real_run_with_sweeps_feeds_groups_and_single_layers(tmp_path):
    pytest.importorskip("torch")
    suite = tmp_path / "mixed.yaml"
    suite.write_text(
        """
        name: mixed
        batch: 2
        benchmarks:
          - name: net
            input: [4]
            feed: new
            layers: [{name: g, layers: [{op: dense, units: 3}, relu]}]
          - {name: wide, input: [4], op: dense, units: 2, sweep: {batch: [1, 2]}}
          - {name: fed, input: [4], op: relu, train: false, sweep: {feed: [resident, new]}}
          - {name: lone, input: [4], op: tanh, train: false}
        """
    )
    result = xbench.run(suite, ["torch:threads=1"] * 2, quick=True, whole=["g"])
    document = result._document
    page = page_of(document)
    assert kinds(page) >= {"gap", "times", "ratios", "sweeps", "roofline", "samples"}
    for title in ("wide, backward", "fed, feed: forward time", "Layers: forward time", "Feeding"):
        assert f"<h3>{title}" in page
    assert b">feed</text>" in render_sheet([document], "svg", ["gap"])


def test_a_notebook_shows_the_table_with_names_as_text(tmp_path):
    shown = xbench.load_result(
        variants.saved(variants.hostile(), tmp_path / "r.json")
    )._repr_html_()
    assert "mathjax_ignore" in shown
    assert f">{escape(variants.HOSTILE[0])}</td>" in shown
    assert "6.9 ms" in shown
    assert not re.search("<(script|img|iframe|b>)", shown)


def test_to_pandas_gives_a_line_for_each_row(monkeypatch):
    result = xbench.load_result(variants.STORED)
    frame = result.to_pandas()
    assert list(frame["seconds"]) == [row["seconds"] for row in result.rows]
    frame["samples"][0].clear()
    assert result.rows[0]["samples"]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        result.to_pandas()
