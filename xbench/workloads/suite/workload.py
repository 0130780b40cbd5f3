"""Present the benchmarks of suites to the engine as a workload."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

from xbench.engine.cases import Selection
from xbench.engine.checking import Checker
from xbench.engine.options import Options
from xbench.engine.workers.client import Client
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workload import Plan, Workload
from xbench.graph.benchmark import Benchmark
from xbench.graph.codec import Json, decode_benchmark, encode_benchmark
from xbench.ops.base import Array
from xbench.plugin.discovery import Plugins
from xbench.results.schema import BenchmarkRecord
from xbench.workloads.suite.checking import SuiteChecker
from xbench.workloads.suite.data import read_batches, write_activations
from xbench.workloads.suite.plan import SuiteRow, plan


@dataclass(frozen=True)
class SuiteWorkload(Workload):
    """The workload of a run of suites: its benchmarks, the chosen rows and any real data."""

    benchmarks: Sequence[Benchmark]
    selection: Selection
    # The file given with --data, which holds a real batch.
    data: str | None = None
    new_checker: Callable[[Sequence[Client]], Checker] = SuiteChecker

    @cached_property
    def rows(self) -> list[SuiteRow]:
        """The run's planned rows, on seeded values and not on any real data."""
        return plan(self.benchmarks, self.selection)

    @cached_property
    def _batches(self) -> dict[str, dict[str, Array]]:
        return read_batches(self.data, self.benchmarks) if self.data else {}

    def case_ids(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for row in self.rows:
            found.setdefault(row.benchmark.name, set()).add(row.identity)
        self._batches  # noqa: B018  (reading them refuses data that does not fit)
        return found

    def known_benchmarks(self) -> list[BenchmarkRecord]:
        return [cast(BenchmarkRecord, encode_benchmark(one)) for one in self.benchmarks]

    def files(self) -> list[str]:
        return [self.data] if self.data else []

    def prepare(self, fleet: Fleet, progress: Callable[[str], None]) -> tuple[Plan, Checker]:
        rows = self.rows
        if self._batches:
            files = {
                one.name: write_activations(one, self._batches[one.name], fleet.folder / f"data{n}")
                for n, one in enumerate(self.benchmarks)
            }
            rows = plan(self.benchmarks, self.selection, files)
        return Plan(self.known_benchmarks(), rows), self.new_checker(fleet.clients)

    def pack(self, benchmarks: Collection[str]) -> list[Json]:
        return [encode_benchmark(one) for one in self.benchmarks if one.name in benchmarks]

    @classmethod
    def unpack(
        cls, packed: Any, options: Options, plugins: Plugins, local: Callable[[str], str]
    ) -> Self:
        benchmarks = [decode_benchmark(one, plugins.ops) for one in packed]
        data = options.data and local(options.data)
        return cls(benchmarks, replace(options.selection, lenient=True), data)
