"""What a report says before any table, and that every format says it."""

from html import unescape

import pytest

from tests.report import variants
from tests.support import xbench_command
from xbench.report.content import content_of
from xbench.report.markdown import render_markdown
from xbench.report.names import for_reading, short_names
from xbench.report.numbers import ratio_text
from xbench.report.page.render import render_page
from xbench.report.sections import Style
from xbench.report.table import render_table
from xbench.report.view import View
from xbench.stats.intervals import Estimate


def content(document):
    return content_of(View(for_reading([document])[0]), Style())


def scaled(document, phase, factor):
    base, rival = (variants.find(document, None, phase, name) for name in ("torch", "jax"))
    variants.set_samples(base, [[1.0], [1.01], [0.99], [1.0]])
    variants.set_samples(rival, [[factor * noise] for noise in (1, 1, 1, 1.01)], base)
    return base, rival


def test_every_format_gives_a_slower_forward_pass_and_more_memory_beside_an_equal_step():
    document = variants.stored()
    base, rival = scaled(document, "step", 1.0)
    scaled(document, "forward", 1.12)
    base["peak_bytes"], rival["peak_bytes"] = 200_000_000, 290_000_000
    page = render_page([document], Style())
    for text in (
        render_table(View(document), Style(), 200).plain,
        render_markdown(View(document), Style()),
        unescape(page[: page.index("</header>")]),
    ):
        assert "The forward pass alone is 12% slower in jax" in text
        assert "Peak memory is 45% higher in jax: 290 MB against 200 MB." in text


@pytest.mark.parametrize(("version", "caveats"), [("3.11.7", []), ("3.13.1", ["Python differs"])])
def test_another_environment_is_a_caveat_only_with_another_python(version, caveats):
    document = variants.stored()
    first, second = document["targets"]
    second["settings"]["python"] = "/elsewhere/bin/python"
    first["libraries"]["python"], second["libraries"]["python"] = "3.11.7", version
    assert [text.partition(":")[0] for text in content(document).caveats] == caveats


def test_a_warning_leads_only_if_it_bears_on_the_answer():
    document = variants.stored()
    warning = "Other load on this machine may have changed 1 row (x). Stop other programs."
    document["warnings"] = [warning]
    variants.find(document, "relu4", "forward", "jax")["flags"] = ["load"]
    assert (content(document).warnings, content(document).minor_warnings) == ([], [warning])
    variants.find(document, None, "step", "jax")["flags"] = ["load"]
    assert content(document).warnings == [warning]


@pytest.mark.parametrize(("threads", "words"), [(1, "1 thread,"), (11, "11 threads,")])
def test_the_number_of_threads_has_its_plural(threads, words):
    document = variants.stored()
    for target in document["targets"]:
        target["settings"]["threads"] = threads
    assert f"; {words}" in content_of(View(document), Style()).context


def test_a_training_run_has_no_section_on_serving_or_start_up():
    document = variants.stored()
    variants.find(document, None, "step", "jax")["first_result_seconds"] = 5.0
    page = render_page([document], Style())
    assert 'id="serving"' not in page and "With set-up" not in page


def test_a_recurring_stall_gives_its_size():
    document = variants.stored()
    variants.find(document, None, "step", "jax").update(flags=["bursts"], stall_seconds=0.25)
    assert "In jax, a stall of 250 ms recurs; the time includes it." in content(document).findings


def test_a_repeated_layer_says_that_it_was_timed_once():
    table = render_table(View(variants.with_paths([(f"l{n}",) for n in range(16)])), Style()).plain
    labels = [line.split("  ")[0] for line in table.splitlines()]
    assert "l0" in labels and any(label.startswith("l15 =") for label in labels)
    assert "was timed once" in " ".join(table.split())


def test_an_interval_that_says_nothing_reads_unclear():
    assert ratio_text(Estimate(0.3, 7.7e-08, 1203000)) == "unclear"
    assert ratio_text(Estimate(50, 3, 900)) == "50 (3.0–900)"


def test_the_choice_names_the_fastest_and_the_fastest_in_full_precision():
    found = content(variants.runtimes())
    assert found.answers[0].startswith("The fastest is openvino int8: 8")
    assert "off by 3.1%, and 94% of its top classes agree" in found.answers[0]
    assert found.answers[1].startswith("In full precision, it is onnxruntime: 5")
    assert found.choice[0].columns[0].texts == ["openvino int8", "onnxruntime", "torch eager"]
    assert found.title == "build" and not found.sections


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (["torch", "torch:compile", "torch#2"], None),
        (["f@torch", "g@torch"], None),
        (["jax:conv2d@3x32x32=pad_first", "jax"], ["jax conv2d@3x32x32=pad_first", "jax"]),
        (["jax:python=/home/me/envs/old/bin/python", "jax"], ["jax old", "jax"]),
        (["/work/a/old/model.py:build", "/work/a/new/model.py:build"], ["old", "new"]),
        (["../base/model.py:build", "model.py:build"], ["base/model.py:build", "model.py:build"]),
        (["torch:plugin=a/k.py", "torch:plugin=b/k.py"], None),
    ],
)
def test_names_are_short_and_still_apart(ids, names):
    assert list(short_names(ids).values()) == (names or ids)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_a_title_heads_the_report_as_text(format):
    finished = xbench_command("report", variants.STORED, "--format", format, "--title", "A <b> c")
    title = "A <b> c" if format == "table" else "A &lt;b&gt; c"
    assert title in finished.stdout[:700]
