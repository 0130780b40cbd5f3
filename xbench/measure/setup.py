"""Settle what a run is to measure. Everything that can be refused is refused here."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from xbench.errors import InputError, unknown_device
from xbench.graph.benchmark import Benchmark
from xbench.graph.device import Device
from xbench.graph.phase import DEFAULT_PHASES
from xbench.host.machine import default_threads, usable_cpus
from xbench.measure.caches import misplaced_tokens, require_room
from xbench.measure.effort import PILOT_ROUNDS, Effort
from xbench.measure.options import Options
from xbench.measure.plan import Selection
from xbench.plugin.discovery import Plugins, missing
from xbench.plugin.variants import in_force
from xbench.results.schema import Document, Tuning
from xbench.spec.loader import is_file, read_suite
from xbench.spec.models import Suite
from xbench.spec.resolve import resolve
from xbench.spec.selection import select
from xbench.spec.shorthand import is_shorthand
from xbench.spec.targets import Target, resolve_targets

Source = str | Path | Suite


@dataclass(frozen=True)
class Setup:
    name: str
    # How to find each suite again; None for one that was built in code.
    sources: Sequence[str | None]
    benchmarks: Sequence[Benchmark]
    targets: Sequence[Target]
    options: Options
    plugins: Plugins
    command: str
    # Nobody named the targets, so one that cannot start is left out, with a warning.
    all_installed: bool = False
    warnings: Sequence[str] = field(default_factory=tuple)
    previous: Document | None = None
    # It holds only some benchmarks of a cluster's run.
    is_share: bool = False
    # What else `--resume` needs.
    stored: Mapping[str, Any] = field(default_factory=dict)
    # How each tuned target came about, by its id.
    tunings: Mapping[str, Tuning] = field(default_factory=dict)

    @property
    def effort(self) -> Effort:
        """Two rounds could seldom confirm a tuned target's gain."""
        return replace(self.options.effort, answer_rounds=PILOT_ROUNDS if self.tunings else 0)

    @property
    def selection(self) -> Selection:
        options = self.options
        return Selection(
            options.layer, options.phase or DEFAULT_PHASES, options.whole, self.is_share
        )


def set_up(sources: Sequence[Source], options: Options) -> Setup:
    if not sources:
        raise InputError("no suite is given; try `xbench run cifar10`, or see `xbench list`")
    plugins = Plugins(options.plugin)
    suites = read_suites(sources)
    benchmarks = chosen_benchmarks(sources, suites, options, plugins)
    device = options.device or _agreed("device", suites)
    # With 0, the nodes choose.
    threads = (
        options.threads or _agreed("threads", suites) or (0 if options.ray else default_threads())
    )
    here = options.ray in (None, "local")
    targets = resolve_targets(options.frameworks, suites, plugins, device, threads, here)
    all_installed = not targets
    if all_installed:
        targets = resolve_targets(_installed(plugins, device), [], plugins, device, threads)
    require_rivals(options, len(targets), ", as in --framework torch,torch:compile")
    if here:
        require_cpus(targets)
        require_room(benchmarks, targets)
    return Setup(
        name="+".join(suite.name for suite in suites),
        sources=[_findable(source) for source in sources],
        benchmarks=benchmarks,
        targets=targets,
        options=options,
        plugins=plugins,
        command=command_line(sources, options),
        all_installed=all_installed,
        warnings=[
            *(f"The plugin {name} is broken: {why}" for name, why in plugins.broken.items()),
            *_idle_variants(targets, benchmarks, plugins),
            *misplaced_tokens(benchmarks),
        ],
    )


def _idle_variants(
    targets: Sequence[Target], benchmarks: Sequence[Benchmark], plugins: Plugins
) -> Iterator[str]:
    for target in (target for target in targets if target.variants):
        declared = plugins.variants(target.framework)
        used = {
            key for b in benchmarks for _, key, _ in in_force(target.variants, declared, b.graph)
        }
        for key in (key for key in target.variants if key not in used):
            yield f"{key}={target.variants[key]} fits no layer, so {target.id} runs without it."


def require_rivals(options: Options, targets: int, example: str = "") -> None:
    if options.fail_above is not None and targets < 2:
        raise InputError(
            "--fail-above holds each target against the first, and there is only one; "
            f"name two{example}"
        )


def require_cpus(targets: Sequence[Target]) -> None:
    for target in targets:
        if target.threads > len(usable_cpus()):
            raise InputError(
                f"target {target.id!r}: {target.threads} threads, but there are only "
                f"{len(usable_cpus())} CPUs here; ask for fewer"
            )


def read_suites(sources: Sequence[Source]) -> list[Suite]:
    return [source if isinstance(source, Suite) else read_suite(source) for source in sources]


def chosen_benchmarks(
    sources: Sequence[Source], suites: Sequence[Suite], options: Options, plugins: Plugins
) -> list[Benchmark]:
    overrides = {
        "batch": options.batch,
        "dtype": options.dtype,
        "train": False if options.inference else None,
    }
    resolved = [resolve(suite, plugins.ops, overrides) for suite in suites]
    users = Counter(family[0].family for families in resolved for family in families)
    entries: list[tuple[Benchmark, list[str] | None]] = []
    number = 0
    for source, suite, families in zip(sources, suites, resolved, strict=True):
        one_off = isinstance(source, str) and is_shorthand(source) and not is_file(source)
        for family in families:
            number += not one_off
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
    """Two suites may use one name for different benchmarks."""
    name, family = f"{suite}/{benchmark.name}", f"{suite}/{benchmark.family}"
    graph, *varied = (
        one if benchmark.is_network else replace(one, nodes=(replace(one.nodes[0], path=(name,)),))
        for one in (benchmark.graph, *benchmark.varied)
    )
    return replace(benchmark, name=name, family=family, graph=graph, varied=tuple(varied))


def _agreed(key: str, suites: Sequence[Suite]) -> Any:
    values = {getattr(suite, key) for suite in suites} - {None}
    if len(values) > 1:
        raise InputError(f"the suites ask for different {key} settings; choose with --{key}")
    return next(iter(values), None)


def _installed(plugins: Plugins, device: str | None) -> list[str]:
    absent = {name: missing(framework) for name, framework in plugins.frameworks.items()}
    if all(absent.values()):
        causes = "\n".join(f"  {cause}" for cause in [*absent.values(), *plugins.broken.values()])
        raise InputError(f"no framework is installed:\n{causes}")
    devices = {n: plugins.frameworks[n].devices for n, cause in absent.items() if not cause}
    kind = device and Device(device).kind
    if able := [name for name, own in devices.items() if kind in (None, *own)]:
        return able
    raise InputError(unknown_device(kind, dict.fromkeys(chain(*devices.values()))))


def _findable(source: Source) -> str | None:
    if isinstance(source, Suite):
        return None
    return str(Path(source).resolve()) if is_file(source) else str(source)


def command_line(sources: Sequence[Source], options: Options, command: str = "run") -> str:
    """The command line that repeats this run."""
    words = [f"<suite {s.name}>" if isinstance(s, Suite) else str(s) for s in sources]
    for key, value in options.model_dump(
        exclude_defaults=True, exclude={"output", "verbose"}
    ).items():
        flag = "--framework" if key == "frameworks" else "--" + key.replace("_", "-")
        if key in ("interval", "fail_above"):
            value = f"{value * 100:g}%"
        for item in value if isinstance(value, list) else [value]:
            words += (
                [flag]
                if item is True
                else [flag, f"{item:g}" if isinstance(item, float) else str(item)]
            )
    return shlex.join(["xbench", command, *words])
