"""Set up a race again from its result file, provided that its code and data have not changed."""

import shlex
from collections.abc import Mapping
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xbench.engine.resume import refusing_damage, reopened, stored_setup
from xbench.engine.setup import Setup
from xbench.errors import InputError
from xbench.results.schema import Document
from xbench.workloads.code.entries import CodeEntry, read_entries
from xbench.workloads.code.options import RaceOptions, read_options
from xbench.workloads.code.revisions import base_and_change
from xbench.workloads.code.setup import contender_classes_by_value, race_of
from xbench.workloads.code.source_files import first_change
from xbench.workloads.code.workload import CodeWorkload

_CHANGED = "its code or its data has changed"
_MAY_BE_OBJECTS = {"input", "tensor", "args", "kwargs", "sweep", "compare_by"}
# These options say how much a race measures. `tune` decides that for itself, so it resets them.
_RESET_FOR_TUNING = (
    "rounds",
    "quick",
    "interval",
    "layers",
    "layer",
    "latency",
    "host_profile",
    "concurrency",
)


@dataclass(frozen=True)
class RaceCall:
    """The contenders and keywords that were passed to `xbench.race`. They are needed to repeat a
    race of Python objects, which a result cannot store."""

    contenders: Any = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)


def resumed_race(call: RaceCall) -> Setup[CodeWorkload]:
    """Set up the rest of the interrupted race whose result the keyword `resume` names."""
    typed, _ = read_options(call.keywords)
    earlier, options = reopened(typed, ["race"])
    document = earlier.previous
    file = str(typed.resume)
    if not document or "race" not in document["options"]:
        raise InputError(f"{file}: it is no race; finish it with xbench run --resume")
    _require_objects(document, call, file, "repeat the call of xbench.race with resume=")
    options = options.model_copy(update={"output": str(Path(str(options.output)).absolute())})
    setup = _set_up_again(earlier, options, call, file, "cannot be resumed")
    return replace(setup, previous=document)


def stored_race(
    document: Document, name: str, call: RaceCall, command: str, changes: Mapping[str, Any]
) -> Setup[CodeWorkload]:
    """Set up a finished race again for a `command` such as "explain", with `changes` to its
    options.

    `name` is what errors call the result. The caller must close the setup's `resources`.
    """
    fix = "define them in a file, and race FILE.py:NAME with --args"
    if command != "repro":
        fix = f"pass what xbench.race returned to xbench.{command}, or {fix}"
    earlier, options = stored_setup(document, name, RaceOptions, ["race"])
    _require_objects(document, call, name, fix)
    options = options.model_copy(update={"ray": None, "fail_above": None, **changes})
    return _set_up_again(earlier, options, call, name, f"`{command}` cannot use it")


def race_to_tune(
    document: Document, name: str, call: RaceCall, changes: Mapping[str, Any]
) -> Setup[CodeWorkload]:
    """Set up a finished race again for `tune`, keeping only the contenders as they are written: no
    older revision, export or tuned variant."""
    usual = RaceOptions()
    reset = {key: getattr(usual, key) for key in _RESET_FOR_TUNING}
    setup = stored_race(document, name, call, "tune", {**reset, **changes})
    setup.resources.close()
    workload = setup.workload
    count = len(setup.targets)
    kept = [
        index
        for index, (entry, target) in enumerate(zip(workload.entries, setup.targets, strict=True))
        if not (entry.commit or entry.source_target) and target.id not in setup.tunings
    ]
    if not kept:
        raise InputError(f"{name}: an export cannot be tuned; tune the model, or a file of it")
    entries = [workload.entries[index] for index in kept]
    record = workload.record
    options = workload.options.model_copy(update={"against": None})
    record = record | {
        "digests": [*(record["digests"][index] for index in kept), *record["digests"][count:]],
        "specs": [entry.spec for entry in entries],
        "base": None,
    }
    return replace(
        setup,
        workload=replace(workload, entries=entries, options=options, record=record),
        sources=[setup.sources[index] for index in kept],
        targets=[setup.targets[index] for index in kept],
        options=options,
        command=shlex.join(["xbench", "tune", name]),
        tunings={},
    )


def _require_objects(document: Document, call: RaceCall, name: str, fix: str) -> None:
    """Raise InputError if the race had Python objects, and `call` does not supply them again."""
    stored = document["options"]
    if not call.contenders and (stored["race"].get("has_objects") or not all(stored["sources"])):
        raise InputError(f"{name}: its contenders or arguments are Python objects; {fix}")


def _set_up_again(
    earlier: Setup, options: RaceOptions, call: RaceCall, name: str, problem: str
) -> Setup:
    """Rebuild a race's setup from an earlier one, and raise InputError if its code or data has
    changed. `problem` says in that error what cannot be done."""
    assert earlier.previous
    race = earlier.previous["options"]["race"]
    refusal = f"{name}: {problem}"
    with refusing_damage(name):
        folder, digests, specs = race["folder"], race["digests"], list(race["specs"])
    fix = "restore that, or start a new race"
    if change := first_change(race.get("files", {})):
        raise InputError(f"{refusal}, as {_CHANGED}: {change}; {fix}")
    # The functions that options name are found from the folder in which the race began.
    home = folder if Path(folder).is_dir() else "."
    # Only objects come from the call. The rest comes from `options`, which may have been changed.
    repeated = {key: call.keywords[key] for key in _MAY_BE_OBJECTS & call.keywords.keys()}
    repeated = {key: value for key, value in repeated.items() if value is not None}
    _, given = read_options(options.model_dump(exclude_defaults=True) | repeated)
    with ExitStack() as resources:
        try:
            with chdir("." if call.contenders else home):
                entries = _entries(earlier, options, call, race.get("base"), resources)
            if len(entries) == len(earlier.targets):
                entries = [
                    replace(entry, target=target, spec=spec).with_source(
                        folders=[*entry.source.folders, folder]
                    )
                    for entry, target, spec in zip(entries, earlier.targets, specs, strict=True)
                ]
            with chdir(home), contender_classes_by_value(call.contenders, entries):
                setup = race_of(entries, options, given, earlier.plugins)
        except InputError as error:
            raise InputError(f"{refusal}: {error}") from None
        if setup.workload.record["digests"] != digests:
            raise InputError(f"{refusal}, as {_CHANGED}; {fix}")
        resources = resources.pop_all()
    return replace(setup, command=earlier.command, tunings=earlier.tunings, resources=resources)


def _entries(
    earlier: Setup, options: RaceOptions, call: RaceCall, base: str | None, resources: ExitStack
) -> list[CodeEntry]:
    """Read the contenders of an earlier race again, checking out its base commit if it had one."""
    plugins = earlier.plugins
    as_written = len(earlier.targets) - len(earlier.tunings)
    frameworks = options.frameworks if call.contenders else []
    if options.against and base:
        contender = call.contenders or earlier.sources[-1]
        return base_and_change(contender, base, frameworks, plugins, resources)
    entries = read_entries(call.contenders or earlier.sources[:as_written], plugins, frameworks)
    # A tuned target runs the same code as the one that it came from.
    return entries * 2 if earlier.tunings else entries
