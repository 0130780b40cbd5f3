"""Every public function and class has an example in its docstring, and the example runs."""

import doctest
import inspect
import re
import sys

import pytest

import xbench
import xbench.plugin
from scripts.api_pages import plugin_api, python_api
from xbench.tools.profiler.profile import Profile

EXPORTS = {
    name: getattr(package, name) for package in (xbench, xbench.plugin) for name in package.__all__
}
# `DeclaredInput` and the constants have no docstring of their own. The package's describes them.
DOCUMENTED = {
    name: item
    for name, item in (EXPORTS | {"Profile": Profile}).items()
    if inspect.isfunction(item) or inspect.isclass(item)
}
STARTS_A_MEASUREMENT = re.compile(r"xbench\.(run|race|tune|explain|profile|check_adapter)\(")


def examples_of(name):
    text = inspect.cleandoc(DOCUMENTED[name].__doc__ or "")
    return doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, None)


def marked(name):
    is_slow = any(STARTS_A_MEASUREMENT.search(one.source) for one in examples_of(name).examples)
    return pytest.param(name, marks=[pytest.mark.slow] if is_slow else [])


def test_each_public_function_and_class_has_an_example():
    assert [name for name in DOCUMENTED if not examples_of(name).examples] == []


def test_the_pages_describe_every_export():
    pages = python_api() + plugin_api()
    assert [name for name in EXPORTS if not re.search(f"^(###|-) `{name}`", pages, re.M)] == []


@pytest.mark.parametrize("name", [marked(name) for name in DOCUMENTED])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # As in an interactive session, an example can import a file that it has written.
    monkeypatch.syspath_prepend(tmp_path)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    outcome = runner.run(examples_of(name), out=report.append)
    sys.modules.pop("my_kernels", None)
    assert not outcome.failed, "".join(report)
