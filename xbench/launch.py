"""From what a user gave, on the command line or in Python, to a run that is ready to start."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from xbench.engine.options import Options
from xbench.engine.run import Run
from xbench.engine.setup import Setup, command_line
from xbench.engine.startup import Listener
from xbench.importers.suites import with_models_imported
from xbench.results.overwriting import Kind, require_replaceable
from xbench.results.storage import read_document
from xbench.workloads.suite.resume import resumed
from xbench.workloads.suite.setup import set_up


def settle(
    given: Sequence[Any], input: Any, constant: Any, options: Options, say: Callable[[str], None]
) -> Setup:
    # Importing a model is slow, and the run sees only the suite that comes of it.
    require_replaceable(options.output, Kind.RESULT, [*given, *options.plugin, options.data])
    if options.resume and "race" in read_document(options.resume)["options"]:
        from xbench.workloads.code.setup import set_up_race

        return set_up_race(given, options.model_dump(exclude_defaults=True))
    sources, batch = with_models_imported(given, input, constant, options.batch, say)
    typed, options = (
        options,
        options.model_copy(update={"batch": batch} if batch != options.batch else {}),
    )
    if options.resume:
        return resumed(sources, options)
    setup = set_up(sources, options)
    flags = [
        word
        for flag, values in (("--input", input), ("--constant", constant))
        for value in (values if isinstance(values, list) else [values] * (values is not None))
        for word in (flag, value)
    ]
    if all(isinstance(word, str) for word in (*given, *flags)):  # a model is named as typed
        return replace(setup, command=f"{command_line(given, typed)} {shlex.join(flags)}".rstrip())
    return setup


def run_for(setup: Setup, listener: Listener, always_save: bool = False) -> Run:
    if not setup.options.ray:
        return Run(setup, listener, always_save)
    from xbench.engine.cluster.run import ClusterRun

    return ClusterRun(setup, listener, always_save)
