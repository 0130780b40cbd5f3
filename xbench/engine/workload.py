"""The interface that a workload implements, so that the engine can check and time it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from xbench.engine.cases import PlannedRow
from xbench.engine.checking import Checker
from xbench.engine.options import Options
from xbench.engine.workers.client import UserCode
from xbench.engine.workers.fleet import Fleet
from xbench.plugin.discovery import Plugins
from xbench.results.schema import BenchmarkRecord


@dataclass(frozen=True)
class Plan:
    """The benchmarks and the rows of a run."""

    benchmarks: Sequence[BenchmarkRecord]
    rows: Sequence[PlannedRow]
    # A checker may add to these while the run goes on.
    warnings: list[str] = field(default_factory=list)


class Workload(ABC):
    """A suite or a race to measure. It lists its cases, has workers build them, and checks their
    calls."""

    options_type: ClassVar[type[Options]] = Options

    @abstractmethod
    def case_ids(self) -> Mapping[str, Collection[str]]:
        """Return the ids of each benchmark's cases, by its name, as far as they are known before a
        target has started. Raise InputError for a choice of rows that cannot be measured."""

    def known_benchmarks(self) -> list[BenchmarkRecord]:
        """Return the benchmarks that can be described before a target has started."""
        return []

    def files(self) -> list[str]:
        """Return the files that the workload's workers or checks read."""
        return []

    def stored(self) -> dict[str, Any]:
        """Return the entries that a result must keep among its options, for `--resume`."""
        return {}

    def worker_code(self, scratch: Path) -> Mapping[str, UserCode]:
        """Return the user's code that each target's workers run in place of layers, by target
        id."""
        return {}

    @abstractmethod
    def prepare(self, fleet: Fleet, progress: Callable[[str], None]) -> tuple[Plan, Checker]:
        """Return the rows to measure and the checker of their calls, once the targets have
        started."""

    @abstractmethod
    def pack(self, benchmarks: Collection[str]) -> Any:
        """Return the named benchmarks in a form that can be sent to another machine."""

    @classmethod
    @abstractmethod
    def unpack(
        cls, packed: Any, options: Any, plugins: Plugins, local: Callable[[str], str]
    ) -> Self:
        """Rebuild a workload from what `pack` returned. `local` maps a path on the sender's machine
        to the path of its copy here."""
