"""Turn benchmarks into the rows that a run will have, each with the case that it computes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from xbench.engine.cases import FEED, PlannedRow, Selection
from xbench.errors import InputError
from xbench.graph.benchmark import Benchmark
from xbench.graph.model import Graph
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.spec.selection import layer_names, select

SuiteRow = PlannedRow[Benchmark, Case]
# The .npy file of each tensor that holds real data, by benchmark and by tensor.
DataFiles = Mapping[str, Mapping[str, str]]


def plan(
    benchmarks: Sequence[Benchmark], selection: Selection, data: DataFiles | None = None
) -> list[SuiteRow]:
    """Return the rows that `selection` asks for. Raises InputError if there are none."""
    layers = _chosen_layers(benchmarks, selection)
    groups = _chosen_groups(benchmarks, selection)
    rows = []
    for benchmark in benchmarks:
        files = (data or {}).get(benchmark.name, {})
        wanted = _rows(benchmark, groups.get(benchmark.name, []), selection.phases, files)
        rows += [
            row
            for row in wanted
            if not selection.layers or row.scope == "group" or (benchmark.name, row.layer) in layers
        ]
    if not rows:
        raise InputError(
            f"no row has the phase {' or '.join(selection.phases)}: a Layer has no step, and "
            "inference has only forward; choose another --phase"
        )
    return rows


def _chosen_layers(
    benchmarks: Sequence[Benchmark], selection: Selection
) -> set[tuple[str, str | None]]:
    """Return the benchmark name and the layer name of each layer that --layer selects."""
    candidates: dict[tuple[str, str | None], list[str]] = {}
    searched = benchmarks if selection.layers else ()
    for benchmark in searched:
        if benchmark.feed != "resident":
            candidates[benchmark.name, FEED] = [FEED]
        for number, node in enumerate(benchmark.graph.nodes, 1):
            family = [] if benchmark.is_network else [benchmark.family]
            candidates[benchmark.name, node.name] = layer_names(node.path, number) + family
    keys, names = list(candidates), list(candidates.values())
    return {keys[index] for index in select(selection.layers, names, "layer", selection.lenient)}


def _chosen_groups(
    benchmarks: Sequence[Benchmark], selection: Selection
) -> dict[str, list[tuple[str, ...]]]:
    """Return the paths of the groups that --whole selects, by the name of their benchmark."""
    searched = benchmarks if selection.whole else ()
    candidates = list(
        dict.fromkeys(
            (benchmark.name, node.path[:depth])
            for benchmark in searched
            for node in benchmark.graph.nodes
            for depth in range(1, len(node.path))
        )
    )
    chosen: dict[str, list[tuple[str, ...]]] = {}
    names = [["/".join(path)] for _, path in candidates]
    for index in sorted(select(selection.whole, names, "group", selection.lenient)):
        chosen.setdefault(candidates[index][0], []).append(candidates[index][1])
    return chosen


def _rows(
    benchmark: Benchmark,
    groups: Sequence[tuple[str, ...]],
    phases: Sequence[Phase],
    files: Mapping[str, str],
) -> Iterator[SuiteRow]:
    """Yield a benchmark's rows in these phases: its feed, its layers, its groups and its
    network."""
    graph = benchmark.graph
    of_parts = [phase for phase in phases if phase is not Phase.STEP]

    whole = Case(graph, Phase.FORWARD, benchmark.dtype, benchmark.seed, varied=benchmark.varied)

    def cases(part: Case, sources: Sequence[str], wanted: Sequence[Phase]) -> Iterator[Case]:
        """Yield a part's case in each wanted phase that applies to it. `sources` names the part's
        inputs as the whole network does."""
        names = zip(part.graph.inputs, sources, strict=True)
        real = {new: files[old] for new, old in names if old in files}
        for phase in wanted:
            case = replace(part, phase=phase, files=real)
            if phase is Phase.FORWARD or (benchmark.train and case.variables):
                yield case

    if benchmark.feed != "resident" and Phase.FORWARD in phases:
        inputs = whole.with_graphs(lambda one: Graph(one.inputs, ()))
        for case in cases(inputs, list(graph.inputs), [Phase.FORWARD]):
            yield PlannedRow(benchmark, "layer", FEED, FEED, 0, replace(case, feed=benchmark.feed))
    for position, node in enumerate(graph.nodes):
        for case in cases(whole.of_layer(position), list(dict.fromkeys(node.inputs)), of_parts):
            yield PlannedRow(
                benchmark, "layer", node.name, node.op.name, graph.node_params(node), case
            )
    for path in groups:
        part = whole.with_graphs(partial(_group, path=path))
        for case in cases(part, list(part.graph.inputs), of_parts):
            yield PlannedRow(benchmark, "group", "/".join(path), None, part.graph.params, case)
    if benchmark.is_network:
        of_whole = [phase for phase in phases if phase.runs_forward]
        for case in cases(whole, list(graph.inputs), of_whole):
            optimizer = benchmark.optimizer if case.phase is Phase.STEP else "none"
            case = replace(case, feed=benchmark.feed, optimizer=optimizer)
            yield PlannedRow(benchmark, "network", None, None, graph.params, case)


def _group(graph: Graph, path: tuple[str, ...]) -> Graph:
    """Return the subgraph of the layers under `path`. Raises InputError if it has two outputs."""
    members = [node for node in graph.nodes if node.path[: len(path)] == path]
    read = {name for node in members for name in node.inputs}
    for node in members[:-1]:
        if node.name not in read:
            raise InputError(
                f"--whole: the group {'/'.join(path)!r} has a second output, {node.name!r}, "
                "which a compiler would drop; choose a group around it"
            )
    return graph.part(members)
