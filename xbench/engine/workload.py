"""What a workload must offer, for the engine to check and time it."""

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
    """Something to measure: it lists its cases, has workers build them, and checks their calls."""

    options_type: ClassVar[type[Options]] = Options

    @abstractmethod
    def case_ids(self) -> Mapping[str, Collection[str]]:
        """The cases of each benchmark, by its name, as far as they are known before a target has
        started. Raises InputError for a choice of rows that cannot be measured."""

    def known_benchmarks(self) -> list[BenchmarkRecord]:
        """The benchmarks that can be described before a target has started."""
        return []

    def files(self) -> list[str]:
        """The files that its workers or its checks read."""
        return []

    def stored(self) -> dict[str, Any]:
        """What a result must keep among its options, for `--resume`."""
        return {}

    def worker_code(self, scratch: Path) -> Mapping[str, UserCode]:
        """What each target's workers run in place of layers, by the target's id."""
        return {}

    @abstractmethod
    def prepare(self, fleet: Fleet, progress: Callable[[str], None]) -> tuple[Plan, Checker]:
        """Settle the rows, now that the targets have started, and how their calls are checked."""

    @abstractmethod
    def pack(self, benchmarks: Collection[str]) -> Any:
        """Those of its benchmarks, in a form that can be sent to another machine."""

    @classmethod
    @abstractmethod
    def unpack(
        cls, packed: Any, options: Any, plugins: Plugins, local: Callable[[str], str]
    ) -> Self:
        """Undo `pack`. Given a path on the sender's machine, `local` returns that of its copy."""
