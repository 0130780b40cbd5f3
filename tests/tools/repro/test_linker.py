"""Copying source from modules: the copy must behave as the original, and hold nothing else."""

import importlib
import sys
from textwrap import dedent

import pytest

from xbench.tools.repro.classes import class_source, settled_attributes
from xbench.tools.repro.linker import Linker
from xbench.tools.repro.scopes import NotPortable


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes modules by name, and returns the last."""
    monkeypatch.syspath_prepend(tmp_path)
    written = []

    def write(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(dedent(source))
            written.append(name)
        importlib.invalidate_caches()
        return importlib.import_module(written[-1])

    yield write
    for name in written:
        sys.modules.pop(name, None)


def executed(linker, *more):
    source = "\n".join([linker.imports(), *linker.take_definitions(), *more])
    namespace = {}
    exec(source, namespace)
    assert "import base" not in source
    assert "from base" not in source
    return source, namespace


BASE = """
    import math as m
    SCALE = 2
    def unused(): return "left out"
    def slice(x): return x + 100
    def relu(x: "Missing") -> "Missing": return m.floor(max(x, 0)) * SCALE
    """


@pytest.mark.parametrize(
    "source",
    [
        "import base\nSCALE = 5\ndef f(x): return base.relu(x) + SCALE",
        "import cmath as m\nfrom base import relu as r\ndef f(x): return r(x) + m.sqrt(-1)",
        "import base\ndef f(x):\n def relu(y): return base.relu(y) + 1\n return relu(x)",
        "from base import *\ndef f(x): return relu(x)",
        "def f(x):\n from base import relu\n return relu(x)",
        "def f(x):\n import base\n return [base.relu(m) for m in (x, 1)]",
        "import base\ndef f(x): return base.slice(x), [1, 2][slice(1)]",
        "from base import relu\nT = {}\nT[1] = relu\nT.update(b=1)\nf = lambda x: T[1](x) + T['b']",
        "import base\nSCALE = 3\ndef f(SCALE, k=SCALE): return base.relu(SCALE) + k",
        "import base\nclass C:\n relu = staticmethod(base.relu)\nf = C.relu",
        "try:\n import absent_module as q\nexcept ImportError:\n q = 4\ndef f(x): return q",
        "import os.path\nN = 0\ndef f(x):\n global N\n N = x\n return N, os.path.sep",
    ],
)
def test_a_copy_computes_what_the_original_does(modules, source):
    module = modules(base=BASE, user=source + "\nif __name__ == '__main__':\n f(0)")
    linker = Linker((), (), ())
    name = linker.name(module, "f")
    text, namespace = executed(linker)
    assert namespace[name](3.5) == module.f(3.5)
    assert "left out" not in text
    assert "Missing" not in text
    assert "__main__" not in text


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("import base\ndef f(x): return getattr(base, 'relu')(x)", "as a value"),
        ("from base import *\ndef f(x): return SCALE * x", "where 'SCALE' comes from"),
    ],
)
def test_what_cannot_be_copied_is_refused(modules, source, phrase):
    with pytest.raises(NotPortable, match=phrase):
        Linker((), (), ()).name(modules(base=BASE, user=source), "f")


def test_a_class_keeps_only_what_is_called_and_can_happen(modules):
    module = modules(
        base="""
        class Base:
            def __init__(self):
                self.fast = True
                self.calls = 0
            def unused(self): return "left out"
            def run(self):
                self.calls += 1
                if not self.fast and self.unused():
                    return "left out"
                return "first" if self.calls == 0 else self.name
        """,
        user="""
        from base import Base
        class Child(Base):
            name: str = "child"
            def run(self): return super().run().upper()
        """,
    )
    linker = Linker((), (), ())
    known = settled_attributes(module.Child())
    name, source = class_source(module.Child, ["run"], known, linker)
    text, namespace = executed(linker, source)
    assert namespace[name]().run() == "CHILD"
    assert "left out" not in text
