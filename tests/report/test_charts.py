import re
import subprocess
import sys
from math import fsum
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure
from PIL import Image

from tests.report import variants
from tests.support import assert_refused, xbench_command
from xbench.report.charts import canvas, lettering
from xbench.report.charts.selection import ChartSelection
from xbench.report.charts.sheet import render_sheet
from xbench.report.findings.gap import find_gap
from xbench.report.findings.sweeps import Crossover, curves, families
from xbench.report.view import View


def gap_of(document, most=20):
    return find_gap(View(document).benchmarks[0], "torch", "jax", most)


def difference(document, layer, *phases):
    return sum(
        variants.find(document, layer, phase, "jax")["seconds"]
        - variants.find(document, layer, phase, "torch")["seconds"]
        for phase in phases
    )


def charts_of(document, kind):
    return [chart for chart in ChartSelection(View(document)).charts() if chart.kind == kind]


def drawn(chart):
    with canvas.drawing("svg"):
        area = canvas.Area(Figure((canvas.WIDTH, chart.height)), "svg")
        chart.draw(area)
    return area.figure.axes[0]


def dots(axes, marker):
    (line,) = [line for line in axes.lines if line.get_marker() == marker]
    return list(line.get_xdata()), list(line.get_ydata())


def texts(svg):
    return [e.text for e in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_the_parts_of_the_gap_add_up_to_the_difference_of_the_steps():
    document = variants.stored()
    gap, whole = gap_of(document), difference(document, None, "step")
    assert gap.whole.seconds == pytest.approx(whole)
    conv2 = difference(document, "conv2", "forward", "backward")
    assert (gap.by_layer[0].label, gap.by_layer[0].seconds) == ("conv2", pytest.approx(conv2))
    convolutions = sum(difference(document, f"conv{n}", "forward", "backward") for n in (1, 2, 3))
    assert gap.by_op[0].label == "conv2d ×3"
    assert gap.by_op[0].seconds == pytest.approx(convolutions)
    for parts in (gap.by_layer, gap.by_op, gap_of(document, most=4).by_layer):
        assert fsum(part.seconds for part in parts) + gap.unexplained == pytest.approx(whole)


def test_the_bars_of_the_waterfall_end_where_the_whole_does():
    document = variants.stored()
    *parts, whole = drawn(charts_of(document, "gap")[0]).patches
    assert whole.get_x() == 0
    assert whole.get_width() == pytest.approx(difference(document, None, "step"))
    assert parts[-1].get_x() + parts[-1].get_width() == pytest.approx(whole.get_width())
    assert parts[-1].get_width() == pytest.approx(gap_of(document).unexplained)


def test_a_failed_layer_has_no_part_in_the_gap_and_no_dot():
    document = variants.stored()
    variants.fail(variants.find(document, "conv1", "forward", "jax"), "unsupported")
    gap = gap_of(document)
    assert "conv1" not in [part.label for part in gap.by_layer]
    assert gap.by_op[0].label == "conv2d ×2"
    assert "includes 1 layer without" in charts_of(document, "gap")[0].caption
    axes = drawn(charts_of(document, "times")[0])
    assert [len(dots(axes, marker)[0]) for marker in "os"] == [15, 14]


def test_without_a_step_the_gap_is_that_of_the_forward_pass_or_of_the_layers():
    document = variants.stored()
    document["rows"] = [row for row in document["rows"] if row["phase"] != "step"]
    gap = gap_of(document)
    assert gap.whole.seconds == pytest.approx(difference(document, None, "forward"))
    assert gap.by_layer[0].seconds == pytest.approx(difference(document, "conv1", "forward"))
    document["rows"] = [row for row in document["rows"] if row["layer"] in ("conv1", "fc1")]
    gap = gap_of(document)
    assert gap.unexplained is None
    assert gap.whole.seconds == pytest.approx(sum(part.seconds for part in gap.by_layer))


def test_ratios_are_drawn_with_their_intervals_on_a_log_axis():
    document = variants.stored()
    rows = [r for r in document["rows"] if r["layer"] and r["ratio"] and r["phase"] == "forward"]
    axes = drawn(charts_of(document, "ratios")[0])
    assert axes.get_xscale() == "log"
    assert dots(axes, "s") == ([row["ratio"] for row in rows], list(range(15)))
    bounds = list(max(axes.lines, key=lambda line: len(line.get_xdata())).get_xdata())
    assert bounds[0::3] == [row["ratio_low"] for row in rows]
    assert bounds[1::3] == [row["ratio_high"] for row in rows]


def test_the_roofline_stands_on_the_measured_peaks():
    document = variants.stored()
    peaks, conv1 = document["peaks"]["cpu"], document["rows"][0]
    axes = drawn(charts_of(document, "roofline")[0])
    xs, ys = axes.lines[0].get_data()
    assert ys[-1] == peaks["flops_per_second"]
    assert ys[0] / xs[0] == pytest.approx(peaks["bytes_per_second"])
    xs, ys = dots(axes, "o")
    assert (xs[0], ys[0]) == (conv1["flops"] / conv1["bytes"], conv1["flops_per_second"])
    document["peaks"] = {}
    assert not charts_of(document, "roofline")


def crossovers(document):
    (curve,) = curves("wide", families(View(document))["wide"])
    return curve.crossovers("jax")


def test_a_crossover_lies_between_two_clear_points():
    document = variants.swept({64: (8, 4), 1: (1, 2), 4: (2, 2.02), 16: (4, 3)})
    assert crossovers(document) == [Crossover("jax", 1, 16, rival_leads_after=True)]
    caption = charts_of(document, "sweeps")[0].caption
    assert "jax compile overtakes torch eager between batch=1 and 16" in caption


def test_noise_around_a_tie_is_no_crossover():
    assert crossovers(variants.swept({1: (1, 1.06), 2: (2, 1.88), 3: (3, 3.18)})) == []


def test_a_sweep_over_words_gets_a_row_for_each():
    document = variants.swept({"same": (1, 2), "valid": (2, 1)}, key="padding")
    assert {"padding=same", "padding=valid"} <= set(texts(render_sheet([document], "svg")))


def test_a_picture_carries_the_answer_and_the_failures():
    document = variants.stored()
    variants.fail(variants.find(document, "fc1", "forward", "jax"))
    shown = " ".join(texts(render_sheet([document], "svg", ["gap"])))
    assert "A step of cifar10 takes" in shown
    assert "mismatch in jax, fc1 forward" in shown
    assert "forward time" not in shown


def test_names_stay_text_in_svg_whatever_the_users_matplotlib_settings():
    with matplotlib.rc_context({"text.usetex": True}):
        shown = texts(render_sheet([variants.hostile()], "svg", ["times"]))
    assert {*variants.HOSTILE, "_$a$<b> eager", "</style>図 compile"} <= set(shown)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("format", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_hostile_names_are_drawn_without_a_missing_glyph(format, start):
    assert render_sheet([variants.hostile()], format, ["gap"]).startswith(start)


def test_a_character_without_a_font_is_spelled_out(monkeypatch):
    monkeypatch.setattr(lettering, "_family_with", lambda c: None if c == "層" else lettering.FONT)
    assert lettering.drawable("я層", own_fonts=False) == "я\\u5c64"
    assert lettering.drawable("я層", own_fonts=True) == "я層"


@pytest.mark.slow
def test_the_suffix_chooses_the_picture_format(tmp_path):
    output = tmp_path / "gap.PNG"
    finished = xbench_command("report", variants.STORED, "--chart", "gap", "--output", output)
    assert (finished.returncode, finished.stderr) == (0, "")
    with Image.open(output) as picture:
        assert picture.format == "PNG"
        assert (0xD5, 0x5E, 0x00) in {c for _, c in picture.convert("RGB").getcolors(2**24)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--format", "svg", "--chart", "rofline"], "did you mean 'roofline'"),
        (["--format", "csv", "--chart", "gap"], "--chart does not apply to csv"),
        (["--format", "svg", "--chart", "sweeps"], "result-v1.json: there is nothing to draw"),
    ],
)
def test_a_chart_that_cannot_be_drawn_is_refused(arguments, phrase):
    assert_refused(xbench_command("report", variants.STORED, *arguments), phrase)


def test_text_formats_do_not_import_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "xbench", "report", variants.STORED]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "xbench.report.formats" in imports
    assert not re.search(r"\| +matplotlib", imports)


def test_one_layer_alone_gets_no_chart_of_its_gap():
    document = variants.stored()
    assert "gap" in {chart.kind for chart in ChartSelection(View(document)).charts()}
    document["rows"] = [row for row in document["rows"] if row["layer"] == "pool1"]
    kinds = {chart.kind for chart in ChartSelection(View(document)).charts()}
    assert "times" in kinds and "gap" not in kinds
