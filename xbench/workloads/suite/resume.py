"""Resume an interrupted run of suites."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from xbench.engine.options import Options
from xbench.engine.resume import refusing_damage, reopened
from xbench.engine.setup import Setup
from xbench.errors import InputError
from xbench.graph.benchmark import Benchmark
from xbench.graph.codec import decode_benchmark, encode_benchmark
from xbench.results.schema import Document
from xbench.spec.loader import is_file
from xbench.workloads.suite.setup import Source, chosen_benchmarks, read_suites
from xbench.workloads.suite.workload import SuiteWorkload


def resumed(
    sources: Sequence[Source], given: Options, other_keys: Sequence[str] = ()
) -> Setup[SuiteWorkload]:
    """Rebuild a run's setup from the result file that --resume names. `other_keys` are stored
    options that belong to another workload."""
    setup, options = reopened(given, other_keys)
    file, document, plugins = str(given.resume), cast(Document, setup.previous), setup.plugins
    with refusing_damage(file):
        benchmarks = [
            decode_benchmark(cast(dict[str, Any], benchmark), plugins.ops)
            for benchmark in document["suite"]["benchmarks"]
        ]
    # The result holds the whole suite, so the suite's file may be gone. If present, it must match.
    if not sources and all(origin and is_file(origin) for origin in setup.sources):
        sources = list(map(str, setup.sources))
    if sources:
        _require_same_suite(
            file, document, chosen_benchmarks(sources, read_suites(sources), options, plugins)
        )
    return replace(setup, workload=SuiteWorkload(benchmarks, options.selection, options.data))


def _require_same_suite(file: str, document: Document, benchmarks: Sequence[Benchmark]) -> None:
    now = json.loads(json.dumps([encode_benchmark(benchmark) for benchmark in benchmarks]))
    if now != document["suite"]["benchmarks"]:
        raise InputError(
            f"{file}: cannot be resumed, as it was run on another suite, or on one that has "
            "changed since; restore that suite, or start a new run"
        )
