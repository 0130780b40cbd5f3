"""The page in a real Chromium."""

import os
import shutil
from contextlib import contextmanager
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report import variants
from xbench.report.page.render import render_page
from xbench.report.sections import Style

RESULTS = {
    "stored": lambda: [variants.stored()],
    "deep": lambda: [variants.deep()],
    "runtimes": lambda: [variants.runtimes()],
    "long": lambda: [variants.with_paths([(f"block{i // 15}", f"part{i}") for i in range(450)])],
    "hostile": lambda: [variants.hostile()],
    "history": lambda: [
        variants.later(variants.swept({1: (1, 2), 8: (2, 2), 64: (8, 4)}), day) for day in (1, 2)
    ],
}
PAGES = {**RESULTS, "many": lambda: [variants.many_networks(40)]}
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

# Whatever reaches beyond the window or is cut off, and each text that is under 11 pixels high.
UNREADABLE = """() => [...document.querySelectorAll("body *:not(script)")].filter((element) => {
  const box = element.getBoundingClientRect();
  if (!element.checkVisibility() || !box.width) return false;
  const sizes = [null, "::before"]
    .map((part) => parseFloat(getComputedStyle(element, part).fontSize));
  if (element instanceof SVGElement) {
    return element.tagName === "text" && sizes[0] * element.getScreenCTM().a < 11;
  }
  const isCut = element.matches("div, td, th, pre") &&
    element.scrollWidth > element.clientWidth + 1;
  return isCut || box.right > innerWidth || Math.min(...sizes) < 11;
}).map((element) => element.outerHTML.slice(0, 120))"""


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
        path.write_text(render_page(PAGES[name](), Style()), encoding="utf-8")
        return path.as_uri()

    @contextmanager
    def open_page(name, width=1200, loads=1, **settings):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **settings)
        events, requests = [], []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address(name))
        page.evaluate("Promise.all(tables.values()).then(() => null)")
        yield page
        page.close()
        assert (events, requests) == ([], [address(name)] * loads)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield open_page
        browser.close()


def labels(page):
    page.evaluate("Promise.all(tables.values())")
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
            assert times == sorted(seconds.values(), key=lambda s: sign * s)
            assert table.locator("tr").last.locator("th").inner_text() == "sum"
        button.click()
        assert labels(page) == list(seconds)


def test_the_filter_finds_layers_by_name_and_by_op(opened):
    with opened("stored") as page:
        for words, found in [("POOL", ["pool1", "pool2", "pool3"]), ("dense", ["fc1", "fc2"])]:
            page.fill("#layers input", words)
            assert labels(page) == found
            assert not page.locator("#layers tfoot").is_visible()
        for digits in ("ms", "6.9", "36"):
            page.fill("#layers input", digits)
            assert labels(page) == []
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
        page.get_by_role("button", name="bottleneck1").click()
        assert labels(page) == ["stage0", "bottleneck1"]


@pytest.mark.slow
def test_a_flat_list_sorts_across_groups_and_all_fold_at_once(opened):
    with opened("long") as page:
        page.get_by_role("button", name="Unfold all").click()
        assert labels(page)[:2] == ["block0", "part0"] and len(labels(page)) == 200
        page.get_by_role("button", name="Show all 480 rows").click()
        assert len(labels(page)) == 480
        page.get_by_role("button", name="Fold all", exact=True).click()
        assert len(labels(page)) == 30
        page.get_by_role("button", name="Flat list").click()
        page.locator("#layers").get_by_role("button", name="backward").nth(1).click()
        # Each block holds a copy of conv2, which is the costliest layer.
        assert labels(page)[:3] == ["block0/part3", "block1/part18", "block2/part33"]
        page.evaluate("scrollBy(0, 1500)")
        assert page.locator("#layers table").first.bounding_box()["y"] < 0
        assert page.locator("#layers thead").first.bounding_box()["y"] == pytest.approx(0, abs=1)


def test_the_filter_agrees_with_the_table_after_back(opened):
    with opened("stored", loads=2) as page:
        page.fill("#layers input", "pool")
        assert len(labels(page)) == 3
        page.goto("about:blank")
        page.go_back()
        assert page.input_value("#layers input") == "pool"
        assert labels(page) == ["pool1", "pool2", "pool3"]


@pytest.mark.slow
def test_a_large_page_fits_each_table_as_it_comes_into_view(opened):
    with opened("many", width=390) as page:
        last = page.locator("#layers table:has(tfoot)").last
        assert not last.evaluate("table => table.checkVisibility({contentVisibilityAuto: true})")
        last.scroll_into_view_if_needed()
        expect(last).to_have_class("grouped stacked")
        assert last.bounding_box()["width"] <= 390
        page.fill("#layers input", "pool")
        expect(page.locator("#layers output")).to_have_text(f"{40 * 3} found")
        page.fill("#layers input", "")
        expect(last.locator("tbody tr")).to_have_count(15)


def test_percentiles_from_few_calls_sort_by_value(opened):
    with opened("runtimes") as page:
        table = page.locator("#serving table")
        table.get_by_role("button", name="p99").click()
        page.evaluate("Promise.all(tables.values())")
        shown = table.locator("tbody td:last-child").all_text_contents()
        assert shown == ["~1.2 s", "~12 ms", "~900 µs"]


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_no_labels_overlap_and_nothing_is_wider_than_a_phone(opened, name):
    with opened(name) as page:
        page.evaluate("document.querySelectorAll('section > details').forEach(d => d.open = true)")
        assert page.locator("svg text").count() > (10 if name == "runtimes" else 50)
        assert page.evaluate(CROWDED) == []
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_nothing_overflows_or_is_too_small(opened, name):
    with opened(name, width=390) as page:
        page.evaluate("document.querySelectorAll('section > details').forEach(d => d.open = true)")
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            for scheme in ("light", "dark"):
                page.emulate_media(color_scheme=scheme)
                page.evaluate(
                    "new Promise(requestAnimationFrame).then(() => Promise.all(tables.values()))"
                )
                assert page.evaluate(UNREADABLE) == []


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
