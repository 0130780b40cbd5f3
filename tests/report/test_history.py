from math import isnan

import pytest
from matplotlib.figure import Figure

from tests.report import variants
from tests.support import assert_refused, xbench_command
from xbench.report.charts import canvas
from xbench.report.charts.history import history_charts
from xbench.report.findings.history import find_history


def conv1_forward(history):
    """The heights of torch's line in the chart of conv1."""
    chart = next(c for c in history_charts(history, 20)[0] if c.title == "cifar10: conv1")
    with canvas.drawing("svg"):
        area = canvas.Area(Figure((canvas.WIDTH, chart.height)), "svg")
        chart.draw(area)
    line = next(line for line in area.figure.axes[0].lines if line.get_marker() == "o")
    return [None if isnan(y) else y for y in line.get_ydata()]


@pytest.fixture
def runs():
    return [variants.later(variants.stored(), day, factor=day) for day in (1, 2, 3)]


def test_runs_are_drawn_in_the_order_of_time_with_a_chart_for_each_layer(runs):
    history = find_history([runs[2], runs[0], runs[1]])
    first = runs[0]["rows"][0]["seconds"]
    assert conv1_forward(history) == pytest.approx([first, 2 * first, 3 * first])
    charts, left_out = history_charts(history, 20)
    assert (len(charts), left_out, history.notes) == (16, 0, [])
    charts, left_out = history_charts(history, 2)
    assert (charts[0].title, left_out) == ("cifar10: the whole network", 14)


def test_a_layer_that_computed_something_else_is_not_joined_to_its_namesake(runs):
    runs[0]["rows"][0]["key"] = "another"
    history = find_history(runs)
    assert conv1_forward(history)[0] is None
    assert "Left out 1 of the rows of run 1" in history.notes[0]


def test_a_failed_run_breaks_the_line(runs):
    variants.fail(runs[1]["rows"][0], "timeout")
    history = find_history(runs)
    assert [y is None for y in conv1_forward(history)] == [False, True, False]
    assert "timeout in run 2, torch forward" in history_charts(history, 20)[0][1].caption


def test_another_machine_breaks_the_line_and_changes_are_named(runs):
    runs[2]["machine"]["cpus"] = 64
    runs[2]["targets"][1]["version"] = "0.11"
    history = find_history(runs)
    assert [y is None for y in conv1_forward(history)] == [False, False, True, False]
    assert history.notes == ["From run 2 to 3: machine cpus 2 → 64; jax version 0.10.2 → 0.11."]


def test_a_stranger_among_the_results_is_left_out_and_named(runs):
    history = find_history([variants.swept({1: (1, 2)}), *runs])
    assert history.runs == runs
    assert "no row in common" in history.notes[0]


def test_a_folder_gives_a_history(tmp_path):
    document = variants.with_paths([("first",), ("second",)])
    for day in (1, 2):
        variants.saved(variants.later(document, day), tmp_path / f"{day}.json")
    (tmp_path / "notes.txt").write_text("not a result")
    finished = xbench_command("report", tmp_path, "--format", "svg")
    assert finished.returncode == 0, finished.stderr
    assert "cifar10: second" in finished.stdout
    assert "The newest of 2 runs" in finished.stdout


def test_results_with_no_row_in_common_are_refused(tmp_path):
    other = variants.saved(variants.swept({1: (1, 2)}), tmp_path / "other.json")
    output = tmp_path / "report.html"
    finished = xbench_command("report", variants.STORED, other, "--output", output)
    assert_refused(finished, "other.json", "no row in common")
    assert not output.exists()


@pytest.mark.slow
def test_an_empty_folder_and_a_truncated_file_in_one_are_refused(tmp_path):
    assert_refused(xbench_command("report", tmp_path), "holds no .json file")
    (tmp_path / "cut.json").write_bytes(variants.STORED.read_bytes()[:5000])
    assert_refused(xbench_command("report", tmp_path, "--format", "html"), "cut.json", "truncated")
