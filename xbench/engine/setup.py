"""The description of what a run is to measure, and the checks of it that all workloads share."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic

from typing_extensions import TypeVar

from xbench.engine.effort import PILOT_ROUNDS, Effort
from xbench.engine.options import Options
from xbench.engine.workers.pool import ServerPool
from xbench.engine.workload import Workload
from xbench.errors import InputError
from xbench.host.git import revision_of
from xbench.host.machine import usable_cpus
from xbench.plugin.discovery import Plugins
from xbench.results.schema import Document, Tuning
from xbench.spec.percentages import percent
from xbench.spec.targets import Target

WorkloadT = TypeVar("WorkloadT", bound=Workload, default=Any)


@dataclass(frozen=True)
class Setup(Generic[WorkloadT]):
    """All that a run is to do: a workload, the targets that run it, and the options."""

    name: str
    # How to find each suite or contender again; None for one that was built in code.
    sources: Sequence[str | None]
    workload: WorkloadT
    targets: Sequence[Target]
    options: Options
    plugins: Plugins
    command: str
    # Whether the user named no targets, in which case any that cannot start is only left out.
    all_installed: bool = False
    warnings: Sequence[str] = field(default_factory=tuple)
    # The result of the interrupted run that this run resumes.
    previous: Document | None = None
    # How each tuned target came about, by its id.
    tunings: Mapping[str, Tuning] = field(default_factory=dict)
    # The ids of the targets that run an imported model itself.
    source_targets: Collection[str] = ()
    # The commit of each target's code, by its id, where the workload knows it.
    revisions: Mapping[str, str | None] = field(default_factory=dict)
    # Where to take running servers from, and to leave them.
    pool: ServerPool | None = None
    # What the run needs until it ends, such as a checkout.
    resources: ExitStack = field(default_factory=ExitStack)

    def target_revisions(self) -> Mapping[str, str | None]:
        """Return the git commit of each target's code, by target id. For a suite, that code is the
        target's own kernels, if any, and the suite files."""
        if self.revisions:
            return self.revisions
        by_plugin = {}
        for plugin in {target.plugin for target in self.targets}:
            paths = (Path(file) for file in (plugin, *self.sources) if file)
            by_plugin[plugin] = revision_of([p for p in paths if p.is_absolute() and p.is_file()])
        return {target.id: by_plugin[target.plugin] for target in self.targets}

    @property
    def files(self) -> list[str]:
        """The files that the run reads, apart from its suites."""
        own_plugins = [target.plugin for target in self.targets if target.plugin]
        return [*self.workload.files(), *self.plugins.files, *own_plugins]

    @property
    def effort(self) -> Effort:
        """How thoroughly to measure. With a tuned target the main rows get more rounds, as two
        could seldom confirm its gain."""
        return replace(self.options.effort, main_row_rounds=PILOT_ROUNDS if self.tunings else 0)


def require_two_targets(options: Options, targets: int, example: str = "") -> None:
    """Refuse `--fail-above` if there are not two targets to compare."""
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


def command_line(sources: Sequence[str], options: Options, command: str = "run") -> str:
    """Return the command line that repeats a run with these sources and options."""
    given = options.model_dump(exclude_defaults=True, exclude={"output", "verbose"})
    return shlex.join(["xbench", command, *sources, *as_flags(given)])


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Return the options as the words of a command line."""
    words = []
    for key, value in options.items():
        flag = "--framework" if key == "frameworks" else "--" + key.replace("_", "-")
        if key in ("interval", "fail_above", "tolerance") and isinstance(value, float):
            value = percent(value)
        for item in value if isinstance(value, list) else [value]:
            words.append(flag)
            if item is not True:
                words.append(f"{item:g}" if isinstance(item, float) else str(item))
    return words
