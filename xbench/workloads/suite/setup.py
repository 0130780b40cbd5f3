"""Decide which of the suites' benchmarks to measure, and on which targets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from xbench.engine.options import Options
from xbench.engine.setup import Setup, command_line, require_cpus, require_two_targets
from xbench.errors import InputError, unknown_device
from xbench.graph.benchmark import Benchmark
from xbench.graph.device import Device
from xbench.host.machine import default_threads
from xbench.plugin.discovery import Plugins, missing
from xbench.plugin.variants import in_force
from xbench.spec.loader import is_file, read_suite
from xbench.spec.models import Suite
from xbench.spec.resolve import resolve
from xbench.spec.selection import select
from xbench.spec.shorthand import is_shorthand
from xbench.spec.targets import Target, is_quantized, resolve_targets
from xbench.workloads.suite.caches import misplaced_tokens, require_room
from xbench.workloads.suite.workload import SuiteWorkload

Source = str | Path | Suite


def set_up(sources: Sequence[Source], options: Options) -> Setup[SuiteWorkload]:
    """Read the suites and resolve the targets for a run. Raises InputError if they cannot be
    run."""
    if not sources:
        raise InputError("no suite is given; try `xbench run cifar10`, or see `xbench list`")
    plugins = Plugins(options.plugin)
    suites = read_suites(sources)
    benchmarks = chosen_benchmarks(sources, suites, options, plugins)
    device = options.device or _shared_setting("device", suites)
    # On a cluster, 0 lets each node choose its number of threads.
    threads = (
        options.threads
        or _shared_setting("threads", suites)
        or (0 if options.ray else default_threads())
    )
    here = options.ray in (None, "local")
    targets = resolve_targets(options.frameworks, suites, plugins, device, threads, here)
    all_installed = not targets
    if all_installed:
        targets = resolve_targets(_installed(plugins, device), [], plugins, device, threads)
    for target in targets:
        if target.framework not in plugins.suite_frameworks:
            raise InputError(
                f"target {target.id!r}: it has no layers, and runs only your own code; "
                "give that to `xbench race`"
            )
        if is_quantized(target):
            raise InputError(
                f"target {target.id!r}: a suite's layers say themselves whether they are "
                "quantized; set `quantize` there, or give the model to `xbench race`"
            )
    require_two_targets(options, len(targets), ", as in --framework torch,torch:compile")
    if here:
        require_cpus(targets)
        require_room(benchmarks, targets)
    return Setup(
        name="+".join(suite.name for suite in suites),
        sources=[_findable(source) for source in sources],
        workload=SuiteWorkload(benchmarks, options.selection, options.data),
        targets=targets,
        options=options,
        plugins=plugins,
        command=command_line([_as_typed(source) for source in sources], options),
        all_installed=all_installed,
        warnings=[
            *(f"The plugin {name} is broken: {why}" for name, why in plugins.broken.items()),
            *_unused_variant_warnings(targets, benchmarks, plugins),
            *misplaced_tokens(benchmarks),
        ],
    )


def _unused_variant_warnings(
    targets: Sequence[Target], benchmarks: Sequence[Benchmark], plugins: Plugins
) -> Iterator[str]:
    """Yield a warning for each kernel variant that a target asks for and no layer uses."""
    for target in targets:
        if not target.variants:
            continue
        declared = plugins.variants(target.framework)
        used = {
            key for b in benchmarks for _, key, _ in in_force(target.variants, declared, b.graph)
        }
        for key, value in target.variants.items():
            if key not in used:
                yield f"{key}={value} fits no layer, so {target.id} runs without it."


def read_suites(sources: Sequence[Source]) -> list[Suite]:
    return [source if isinstance(source, Suite) else read_suite(source) for source in sources]


def chosen_benchmarks(
    sources: Sequence[Source], suites: Sequence[Suite], options: Options, plugins: Plugins
) -> list[Benchmark]:
    """Resolve the suites into benchmarks, and return those that --only selects. A benchmark given
    as shorthand on the command line is always included."""
    overrides = {
        "batch": options.batch,
        "dtype": options.dtype,
        "train": False if options.inference else None,
    }
    resolved = [resolve(suite, plugins.ops, overrides) for suite in suites]
    users = Counter(family[0].family for families in resolved for family in families)
    # Each benchmark comes with the names that --only knows it by. One without names always runs.
    entries: list[tuple[Benchmark, list[str] | None]] = []
    number = 0
    for source, suite, families in zip(sources, suites, resolved, strict=True):
        one_off = isinstance(source, str) and is_shorthand(source) and not is_file(source)
        for family in families:
            if not one_off:
                number += 1
            for point in family:
                names = [point.name, point.family, str(number)]
                if users[point.family] > 1:
                    point = _prefixed(point, suite.name)
                entries.append((point, None if one_off else [point.name, point.family, *names]))
    selectable = [(point, names) for point, names in entries if names]
    chosen = select(options.only, [names for _, names in selectable], "benchmark")
    wanted = {id(selectable[index][0]) for index in chosen}
    benchmarks = [p for p, names in entries if not options.only or not names or id(p) in wanted]
    for name, count in Counter(benchmark.name for benchmark in benchmarks).items():
        if count > 1:
            raise InputError(f"the benchmark {name!r} is given twice; drop or rename one")
    return benchmarks


def _prefixed(benchmark: Benchmark, suite: str) -> Benchmark:
    """Put the suite's name before a benchmark's, for when two suites use the same name."""
    name, family = f"{suite}/{benchmark.name}", f"{suite}/{benchmark.family}"
    graph, *varied = (
        one if benchmark.is_network else replace(one, nodes=(replace(one.nodes[0], path=(name,)),))
        for one in (benchmark.graph, *benchmark.varied)
    )
    return replace(benchmark, name=name, family=family, graph=graph, varied=tuple(varied))


def _shared_setting(key: str, suites: Sequence[Suite]) -> Any:
    """Return the value that the suites give a setting, if any. Raises InputError if they
    disagree."""
    values = {getattr(suite, key) for suite in suites} - {None}
    if len(values) > 1:
        raise InputError(f"the suites ask for different {key} settings; choose with --{key}")
    return next(iter(values), None)


def _installed(plugins: Plugins, device: str | None) -> list[str]:
    """Return the installed frameworks that can run suites on `device`, or raise InputError."""
    absent = {name: missing(framework) for name, framework in plugins.suite_frameworks.items()}
    if all(absent.values()):
        causes = "\n".join(f"  {cause}" for cause in [*absent.values(), *plugins.broken.values()])
        raise InputError(f"no framework is installed:\n{causes}")
    devices = {n: plugins.frameworks[n].devices for n, cause in absent.items() if not cause}
    kind = device and Device(device).kind
    if able := [name for name, own in devices.items() if kind in (None, *own)]:
        return able
    raise InputError(unknown_device(kind, dict.fromkeys(chain(*devices.values()))))


def _as_typed(source: Source) -> str:
    return f"<suite {source.name}>" if isinstance(source, Suite) else str(source)


def _findable(source: Source) -> str | None:
    """Return a path or name by which a suite can be found again, or None for a Suite object."""
    if isinstance(source, Suite):
        return None
    return str(Path(source).resolve()) if is_file(source) else str(source)
