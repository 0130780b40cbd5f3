"""From what a user gave, on the command line or in Python, to a run that is ready to start."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xbench.engine.options import Options
from xbench.engine.run import Run
from xbench.engine.setup import Setup, command_line
from xbench.engine.startup import Listener
from xbench.errors import InputError, OtherFramework
from xbench.importers.suites import is_own_code, with_models_imported
from xbench.importers.with_source import STORED, resumed_with_sources, with_sources
from xbench.results.overwriting import Kind, is_result, require_replaceable
from xbench.results.schema import Document
from xbench.results.storage import read_document
from xbench.workloads.code.reopening import RaceCall, race_to_tune, resumed_race
from xbench.workloads.code.setup import set_up_race
from xbench.workloads.suite.resume import resumed
from xbench.workloads.suite.setup import set_up

_OPTIONS_OF_A_SEARCH = {"budget", "output", "timeout", "verbose"}


def settle(
    given: Sequence[Any],
    input: Any,
    constant: Any,
    options: Options,
    say: Callable[[str], None],
    times_models: bool = True,
) -> Setup:
    """For suites. A model among them is imported, and with `times_models` also timed as it is."""
    # Importing a model is slow, and the run sees only the suite that comes of it.
    require_replaceable(options.output, Kind.RESULT, [*given, *options.plugin, options.data])
    if options.resume and "race" in read_document(options.resume)["options"]:
        return settle_race(given, options.model_dump(exclude_defaults=True))
    sources, batch, models = with_models_imported(given, input, constant, options.batch, say)
    typed, options = (
        options,
        options.model_copy(update={"batch": batch} if batch != options.batch else {}),
    )
    if options.resume:
        return resumed_with_sources(resumed(sources, options, [STORED]), models)
    setup = with_sources(set_up(sources, options), models if times_models else [])
    flags = [
        word
        for flag, values in (("--input", input), ("--constant", constant))
        for value in (values if isinstance(values, list) else [values] * (values is not None))
        for word in (flag, value)
    ]
    if all(isinstance(word, str) for word in (*given, *flags)):  # a model is named as typed
        return replace(setup, command=f"{command_line(given, typed)} {shlex.join(flags)}".rstrip())
    return setup


def settle_race(contenders: Any, keywords: Mapping[str, Any]) -> Setup:
    """A new race, or the interrupted one that the keyword `resume` names."""
    if keywords.get("resume"):
        return resumed_race(RaceCall(contenders, keywords))
    return set_up_race(contenders, keywords)


def settle_tuning(
    given: Any, keywords: Mapping[str, Any], say: Callable[[str], None]
) -> tuple[Setup, RaceCall]:
    """For suites, the user's own code, or the file of a race's result; and a race's objects."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    if len(items) == 1 and isinstance(items[0], str | Path) and is_result(items[0]):
        return tunable_race(read_document(Path(items[0])), str(items[0]), RaceCall(), keywords)
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if items and all(map(is_own_code, items)) and "constant" not in keywords:
        # A model that is to run on another framework is tuned as the suite that it imports as.
        try:
            setup = set_up_race(given, keywords)
            for entry in (one for one in setup.workload.entries if one.source_target):
                raise OtherFramework(f"{entry.name}: an export cannot be tuned; tune its file")
            return setup, RaceCall(given, keywords)
        except OtherFramework:
            if keywords.keys() - {"input", *Options.model_fields} or isinstance(given, Mapping):
                raise
    input, constant = keywords.pop("input", None), keywords.pop("constant", None)
    return settle(items, input, constant, Options.read(keywords), say, False), RaceCall()


def tunable_race(
    document: Document, name: str, call: RaceCall, keywords: Mapping[str, Any]
) -> tuple[Setup, RaceCall]:
    """The contenders of a finished race. Of two revisions, only the working tree can be tuned."""
    if "race" not in document["options"] or "bisect" in document:
        raise InputError(f"{name}: it is not the result of a race; give the suite or the code")
    given = {key: value for key, value in keywords.items() if value not in (None, False, [], ())}
    for key in given.keys() - _OPTIONS_OF_A_SEARCH:
        flag = "--framework" if key == "frameworks" else f"--{key.replace('_', '-')}"
        raise InputError(f"{name}: the race has settled {flag}; drop it, or give the code itself")
    own = Options.read(given).model_dump(include=_OPTIONS_OF_A_SEARCH)
    return race_to_tune(document, name, call, own), call


def run_for(setup: Setup, listener: Listener, always_save: bool = False) -> Run:
    if not setup.options.ray:
        return Run(setup, listener, always_save)
    from xbench.engine.cluster.run import ClusterRun

    return ClusterRun(setup, listener, always_save)
