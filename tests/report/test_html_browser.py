"""The page in a real Chromium."""

import os
import shutil
from contextlib import contextmanager
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from tests.report import variants
from xbench.report.page.render import render_page
from xbench.report.sections import Style

RESULTS = {
    "stored": lambda: [variants.stored()],
    "deep": lambda: [variants.deep()],
    "hostile": lambda: [variants.hostile()],
    "history": lambda: [
        variants.later(variants.swept({1: (1, 2), 8: (2, 2), 64: (8, 4)}), day) for day in (1, 2)
    ],
}
LABELS = "#layers table >> nth=0 >> tbody tr:visible > th"
# Each text that meets another, or leaves its chart.
CROWDED = """() => [...document.querySelectorAll("figure svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")]
    .map((t) => [t.textContent, t.getBoundingClientRect()]);
  return texts.filter(([, a], i) =>
    !a.width || a.left < frame.left - 1 || a.right > frame.right + 1 ||
    a.bottom > frame.bottom + 1 ||
    texts.slice(0, i).some(([, b]) =>
      a.left < b.right && b.left < a.right && a.top < b.bottom - 1 && b.top < a.bottom - 1)
  ).map(([text]) => text);
})"""


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens a page offline, and fails on any error, dialog or request."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    folder = tmp_path_factory.mktemp("pages")

    @cache
    def address(name):
        path = folder / f"{name}.html"
        path.write_text(render_page(RESULTS[name](), Style()), encoding="utf-8")
        return path.as_uri()

    @contextmanager
    def open_page(name, width=1200, **settings):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **settings)
        events, requests = [], []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address(name))
        yield page
        page.close()
        assert (events, requests) == ([], [address(name)])

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield open_page
        browser.close()


def labels(page):
    return page.locator(LABELS).all_text_contents()


def test_the_page_has_every_section(opened):
    document = variants.stored()
    with opened("stored") as page:
        assert page.locator(".answer").inner_text().startswith("A step of cifar10 takes")
        kinds = page.locator("figure").evaluate_all("all => all.map((f) => f.dataset.kind)")
        assert set(kinds) == {"gap", "times", "ratios", "memory", "compile", "roofline", "samples"}
        assert page.locator(".command").inner_text() == document["command"]
        assert document["machine"]["cpu"] in page.locator("#setup").inner_text()
        page.locator("#evidence > details > summary").click()
        page.locator("#evidence tbody summary").first.click()
        rounds = page.locator("#evidence pre").first.inner_text().splitlines()
        shown = [float(word) / 1e3 for line in rounds for word in line.partition(":")[2].split()]
        assert len(rounds) == len(document["rows"][0]["samples"])
        assert shown == pytest.approx([x for one in document["rows"][0]["samples"] for x in one])


def test_sorting_goes_by_value_across_units_and_keeps_the_sum_below(opened):
    rows = [row for row in variants.stored()["rows"] if row["layer"]]
    seconds = {
        r["layer"]: r["seconds"] for r in rows if (r["target"], r["phase"]) == ("jax", "backward")
    }
    with opened("stored") as page:
        table = page.locator("#layers table").first
        button = table.get_by_role("button", name="backward").nth(1)
        for sign in (-1, 1):
            button.click()
            times = [seconds[name] for name in labels(page)]
            # Times that print alike may stay in their order.
            assert times == pytest.approx(sorted(seconds.values(), key=lambda s: sign * s), rel=0.1)
            assert table.locator("tr").last.locator("th").inner_text() == "sum"
        button.click()
        assert labels(page) == list(seconds)


def test_the_filter_finds_layers_by_name_and_by_op(opened):
    with opened("stored") as page:
        for words, found in [("POOL", ["pool1", "pool2", "pool3"]), ("dense", ["fc1", "fc2"])]:
            page.fill("#layers input", words)
            assert labels(page) == found
            assert not page.locator("#layers tfoot").is_visible()
        page.fill("#layers input", "")
        assert len(labels(page)) == 15


@pytest.mark.slow
def test_groups_fold_and_the_filter_looks_into_them(opened):
    with opened("deep") as page:
        assert len(labels(page)) == 5 + 25
        page.get_by_role("button", name="bottleneck0").first.click()
        assert labels(page)[:4] == ["stage0", "bottleneck0", "conv1", "relu1"]
        page.get_by_role("button", name="stage0").click()
        assert labels(page)[:2] == ["stage0", "stage1"]
        page.locator("#layers .sort").first.dblclick()
        assert labels(page)[:2] == ["stage4", "bottleneck4"]
        page.fill("#layers input", "stage0/bottleneck1/ fc2")
        assert labels(page) == ["stage0", "bottleneck1", "fc2"]


@pytest.mark.parametrize("name", RESULTS)
def test_no_labels_overlap_and_nothing_is_wider_than_a_phone(opened, name):
    with opened(name) as page:
        page.evaluate("document.querySelectorAll('section > details').forEach(d => d.open = true)")
        assert page.locator("svg text").count() > (700 if name == "deep" else 50)
        assert page.evaluate(CROWDED) == []
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_charts_turn_light_on_dark_except_in_print(opened):
    colours = """() => [
      getComputedStyle(document.body).backgroundColor,
      getComputedStyle(document.querySelector("#gap svg > g > g:last-of-type text")).fill,
    ]"""
    with opened("stored", color_scheme="dark") as page:
        assert page.evaluate(colours) == ["rgb(17, 21, 27)", "rgb(230, 237, 243)"]
        page.emulate_media(media="print")
        assert page.evaluate(colours) == ["rgb(255, 255, 255)", "rgb(31, 35, 40)"]


def test_hostile_names_stay_text(opened):
    with opened("hostile") as page:
        assert labels(page) == variants.HOSTILE
        assert set(variants.HOSTILE) <= set(page.locator("svg text").all_text_contents())
        assert page.title().startswith("</title><script>")
        assert page.locator("script").count() == 1
        assert page.locator("img, iframe, b").count() == 0
