"""The public Python API."""

import sys
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from xbench.engine.options import Options
from xbench.engine.startup import Listener
from xbench.launch import run_for, settle
from xbench.plugin.discovery import Plugins
from xbench.report.comparison import comparison_verdict
from xbench.report.comparison_text import Wording, gate_of
from xbench.report.gate_text import GateWording
from xbench.report.sections import Style
from xbench.report.table import DEFAULT_WIDTH, render_table
from xbench.report.view import View
from xbench.results.overwriting import Kind, require_replaceable
from xbench.results.schema import Document, Row, TargetRecord
from xbench.results.storage import read_document, write_document
from xbench.spec.loader import read_suite
from xbench.spec.models import Layer, Network, Suite
from xbench.spec.resolve import resolve
from xbench.tools.conformance.kit import check_target
from xbench.tools.conformance.outcome import Conformance


class Result:
    """What a run measured. It prints as the table, and `result[key]` reads the file's keys."""

    def __init__(self, document: Document) -> None:
        self._document = document

    @property
    def rows(self) -> list[Row]:
        return self._document["rows"]

    @property
    def targets(self) -> list[TargetRecord]:
        return self._document["targets"]

    @property
    def warnings(self) -> list[str]:
        return self._document["warnings"]

    @cached_property
    def _comparison(self) -> Wording | None:
        return gate_of(self._document)

    @property
    def _gate(self) -> GateWording | None:
        return self._comparison.gate if self._comparison else None

    @property
    def passed(self) -> bool | None:
        """Whether it passes `fail_above`. None if the gate cannot judge, or there is no gate."""
        return {"passed": True, "failed": False}.get(self._gate.outcome) if self._gate else None

    @property
    def reason(self) -> str:
        """Why `passed` is what it is."""
        return self._gate.reason() if self._gate else "There is no gate; give fail_above."

    def __getitem__(self, key: str) -> Any:
        return dict(self._document)[key]

    def save(self, path: str | PathLike[str]) -> None:
        require_replaceable(path, Kind.RESULT, option="path")
        write_document(self._document, Path(path))

    def __repr__(self) -> str:
        table, wording = render_table(View(self._document), Style()), self._comparison
        verdict = [comparison_verdict(wording, DEFAULT_WIDTH)] if wording else []
        return "\n".join(text.plain for text in (table, *verdict))

    def _repr_html_(self) -> str:
        from xbench.report.page.notebook import render_notebook

        return render_notebook(self._document)

    def to_pandas(self) -> Any:
        """The rows as a DataFrame. Needs pandas."""
        from xbench.report.page.notebook import data_frame

        return data_frame(self._document)


def run(suite: Any = (), frameworks: str | Sequence[str] | None = None, **options: Any) -> Result:
    """Check and time a suite. The options are those of `xbench run`, with _ for -.

    `suite` is a path, a bundled name, a one-off convolution, a Suite, a Network, a Layer, a torch
    module (with `input`), or a list of these. Nothing is saved unless `output` is given.
    Raises InputError for bad input; a row that fails has its `status` set, and raises nothing.
    """
    input, constant = options.pop("input", None), options.pop("constant", None)
    settled = Options.read({"frameworks": frameworks, **options})
    sources = [_source(item) for item in (suite if isinstance(suite, list | tuple) else [suite])]
    return Result(
        run_for(settle(sources, input, constant, settled, _say), Listener(say=_say)).execute()
    )


def race(contenders: Any = (), **options: Any) -> Result:
    """Check and time the user's own code. The options are those of `xbench race`, with _ for -.

    `contenders` maps names to functions, models or SOURCE texts, or is a list of them. Each may be
    a pair with its target, such as `(function, "jax")`. The first is the baseline.

    They are called with `args` and `kwargs`, whose arrays become each framework's own. `args` may
    also be a function that returns them. Or `input` and `tensor` give shapes or arrays, or lists
    and mappings of them. `sweep` maps names to lists of values, and `compare_by` is a function.
    """
    from xbench.workloads.code.setup import set_up_race

    return Result(run_for(set_up_race(contenders, options), Listener(say=_say)).execute())


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _source(item: Any) -> Any:
    if isinstance(item, Network | Layer):
        return Suite(name=item.name or "suite", benchmarks=[item])
    return Path(item) if isinstance(item, PathLike) else item


def load_suite(source: str | PathLike[str], plugin: Sequence[str | PathLike[str]] = ()) -> Suite:
    """Read and validate a suite. `plugin` names files that add ops which it uses."""
    suite = read_suite(source if isinstance(source, str) else Path(source))
    resolve(suite, Plugins(Options.read({"plugin": plugin}).plugin).ops)
    return suite


def load_result(path: str | PathLike[str]) -> Result:
    return Result(read_document(Path(path)))


def check_adapter(
    target: str, only: str | Sequence[str] = (), plugin: Sequence[str | PathLike[str]] = ()
) -> Conformance:
    """Run the conformance kit, as `xbench adapter check` does. See `passed` and `rows`."""
    return check_target(target, Options.read({"only": only, "plugin": plugin}))
