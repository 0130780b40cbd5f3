"""Turns what a user gave, on the command line or in Python, into a run that is ready to start."""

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

# The only options that `tune` takes with the result of a race. The race has fixed the others.
_TUNING_OPTIONS = {"budget", "output", "timeout", "verbose"}


def prepare_suites(
    given: Sequence[Any],
    input: Any,
    constant: Any,
    options: Options,
    say: Callable[[str], None],
    times_models: bool = True,
) -> Setup:
    """Return the setup for running the given suites, or for the run that `options.resume` names.

    A model among the suites is imported as a suite. With `times_models`, the model is also timed as
    it is written.
    """
    # The output is checked now: importing a model is slow, and the run sees only the imported
    # suite, not the model's file.
    require_replaceable(options.output, Kind.RESULT, [*given, *options.plugin, options.data])
    if options.resume and "race" in read_document(options.resume)["options"]:
        return prepare_race(given, options.model_dump(exclude_defaults=True))
    sources, batch, models = with_models_imported(given, input, constant, options.batch, say)
    as_typed = options
    options = options.model_copy(update={"batch": batch} if batch != options.batch else {})
    if options.resume:
        return resumed_with_sources(resumed(sources, options, [STORED]), models)
    setup = with_sources(set_up(sources, options), models if times_models else [])
    flags = [*_flag_words("--input", input), *_flag_words("--constant", constant)]
    if all(isinstance(word, str) for word in (*given, *flags)):
        # The recorded command names a model as the user did, not as the suite it was imported as.
        command = f"{command_line(given, as_typed)} {shlex.join(flags)}".rstrip()
        return replace(setup, command=command)
    return setup


def _flag_words(flag: str, given: Any) -> list[Any]:
    """Return the command-line words that give a flag one value, a list of values, or none."""
    if given is None:
        return []
    values = given if isinstance(given, list) else [given]
    return [word for value in values for word in (flag, value)]


def prepare_race(contenders: Any, keywords: Mapping[str, Any]) -> Setup:
    """Return the setup of a new race, or of the interrupted one that the keyword `resume` names."""
    if keywords.get("resume"):
        return resumed_race(RaceCall(contenders, keywords))
    return set_up_race(contenders, keywords)


def prepare_tuning(
    given: Any, keywords: Mapping[str, Any], say: Callable[[str], None]
) -> tuple[Setup, RaceCall]:
    """Return the setup for tuning suites, the user's own code, or a race's result file.

    The second value holds the Python objects of a race, and is empty for suites.
    """
    items = list(given) if isinstance(given, list | tuple) else [given]
    if len(items) == 1 and isinstance(items[0], str | Path) and is_result(items[0]):
        document = read_document(Path(items[0]))
        return prepare_race_tuning(document, str(items[0]), RaceCall(), keywords)
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if items and all(map(is_own_code, items)) and "constant" not in keywords:
        # A model that is to run on another framework is tuned as the suite that it imports as.
        try:
            setup = set_up_race(given, keywords)
            exported = [entry.name for entry in setup.workload.entries if entry.source_target]
            if exported:
                raise OtherFramework(f"{exported[0]}: an export cannot be tuned; tune its file")
            return setup, RaceCall(given, keywords)
        except OtherFramework:
            if keywords.keys() - {"input", *Options.model_fields} or isinstance(given, Mapping):
                raise
    input = keywords.pop("input", None)
    constant = keywords.pop("constant", None)
    options = Options.read(keywords)
    return prepare_suites(items, input, constant, options, say, times_models=False), RaceCall()


def prepare_race_tuning(
    document: Document, name: str, call: RaceCall, keywords: Mapping[str, Any]
) -> tuple[Setup, RaceCall]:
    """Return the setup for tuning the contenders of a finished race, and `call` unchanged.

    If the race compared two revisions, only the working tree is tuned.
    """
    if "race" not in document["options"] or "bisect" in document:
        raise InputError(f"{name}: it is not the result of a race; give the suite or the code")
    given = {key: value for key, value in keywords.items() if value not in (None, False, [], ())}
    if refused := given.keys() - _TUNING_OPTIONS:
        key = next(iter(refused))
        flag = "--framework" if key == "frameworks" else f"--{key.replace('_', '-')}"
        raise InputError(f"{name}: the race has settled {flag}; drop it, or give the code itself")
    search_options = Options.read(given).model_dump(include=_TUNING_OPTIONS)
    return race_to_tune(document, name, call, search_options), call


def create_run(setup: Setup, listener: Listener, always_save: bool = False) -> Run:
    """Return the run that measures a setup: on a Ray cluster with `--ray`, or else locally."""
    if not setup.options.ray:
        return Run(setup, listener, always_save)
    from xbench.engine.cluster.run import ClusterRun

    return ClusterRun(setup, listener, always_save)
