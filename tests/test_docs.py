import re

import pytest

import xbench
from scripts.generate_docs import generated
from tests.support import PAGES, written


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
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
