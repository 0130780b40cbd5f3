"""Settle what a race is to measure, anew or from an interrupted one."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from xbench.engine.resume import reopened
from xbench.engine.setup import Setup, command_line, require_cpus, require_rivals
from xbench.engine.workers.pool import Pool
from xbench.errors import InputError
from xbench.host import scratch
from xbench.plugin.discovery import Plugins
from xbench.results.overwriting import Kind, require_replaceable
from xbench.workloads.code.arguments.benchmarks import FAMILY, benchmarks_of, call_args_function
from xbench.workloads.code.arguments.shapes import asked_dtype, from_shapes
from xbench.workloads.code.arguments.sweep import points_of
from xbench.workloads.code.entries import (
    Entry,
    function_entry,
    identified,
    objects_among,
    read_entries,
    with_known_targets,
    with_targets,
)
from xbench.workloads.code.folders import kept_apart
from xbench.workloads.code.options import Given, RaceOptions, read_options
from xbench.workloads.code.pickling import by_value, defining_file
from xbench.workloads.code.revisions import base_and_change, recorded_revision, require_own_code
from xbench.workloads.code.workload import CodeWorkload


def set_up_race(
    contenders: Any,
    keywords: Mapping[str, Any],
    pool: Pool | None = None,
    test_files: Collection[Path] = (),
) -> Setup:
    """`keywords` are the options, as `xbench.race` takes them.

    With `against`, the code in `test_files` may be the same on both sides.
    """
    options, given = read_options(keywords)
    with ExitStack() as resources:
        if options.resume:
            setup = _resumed(contenders, keywords, options, resources)
        else:
            plugins = Plugins(options.plugin)
            if options.against:
                entries = base_and_change(
                    contenders, options.against, options.frameworks, plugins, resources, test_files
                )
            else:
                entries = read_entries(contenders, plugins, options.frameworks)
            with _classes_as_in(contenders, entries, test_files):
                setup = race_of(entries, options, given, plugins, pool)
        return replace(setup, resources=resources.pop_all())


def _classes_as_in(
    contenders: Any, entries: Sequence[Entry], test_files: Collection[Path] = ()
) -> AbstractContextManager[None]:
    """The arguments' classes must be the very ones that the contenders know."""
    objects = objects_among(contenders)
    if any(entry.commit for entry in entries):
        objects = [o for o in objects if entries[0].pickle and defining_file(o) in test_files]
    return by_value(objects)


def race_of(
    entries: Sequence[Entry],
    options: RaceOptions,
    given: Given,
    plugins: Plugins,
    pool: Pool | None = None,
) -> Setup:
    # Whatever can be refused without the user's code is, before that is loaded.
    sources = [entry.source.where or None for entry in entries]
    read = [*sources, options.args, options.compare_by, options.data, *plugins.files]
    require_replaceable(options.output, Kind.RESULT, read)
    require_rivals(options, len(entries))
    points_of(given.sweep)
    if (options.input or options.tensor) and "batch" not in given.sweep:
        from_shapes(given.inputs, given.tensors, options.data, options.batch)
    same = given.compare_by and function_entry(given.compare_by, "--compare-by", plugins)
    entries = kept_apart(with_known_targets(entries, options, plugins))
    # Arguments may be of classes from the file that makes them, which an old revision may lack.
    maker_file = isinstance(given.args, str) and function_entry(given.args, "--args", plugins).file
    if maker_file:
        entries = [e.with_source(shared=[*e.source.shared, str(maker_file)]) for e in entries]
    with scratch.folder() as folder, ThreadPoolExecutor(1) as thread:
        baseline = entries[0]
        making = thread.submit(call_args_function, given, options, baseline, plugins, folder, pool)
        entries = identified(entries, options, plugins, folder, pool)
        made = making.result()
    for entry in entries:
        require_own_code(entry)
    benchmarks = benchmarks_of(given, options, made, entries, plugins)
    entries = with_targets(entries, benchmarks[0].arguments.framework, options, plugins)
    targets = [entry.target for entry in entries if entry.target]
    if not options.ray:
        require_cpus(targets)
    record = {
        "digests": [*(e.digest for e in entries), *(one.arguments.digest for one in benchmarks)],
        "folder": str(Path.cwd()),
        "has_objects": given.has_objects,
        "specs": [entry.spec for entry in entries],
        "base": entries[0].commit,
    }
    dtype = options.dtype or asked_dtype(given.inputs, given.tensors)
    files = made.files if made else []
    words = [entry.text or f"<{entry.source.name}>" for entry in entries]
    if options.frameworks or options.against:  # It has entered each source several times.
        words = list(dict.fromkeys(words))
    return Setup(
        name=FAMILY,
        sources=sources,
        workload=CodeWorkload(entries, benchmarks, options, dtype, same, files, record),
        targets=targets,
        options=options,
        plugins=plugins,
        command=command_line(words, options, "race"),
        revisions={entry.target.id: recorded_revision(entry) for entry in entries if entry.target},
        pool=pool,
    )


def _resumed(
    contenders: Any, keywords: Mapping[str, Any], typed: RaceOptions, resources: ExitStack
) -> Setup:
    earlier, options = reopened(typed, ["race"])
    document, file = earlier.previous, typed.resume
    if not document or "race" not in document["options"]:
        raise InputError(f"{file}: it is no race; finish it with xbench run --resume")
    race = document["options"]["race"]
    if not contenders and (race.get("has_objects") or not all(earlier.sources)):
        raise InputError(
            f"{file}: its contenders or arguments are Python objects; "
            "repeat the call of xbench.race with resume="
        )
    # The functions that options name are found from the folder in which the race began.
    folder = race["folder"] if Path(race["folder"]).is_dir() else "."
    if options.against:
        frameworks = options.frameworks if contenders else []
        with chdir("." if contenders else folder):
            entries = base_and_change(
                contenders or earlier.sources[-1],
                race["base"],
                frameworks,
                earlier.plugins,
                resources,
            )
    elif contenders:
        entries = read_entries(contenders, earlier.plugins, options.frameworks)
    else:
        entries = read_entries(earlier.sources, earlier.plugins)
    if len(entries) == len(earlier.targets):
        for index, (target, spec) in enumerate(zip(earlier.targets, race["specs"], strict=True)):
            source = entries[index].source
            source = source.model_copy(update={"folders": [*source.folders, race["folder"]]})
            entries[index] = replace(entries[index], target=target, spec=spec, source=source)
    repeated = {name: value for name, value in keywords.items() if value is not None}
    _, given = read_options(options.model_dump(exclude_defaults=True) | repeated)
    options = options.model_copy(update={"output": str(Path(str(options.output)).absolute())})
    with chdir(folder), _classes_as_in(contenders, entries):
        setup = race_of(entries, options, given, earlier.plugins)
    if setup.workload.record["digests"] != race["digests"]:
        raise InputError(
            f"{file}: cannot be resumed, as its code or its data has changed; "
            "restore that, or start a new race"
        )
    return replace(setup, command=earlier.command, previous=document)
