"""The public Python API."""

import sys
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from xbench.engine.options import Options
from xbench.engine.startup import Listener
from xbench.errors import InputError, brief, unknown
from xbench.launch import run_for, settle, settle_race, settle_tuning, tunable_race
from xbench.plugin.discovery import Plugins
from xbench.report.comparison import comparison_verdict
from xbench.report.comparison_text import Wording, gate_of
from xbench.report.gate_text import GateWording
from xbench.report.names import for_reading
from xbench.report.sections import Style
from xbench.report.table import DEFAULT_WIDTH, render_table
from xbench.report.view import View
from xbench.results.overwriting import Kind, recorded_inputs, require_replaceable
from xbench.results.schema import Document, Row, TargetRecord
from xbench.results.storage import read_document, require_writable, write_document
from xbench.spec.loader import read_suite
from xbench.spec.models import Layer, Network, Suite
from xbench.spec.resolve import resolve
from xbench.tools.conformance.kit import check_target
from xbench.tools.conformance.outcome import Conformance
from xbench.workloads.code.reopening import RaceCall

_EXPLAIN_OPTIONS = ("output", "plugin", "timeout", "verbose")


class Result:
    """What a run measured. It prints as the table, and `result[key]` reads the file's keys."""

    def __init__(self, document: Document, call: RaceCall | None = None) -> None:
        """`call` has the Python objects of a race, which `explain` and `tune` need again."""
        self._document, self._call = document, call or RaceCall()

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
        (shown,) = for_reading([self._document])
        table, wording = render_table(View(shown), Style()), gate_of(shown)
        verdict = [comparison_verdict(wording, DEFAULT_WIDTH)] if wording else []
        return "\n".join(text.plain for text in (table, *verdict))

    def _repr_html_(self) -> str:
        from xbench.report.page.notebook import render_notebook

        return render_notebook(for_reading([self._document])[0])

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
    document = run_for(settle_race(contenders, options), Listener(say=_say)).execute()
    return Result(document, RaceCall(contenders, options))


def explain(
    result: Result | str | PathLike[str],
    layer: str | Sequence[str] = (),
    only: str | Sequence[str] = (),
    **options: Any,
) -> Result:
    """Find what makes a result's rows slow, as `xbench explain` does, and return a copy with that.

    `result` is what `race` or `run` returned, or the path of a saved result. The rows of your own
    code get `lines`, and rows of both kinds get `findings` and `kernels`. The other options are
    `output`, `plugin`, `timeout` and `verbose`. Raises InputError if the code has changed since.
    """
    from xbench.tools.explain.start import explainer_for

    for name in options.keys() - _EXPLAIN_OPTIONS:
        raise InputError(unknown("option", name, _EXPLAIN_OPTIONS))
    settled = Options.read({"layer": layer, "only": only, **options})
    name, result = _named(result)
    document, path = deepcopy(result._document), settled.output
    require_replaceable(path, Kind.RESULT, [*settled.plugin, *recorded_inputs(document)])
    if path:
        require_writable(Path(path))
    explainer = explainer_for(document, name, settled.only, settled.layer, settled, result._call)
    explainer.execute(Listener(say=_say))
    if path:
        write_document(document, Path(path))
    return Result(document, result._call)


def tune(
    subject: Any,
    frameworks: str | Sequence[str] | None = None,
    lower_precision: bool = False,
    **options: Any,
) -> Result:
    """Search for faster settings, as `xbench tune` does, and time the best against the start.

    `subject` is what `race` takes as contenders, the result of a race, or what `run` takes as a
    suite. The options are `budget` in seconds, and those of `race` or `run`. Each tuned target has
    its `tuning`, whose `program` holds the lines to paste into your own code.
    """
    from xbench.tools.tune.start import tune_run

    options = {"frameworks": frameworks or options.pop("framework", None), **options}
    if isinstance(subject, Result):
        setup, call = tunable_race(subject._document, "the result", subject._call, options)
    else:
        many = isinstance(subject, list | tuple)
        given = [_source(item) for item in subject] if many else _source(subject)
        setup, call = settle_tuning(given, options, _say)
    return Result(tune_run(setup, Listener(say=_say), False, lower_precision).execute(), call)


def _named(result: Result | str | PathLike[str]) -> tuple[str, Result]:
    if isinstance(result, Result):
        return "the result", result
    if not isinstance(result, str | PathLike):
        raise InputError(f"{brief(result)} is no result; give what xbench.race returned, or a path")
    return str(result), load_result(result)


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
