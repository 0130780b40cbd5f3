"""The public Python API: the functions that measure, and the `Result` that they return."""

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
from xbench.launch import (
    create_run,
    prepare_race,
    prepare_race_tuning,
    prepare_suites,
    prepare_tuning,
)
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
    """The measurements of one run or race. Printing a result shows its table.

    `run`, `race`, `explain`, `tune` and `load_result` each return one. `result[key]` reads any
    top-level key of the result file, such as "machine" or "options".

    Example:
        >>> import xbench
        >>> double = lambda x: x * 2
        >>> result = xbench.race({"double": double}, frameworks="numpy", input=[16], quick=True)
        >>> [(row["target"], row["phase"], row["status"]) for row in result.rows]
        [('double@numpy', 'forward', 'ok')]
        >>> result["complete"]
        True
        >>> result.save("double.json")
    """

    def __init__(self, document: Document, call: RaceCall | None = None) -> None:
        self._document = document
        # The Python objects that a race was given, which `explain` and `tune` need again.
        self._call = call or RaceCall()

    @property
    def rows(self) -> list[Row]:
        """The measurements, as one dict for each layer or network, phase and target. The keys
        include `benchmark`, `layer`, `phase`, `target`, `status` and `seconds`."""
        return self._document["rows"]

    @property
    def targets(self) -> list[TargetRecord]:
        """One dict for each target, with its `id`, `framework`, `version` and `settings`."""
        return self._document["targets"]

    @property
    def warnings(self) -> list[str]:
        """The warnings that the run recorded, as sentences."""
        return self._document["warnings"]

    @cached_property
    def _comparison(self) -> Wording | None:
        return gate_of(self._document)

    @property
    def _gate(self) -> GateWording | None:
        return self._comparison.gate if self._comparison else None

    @property
    def passed(self) -> bool | None:
        """Whether the result passes the gate that `fail_above` set. The value is None if there is
        no gate, or if the gate cannot judge."""
        return {"passed": True, "failed": False}.get(self._gate.outcome) if self._gate else None

    @property
    def reason(self) -> str:
        """A text that says why the gate passed, failed or could not judge."""
        return self._gate.reason() if self._gate else "There is no gate; give fail_above."

    def __getitem__(self, key: str) -> Any:
        return dict(self._document)[key]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result as a JSON file, which `load_result` and `xbench report` read.

        Args:
            path: The file to write. It may replace only an earlier result or an empty file.

        Raises:
            InputError: `path` holds another kind of file, or cannot be written.
        """
        require_replaceable(path, Kind.RESULT, option="path")
        write_document(self._document, Path(path))

    def __repr__(self) -> str:
        (shown,) = for_reading([self._document])
        table = render_table(View(shown), Style())
        wording = gate_of(shown)
        verdict = [comparison_verdict(wording, DEFAULT_WIDTH)] if wording else []
        return "\n".join(text.plain for text in (table, *verdict))

    def _repr_html_(self) -> str:
        from xbench.report.page.notebook import render_notebook

        return render_notebook(for_reading([self._document])[0])

    def to_pandas(self) -> Any:
        """Return a copy of the rows as a pandas DataFrame.

        Raises:
            ImportError: pandas is not installed.
        """
        from xbench.report.page.notebook import data_frame

        return data_frame(self._document)


def run(suite: Any = (), frameworks: str | Sequence[str] | None = None, **options: Any) -> Result:
    """Check and time the layers and networks of a suite, as `xbench run` does.

    Each option is the flag of the same name, with `_` for `-`. None stands for an option that is
    not given. Notes go to standard error, and warnings to `Result.warnings`.

    Args:
        suite: What to measure: a suite's path, the name of a bundled suite, a one-off convolution
            such as "i3x128,k96x11", a `Suite`, a `Network`, a `Layer`, an ONNX file, a torch module
            (with `input`), or a list of these.
        frameworks: The targets, as "torch,jax" or ["torch", "torch:compile"]. The first is the
            baseline. The default is the suite's `targets`, or else the installed frameworks.

    Keyword Args:
        output: The file to save the result in. Without it, nothing is saved.
        only: The benchmarks to measure, by name, glob or number.
        layer: The layers or groups to measure, by name, glob or number. Whole networks are then
            left out.
        phase: Any of "forward", "backward", "step", "backward_input" and "backward_weights". The
            default is the first three.
        whole: Groups of layers to also time as one call.
        batch: The batch size, in place of the suite's.
        dtype: The dtype, in place of the suite's, such as "bfloat16" or "mixed_float16".
        inference: If true, run as if the suite said `train: false`.
        device: The device, such as "cuda:1". The default is the suite's, or else the CPU.
        threads: The number of threads of each target. The default is one per core.
        input: The shapes of a model's inputs, without the batch, such as "3,224,224".
        constant: Fixed values for inputs of an ONNX file that give a shape or axes, as "axes=1,2".
        data: A file with a real batch: .npz, .npy or a CIFAR-10 binary batch.
        rounds: The exact number of rounds. It cannot go with `interval` or `budget`.
        quick: If true, take one short round, with no confidence intervals. It cannot go with
            `rounds`, `interval` or `budget`.
        interval: The half-width of confidence interval to aim for, such as "5%".
        budget: The seconds allowed for the whole run. The first rounds are always taken.
        timeout: The seconds after which a worker counts as hung. The default is 600.
        fail_above: A limit on slowdowns against the baseline, such as "10%" or "10%,memory=25%".
            `Result.passed` has the outcome.
        latency: A number of single calls to time as well, for p50, p90 and p99.
        calls: The number of calls in the total that includes set-up. The default is 1000.
        cold_cache: If true, flush the device's caches before every call.
        host_profile: If true, add a separate pass under cProfile.
        plugin: Plugin files to load.
        resume: The result file of an interrupted run, to finish.
        ray: The address of a Ray cluster to spread the benchmarks over. "local" starts one.
        title: The heading of the report.
        verbose: If true, show what the workers print.

    Returns:
        The `Result`. A row that fails raises nothing; its `status` and `message` say what happened.

    Raises:
        InputError: The suite, a target or an option is not valid.

    Example:
        >>> import xbench
        >>> layer = xbench.Layer(op="dense", input=[8], units=4)
        >>> result = xbench.run(layer, "torch", phase="forward", quick=True)
        >>> [(row["op"], row["phase"], row["status"]) for row in result.rows]
        [('dense', 'forward', 'ok')]
    """
    input = options.pop("input", None)
    constant = options.pop("constant", None)
    parsed = Options.read({"frameworks": frameworks, **options})
    items = suite if isinstance(suite, list | tuple) else [suite]
    setup = prepare_suites(
        [_suite_source(item) for item in items], input, constant, parsed, _print_to_stderr
    )
    return Result(create_run(setup, Listener(say=_print_to_stderr)).execute())


def race(contenders: Any = (), **options: Any) -> Result:
    """Check that your own functions or models agree, and time them, as `xbench race` does.

    A race takes the options below, and those of `run` except `only`, `whole` and `constant`. Arrays
    among the arguments are converted to each contender's framework.

    Args:
        contenders: A list of contenders, or a dict from names to contenders. The first is the
            baseline. Each is a function, a model or a text such as "mine.py:old", or a pair of one
            and its target, such as `(function, "jax")`.

    Keyword Args:
        frameworks: The targets on which to run each contender that names none. `framework` means
            the same.
        args: A tuple of real arguments, or a function that returns the arguments.
        kwargs: A dict of keyword arguments.
        arg: Further keyword arguments, as a dict of literals or as "NAME=VALUE" texts.
        input: The shapes of random arguments, without the batch. Arrays, whose values are used, and
            nested lists and dicts work too. It cannot go with `args`.
        tensor: Like `input`, for arguments that have no batch, such as weights.
        batch: The batch size of `input`. The default is 8, or that of the data.
        data: An .npz file with real values for the inputs, by name.
        sweep: A dict from names to lists of values, each of which gets a benchmark. A name is a
            parameter of the `args` function, "batch", or a keyword argument.
        against: A git revision. The one contender is raced against itself at that revision.
        layers: If true, also time each module of a model.
        layer: The only modules to time, by name.
        concurrency: Numbers of simultaneous callers, each of which gets a benchmark.
        tolerance: The relative L2 error to allow, such as "2%", for a rewrite that differs on
            purpose.
        outputs: The only outputs to compare, by key or index.
        compare_by: A function `same(expected, got)` that decides whether two outputs agree.
        in_place: The arguments that contenders may overwrite, by name or index.
        match: A dict from a contender's names of weights or modules to the baseline's.
        unchecked: If true, skip the check. Every report then says so.

    Returns:
        The `Result`. A contender that differs from the baseline raises nothing; its rows have the
        status "mismatch", and no time.

    Raises:
        InputError: A contender cannot be loaded, the arguments do not fit it, or an option is not
            valid.

    Example:
        >>> import numpy as np
        >>> import xbench
        >>> contenders = {"power": lambda x: x**2, "product": lambda x: x * x}
        >>> x = np.linspace(-1, 1, 100)
        >>> result = xbench.race(contenders, frameworks="numpy", args=(x,), quick=True)
        >>> [(row["target"], row["status"]) for row in result.rows]
        [('power@numpy', 'ok'), ('product@numpy', 'ok')]
    """
    document = create_run(
        prepare_race(contenders, options), Listener(say=_print_to_stderr)
    ).execute()
    return Result(document, RaceCall(contenders, options))


def explain(
    result: Result | str | PathLike[str],
    layer: str | Sequence[str] = (),
    only: str | Sequence[str] = (),
    **options: Any,
) -> Result:
    """Measure a result's rows again to find what makes them slow, as `xbench explain` does.

    This runs the code, plugins and interpreters that the result names, so explain only your own
    results.

    Args:
        result: What `race` or `run` returned, or the path of a saved result.
        layer: The layers or modules to explain. By default, xbench picks the rows that make most of
            the difference from the baseline, or with one target the costliest.
        only: The benchmarks to pick rows from.

    Keyword Args:
        output: The file to save the explained result in. Without it, nothing is saved.
        plugin: Plugin files to load.
        timeout: The seconds after which a worker counts as hung. The default is 600.
        verbose: If true, show what the workers print.

    Returns:
        A copy of the result, in which the explained rows have `findings` and `kernels`. The rows of
        a race also have `lines`, the time by source line.

    Raises:
        InputError: The code has changed since the race, the result is a profile or a race's
            bisection, or an option is not valid.

    Example:
        >>> import numpy as np
        >>> import xbench
        >>> result = xbench.race([np.linalg.norm], frameworks="numpy", input=[64], quick=True)
        >>> explained = xbench.explain(result)
        >>> "lines" in explained.rows[0]
        True
    """
    from xbench.tools.explain.start import explainer_for

    if unexpected := options.keys() - _EXPLAIN_OPTIONS:
        raise InputError(unknown("option", next(iter(unexpected)), _EXPLAIN_OPTIONS))
    parsed = Options.read({"layer": layer, "only": only, **options})
    name, result = _named_result(result)
    document = deepcopy(result._document)
    path = parsed.output
    require_replaceable(path, Kind.RESULT, [*parsed.plugin, *recorded_inputs(document)])
    if path:
        require_writable(Path(path))
    explainer = explainer_for(document, name, parsed.only, parsed.layer, parsed, result._call)
    explainer.execute(Listener(say=_print_to_stderr))
    if path:
        write_document(document, Path(path))
    return Result(document, result._call)


def tune(
    subject: Any,
    frameworks: str | Sequence[str] | None = None,
    lower_precision: bool = False,
    **options: Any,
) -> Result:
    """Search for faster settings, and time the best against the original, as `xbench tune` does.

    The search takes the options of `race` or `run`, except `against`, `fail_above`, `quick`, `ray`,
    `resume`, `rounds` and `unchecked`. With the result of a race, it takes only the four options
    below.

    Args:
        subject: Contenders as `race` takes them, the result of a race, or a suite as `run` takes
            it.
        frameworks: The targets to tune, as in `run`.
        lower_precision: If true, also try bfloat16, TF32 and options such as `fast_math`.

    Keyword Args:
        budget: The seconds allowed for the search and the final run. The default is 300.
        output: The file to save the result in. Without it, nothing is saved.
        timeout: The seconds after which a worker counts as hung. The default is 600.
        verbose: If true, show what the workers print.

    Returns:
        A `Result` that has each target as it was given and as it was tuned. A tuned target has the
        key `tuning`, whose `program` holds the lines to paste into your own code.

    Raises:
        InputError: The subject cannot be tuned, or an option is not valid.

    Example:
        >>> import xbench
        >>> result = xbench.tune({"double": lambda x: x * 2}, "numpy", input=[16], budget=1)
        >>> [target["id"] for target in result.targets]
        ['double@numpy', 'double@numpy-tuned']
    """
    from xbench.tools.tune.start import tune_run

    options = {"frameworks": frameworks or options.pop("framework", None), **options}
    if isinstance(subject, Result):
        setup, call = prepare_race_tuning(subject._document, "the result", subject._call, options)
    else:
        is_list = isinstance(subject, list | tuple)
        given = [_suite_source(item) for item in subject] if is_list else _suite_source(subject)
        setup, call = prepare_tuning(given, options, _print_to_stderr)
    return Result(
        tune_run(setup, Listener(say=_print_to_stderr), False, lower_precision).execute(), call
    )


def _named_result(result: Result | str | PathLike[str]) -> tuple[str, Result]:
    """Return what to call the result in error messages, and the result, loaded if it is a path."""
    if isinstance(result, Result):
        return "the result", result
    if not isinstance(result, str | PathLike):
        raise InputError(f"{brief(result)} is no result; give what xbench.race returned, or a path")
    return str(result), load_result(result)


def _print_to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


def _suite_source(item: Any) -> Any:
    """Wrap a lone layer or network in a suite, and turn a path-like object into a Path."""
    if isinstance(item, Network | Layer):
        return Suite(name=item.name or "suite", benchmarks=[item])
    return Path(item) if isinstance(item, PathLike) else item


def load_suite(source: str | PathLike[str], plugin: Sequence[str | PathLike[str]] = ()) -> Suite:
    """Read and validate a suite, without running it.

    Args:
        source: A YAML file, the name of a bundled suite, or a one-off convolution.
        plugin: Plugin files that add ops which the suite uses.

    Returns:
        The `Suite`, which `run` accepts.

    Raises:
        InputError: The suite is missing or not valid. The message names the place and the fix.

    Example:
        >>> import xbench
        >>> suite = xbench.load_suite("cifar10")
        >>> suite.name, len(suite.benchmarks)
        ('cifar10', 1)
    """
    suite = read_suite(source if isinstance(source, str) else Path(source))
    resolve(suite, Plugins(Options.read({"plugin": plugin}).plugin).ops)
    return suite


def load_result(path: str | PathLike[str]) -> Result:
    """Read a result file that a command or `Result.save` wrote.

    Args:
        path: The JSON file.

    Returns:
        The `Result`.

    Raises:
        InputError: The file cannot be read, or is not a result.

    Example:
        >>> import xbench
        >>> double = lambda x: x * 2
        >>> xbench.race([double], frameworks="numpy", input=[16], quick=True).save("double.json")
        >>> xbench.load_result("double.json").rows[0]["status"]
        'ok'
    """
    return Result(read_document(Path(path)))


def check_adapter(
    target: str, only: str | Sequence[str] = (), plugin: Sequence[str | PathLike[str]] = ()
) -> Conformance:
    """Run the cases that every adapter must pass, as `xbench adapter check` does.

    Args:
        target: One framework or target, such as "jax" or "jax:eager".
        only: The cases to run, by name or glob. The default is all of them.
        plugin: Plugin files to load, for an adapter that has no package.

    Returns:
        An object that prints as the command's report. Its `passed` is true if some case ran and
        none failed. Its `rows` has a dict for each check, with the keys `case`, `op`, `phase`,
        `dtype`, `status`, `message` and `fix`.

    Raises:
        InputError: The target is unknown or names several targets, or `only` matches no case.

    Example:
        >>> import xbench
        >>> xbench.check_adapter("torch", only="tanh").passed
        True
    """
    return check_target(target, Options.read({"only": only, "plugin": plugin}))
