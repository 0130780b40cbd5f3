import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import xbench
from tests.support import DATA, TOY
from xbench.report.csv import render_csv
from xbench.report.markdown import render_markdown
from xbench.report.numbers import duration, ratio_text, rounded
from xbench.report.sections import Style
from xbench.report.table import render_table
from xbench.report.view import View
from xbench.stats.intervals import Estimate

TEXT = (DATA / "result-v1.json").read_text()
NAMES = {"conv1": "<script>", "relu1": "=1+1", "pool1": "[red]", "conv2": "$x$", "relu2": "a|b*c*"}


def stored(**renamed):
    text = TEXT
    for old, new in renamed.items():
        text = text.replace(f'"{old}"', json.dumps(new))
    return json.loads(text)


def table(document, width=80, **style):
    return render_table(View(document), Style(**style), width).plain


@pytest.mark.parametrize(
    ("estimate", "time", "ratio"),
    [
        (Estimate(1.23456, 1.233, 1.236), "1.235 s", "1.235 (1.233–1.236)"),
        (Estimate(0.04271, 0.0391, 0.0466), "43 ms", "0.043 (0.039–0.047)"),
        (Estimate(0.9996, 0.9, 1.1), "1.0 s", "1.0 (0.90–1.10)"),
        (Estimate(123.4), "120 s", "120"),
    ],
)
def test_only_the_digits_that_the_noise_supports_are_printed(estimate, time, ratio):
    assert (duration(estimate), ratio_text(estimate)) == (time, ratio)


@given(st.floats(1e-9, 1e9), st.integers(2, 4))
def test_rounding_keeps_the_value(value, digits):
    assert float(rounded(value, digits)) == pytest.approx(value, rel=0.51 * 10 ** (1 - digits))


def test_the_table_has_a_line_for_each_layer_within_80_columns():
    lines = table(stored()).splitlines()
    assert max(map(len, lines)) <= 80
    (conv2,) = (line for line in lines if line.startswith("conv2 "))
    assert conv2.split()[1] == "32×22×22"
    assert (conv2.count(" ms"), conv2.split()[-1]) == (4, "slower")
    for phrase in (
        "torch eager",
        "jax compile",
        "sum of layers",
        "whole step",
        "A step of cifar10",
    ):
        assert phrase in "\n".join(lines)


def test_a_wide_terminal_gets_a_ratio_for_each_phase():
    (conv2,) = (line for line in table(stored(), 140).splitlines() if line.startswith("conv2 "))
    assert conv2.count("slower") == 2


def test_views_by_op_and_by_cost_put_the_costliest_first():
    def labels(**style):
        return [line.split("  ")[0] for line in table(stored(), **style).splitlines()]

    assert labels(by="op").index("conv2d ×3") < labels(by="op").index("relu ×4")
    assert labels(by="cost").index("conv2") < labels(by="cost").index("relu1")


def test_a_failed_row_takes_its_sums_with_it():
    document = stored()
    for row in document["rows"]:
        if (row["layer"], row["phase"], row["target"]) == ("conv2", "backward", "jax"):
            row.update(status="mismatch", message="w is off", seconds=None, ratio=None, samples=[])
    lines = table(document).splitlines()
    (failed,) = (line for line in lines if line.startswith("conv2 ") and "mismatch" in line)
    assert "slower" not in failed
    assert "(" not in next(line for line in lines if line.startswith("sum of layers"))
    assert "mismatch in jax, conv2 backward: w is off" in lines


def test_settings_that_differ_are_named():
    document = stored()
    document["targets"][1]["settings"].update(threads=1, env={"XLA_FLAGS": "-x"})
    assert "threads differs: 2 in torch, 1 in jax" in table(document)
    assert "env.XLA_FLAGS differs: unset in torch, -x in jax" in table(document)


def test_names_stay_text_in_every_format():
    document = stored(**NAMES, pool2="\x1b[2J")
    assert [name for name in NAMES.values() if name not in table(document)] == []
    assert "\x1b" not in table(document)
    page = MarkdownIt("commonmark").enable("table").render(render_markdown(View(document), Style()))
    for name in NAMES.values():
        assert f">{name.replace('<', '&lt;').replace('>', '&gt;')}</td>" in page
    rows = list(csv.DictReader(io.StringIO(render_csv([document]))))
    assert {"'=1+1", "<script>", "a|b*c*"} <= {row["layer"] for row in rows}
    assert [float(row["seconds"]) for row in rows] == [row["seconds"] for row in document["rows"]]


@pytest.mark.parametrize(
    ("ratio", "text"),
    [((2.7, 1.04, 7.3), "2.7 (1.04–7.3)"), ((0.5, 0.25, 0.997), "0.50 (0.25–0.997)")],
)
def test_a_bound_is_not_rounded_onto_one(ratio, text):
    assert ratio_text(Estimate(*ratio)) == text


@pytest.mark.slow
def test_the_answer_for_a_network_that_is_only_fed_is_its_feed():
    fed = xbench.Network(name="it", input=[4], layers=["identity"], feed="new", train=False)
    assert "Feeding it takes" in str(xbench.run(fed, "toy", plugin=TOY, quick=True))


def test_the_answer_for_a_target_without_gradients_is_its_forward_pass():
    network = xbench.Network(name="it", input=[4], layers=[{"op": "dense", "units": 2}])
    answer = str(xbench.run(network, "toy", plugin=TOY, quick=True)).split("\n\n")[-1]
    assert answer.startswith("A forward pass of it takes")
    assert "no valid time" not in answer
