"""Turn the contenders and options that the user gave into the setup of a race."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from xbench.engine.setup import Setup, command_line, require_cpus, require_two_targets
from xbench.engine.workers.pool import ServerPool
from xbench.host import scratch
from xbench.plugin.discovery import Plugins
from xbench.results.overwriting import Kind, require_replaceable
from xbench.workloads.code.arguments.benchmarks import FAMILY, benchmarks_of, call_args_function
from xbench.workloads.code.arguments.shapes import asked_dtype, from_shapes
from xbench.workloads.code.arguments.sweep import points_of
from xbench.workloads.code.entries import (
    CodeEntry,
    bare_contenders,
    function_entry,
    read_entries,
    with_identities,
    with_known_targets,
    with_targets,
)
from xbench.workloads.code.folders import with_isolated_imports
from xbench.workloads.code.options import GivenValues, RaceOptions, read_options
from xbench.workloads.code.pickling import by_value, defining_file
from xbench.workloads.code.revisions import base_and_change, recorded_revision, require_own_code
from xbench.workloads.code.runtimes.sources import with_sources
from xbench.workloads.code.workload import CodeWorkload


def set_up_race(
    contenders: Any,
    keywords: Mapping[str, Any],
    pool: ServerPool | None = None,
    test_files: Collection[Path] = (),
) -> Setup:
    """Return the setup of a new race. `keywords` are the options, as `xbench.race` takes them.

    With `against`, the code in `test_files` may be the same on both sides.
    """
    options, given = read_options(keywords)
    with ExitStack() as resources:
        plugins = Plugins(options.plugin)
        if options.against:
            entries = base_and_change(
                contenders, options.against, options.frameworks, plugins, resources, test_files
            )
        else:
            entries = read_entries(contenders, plugins, options.frameworks)
        with contender_classes_by_value(contenders, entries, test_files):
            setup = race_of(entries, options, given, plugins, pool)
        return replace(setup, resources=resources.pop_all())


def contender_classes_by_value(
    contenders: Any, entries: Sequence[CodeEntry], test_files: Collection[Path] = ()
) -> AbstractContextManager[None]:
    """Return a context in which the contenders' modules are pickled by value, so that a worker's
    arguments are instances of the very classes that the contenders know."""
    objects = bare_contenders(contenders)
    if any(entry.commit for entry in entries):
        objects = [o for o in objects if entries[0].pickle and defining_file(o) in test_files]
    return by_value(objects)


def race_of(
    entries: Sequence[CodeEntry],
    options: RaceOptions,
    given: GivenValues,
    plugins: Plugins,
    pool: ServerPool | None = None,
) -> Setup:
    """Inspect the entries' code, make their arguments, choose their targets, and return the
    setup."""
    # Mistakes that show without the user's code are refused first, since loading it is slow.
    sources = [entry.source.where or None for entry in entries]
    read = [*sources, options.args, options.compare_by, options.data, *plugins.files]
    require_replaceable(options.output, Kind.RESULT, read)
    require_two_targets(options, len(entries))
    points_of(given.sweep)
    if (options.input or options.tensor) and "batch" not in given.sweep:
        from_shapes(given.inputs, given.tensors, options.data, options.batch)
    comparer = given.compare_by and function_entry(given.compare_by, "--compare-by", plugins)
    entries = with_isolated_imports(with_known_targets(entries, options, plugins))
    # Arguments may be of classes from the file that makes them, which an old revision may lack.
    maker_file = None
    if isinstance(given.args, str):
        maker_file = function_entry(given.args, "--args", plugins).file
    if maker_file:
        entries = [e.with_source(shared=[*e.source.shared, str(maker_file)]) for e in entries]
    with scratch.folder() as folder, ThreadPoolExecutor(1) as thread:
        baseline = entries[0]
        making = thread.submit(call_args_function, given, options, baseline, plugins, folder, pool)
        entries = with_identities(entries, options, plugins, folder, pool)
        made = making.result()
    for entry in entries:
        require_own_code(entry)
    benchmarks = benchmarks_of(given, options, made, entries, plugins)
    entries = with_targets(entries, benchmarks[0].arguments.framework, options, plugins)
    if any(callers > 1 for callers in options.concurrency):
        entries = list(map(_with_unbound_threads, entries))
    entries = with_sources(entries, benchmarks[0].arguments.framework, plugins)
    targets = [entry.target for entry in entries if entry.target]
    if not options.ray:
        require_cpus(targets)
    record = {
        "digests": [*(e.digest for e in entries), *(one.arguments.digest for one in benchmarks)],
        "folder": str(Path.cwd()),
        "has_objects": given.has_objects,
        "specs": [entry.spec for entry in entries],
        "base": entries[0].commit,
        "files": {},
    }
    dtype = options.dtype or asked_dtype(given.inputs, given.tensors)
    files = made.files if made else []
    words = [entry.text or f"<{entry.source.name}>" for entry in entries]
    if options.frameworks or options.against:  # These make several entries of each source.
        words = list(dict.fromkeys(words))
    workload = CodeWorkload(entries, benchmarks, options, dtype, comparer, files, record)
    workload.remember_files(
        [*files, *(f for entry in entries for f in (entry.origin, *entry.files))]
    )
    return Setup(
        name=FAMILY,
        sources=sources,
        workload=workload,
        targets=targets,
        options=options,
        plugins=plugins,
        command=command_line(words, options, "race"),
        revisions={entry.target.id: recorded_revision(entry) for entry in entries if entry.target},
        pool=pool,
    )


def _with_unbound_threads(entry: CodeEntry) -> CodeEntry:
    """Turn off OpenMP's thread binding for an entry, which would put every caller on the first
    core."""
    assert entry.target
    return replace(
        entry, target=replace(entry.target, env={"OMP_PROC_BIND": "false", **entry.target.env})
    )
