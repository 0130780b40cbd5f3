import ast
import re

import pytest

import xbench
from scripts.generate_docs import generated
from tests.support import PAGES, ROOT, written


def test_generated_files_are_current():
    stale = [path.name for path, content in generated().items() if path.read_text() != content]
    assert stale == [], "run `make docs`"


def test_the_suites_in_the_docs_load(tmp_path):
    blocks = [b for page in PAGES for b in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    suites = [block for block in blocks if re.search("^benchmarks:", block, re.M)]
    assert len(suites) >= 3
    for text in suites:
        assert xbench.load_suite(written(tmp_path, text)).benchmarks


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall("^#+ (.*)", target.read_text().lower(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_manual_and_the_messages_use_plain_words():
    coined = re.compile(r"\b(luck|cures?|mend|pace|(take|took|of|the|longer|a) turns?)\b", re.I)
    texts = [page.read_text() for page in PAGES]
    for file in (*ROOT.glob("xbench/**/*.py"), *ROOT.glob("adapters/**/*.py")):
        nodes = ast.walk(ast.parse(file.read_text()))
        texts += [
            n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)
        ]
    # The kit's findings keep a key of that name.
    texts = [text.replace("`cure`", "") for text in texts if text != "cure"]
    assert [match[0] for text in texts for match in coined.finditer(text)] == []
