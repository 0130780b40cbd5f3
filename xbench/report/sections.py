"""Decide which tables of times a result is shown as, whatever the output format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from xbench.graph.phase import Phase
from xbench.report.numbers import quantity
from xbench.report.view import Arrangement, BenchmarkView, Line, View
from xbench.results.schema import BenchmarkRecord

# A Network swept over more points than this gets a line for each, not a table for each.
_MAX_TABLES = 3


@dataclass(frozen=True)
class Style:
    """The options of a report: how much of a result to show, in which order, under which title."""

    depth: int | None = None
    by: Arrangement = "layer"
    details: bool = False
    # This replaces the result's own title.
    title: str | None = None


@dataclass(frozen=True)
class Section:
    """The lines of one table of times, before targets and phases are arranged as columns."""

    title: str
    heading: str
    lines: Sequence[Line]
    # Whether each target gets a single column, for a line's phases together.
    merged: bool = False
    # A further column for each target, derived from its time.
    extra: Literal["per sample", "GB/s"] | None = None
    note: str = ""

    @property
    def phases(self) -> list[str]:
        return [phase for phase in Phase if any(phase in line.phases for line in self.lines)]


def sections(view: View, style: Style) -> Iterator[Section]:
    """Yield a result's tables of times: those of networks, single layers, sweeps and feeding."""

    def together(benchmark: BenchmarkView) -> tuple[bool, str]:
        record = benchmark.record
        # Single layers that are not swept share one table, whatever their families.
        family = record["family"] if record["is_network"] or record["sweep"] else ""
        return record["is_network"], family

    for (is_network, family), group in groupby(view.benchmarks, together):
        benchmarks = list(group)
        found = [_feeds(family, benchmarks)]
        if not is_network:
            found.append(_single_layers(family, benchmarks, style))
        else:
            wholes = _sweep(family, benchmarks)
            if (
                len(benchmarks) <= _MAX_TABLES
                or not wholes.lines
                or style.depth
                or style.by != "layer"
            ):
                found = [section for one in benchmarks for section in _network(one, style)] + found
            elif any(benchmark.layers for benchmark in benchmarks):
                wholes = replace(wholes, note="Add --depth 1 to see each point's layers.")
            if benchmarks[0].record["sweep"]:
                found.append(wholes)
        yield from (section for section in found if section.lines)


def _point(benchmark: BenchmarkView, family: str) -> str:
    """Return a sweep point's label, which is the part of its name in brackets. A benchmark that is
    not swept keeps its name."""
    swept = benchmark.record["sweep"] and family
    return benchmark.name.removeprefix(family)[1:-1] if swept else benchmark.name


def _feeds(family: str, benchmarks: Sequence[BenchmarkView]) -> Section:
    lines = [replace(b.feed, label=_point(b, family)) for b in benchmarks if b.feed.phases]
    return Section(f"{family}: feeding" if family else "Feeding", "feed", lines, True, "GB/s")


def _single_layers(family: str, benchmarks: Sequence[BenchmarkView], style: Style) -> Section:
    lines = [replace(line, label=_point(b, family)) for b in benchmarks for line in b.layers]
    if style.by == "cost":
        lines.sort(key=lambda line: -max(map(line.seconds, line.rows)))
    if family:
        return Section(family, "point", [replace(x, shape=()) for x in lines], extra="per sample")
    return Section("", "layer", lines)


def _sweep(family: str, benchmarks: Sequence[BenchmarkView]) -> Section:
    lines = [replace(b.network, label=_point(b, family)) for b in benchmarks if b.network.phases]
    return Section(f"{family}: the whole network", "point", lines, extra="per sample")


def _network(benchmark: BenchmarkView, style: Style) -> Iterator[Section]:
    """Yield a network's table of layers, and the table that sets their sum beside the whole."""
    record = benchmark.record
    note = ""
    if style.by == "layer":
        depth = style.depth or benchmark.readable_depth()
        lines = benchmark.tree(depth)
        if depth < benchmark.full_depth and not style.depth:
            note = f"Groups are folded; --depth {benchmark.full_depth} shows every layer."
    else:
        lines = benchmark.by_op() if style.by == "op" else benchmark.by_cost()
    title = f"{benchmark.name}: {', '.join(_facts(record))}"
    summed = [replace(benchmark.total, label="sum")] if len(benchmark.layers) > 1 else []
    lines = [*lines, *summed, *benchmark.groups_as_one_call]
    yield Section(title, "op" if style.by == "op" else "layer", lines, note=note)

    network = benchmark.network
    totals = []
    for phase in reversed(network.phases):
        parts = [Phase.FORWARD, Phase.BACKWARD] if phase == Phase.STEP else [Phase.FORWARD]
        if benchmark.has_every_layer and set(parts) <= set(benchmark.total.phases):
            label = "sum of layers" if phase == Phase.STEP else "sum of forwards"
            totals.append(only_phases(benchmark.total, parts, label))
        totals.append(only_phases(network, [phase], f"whole {phase}"))
    yield Section("" if lines else title, "", totals, merged=True)


def _facts(record: BenchmarkRecord) -> Iterator[str]:
    """Yield the parts of a network's title: its batch, parameters, multiply-adds and mode."""
    yield f"batch {record['batch']}"
    params = record.get("params", sum(layer["params"] for layer in record["layers"]))
    if params or "training" not in record:
        yield f"{params:,} parameters"
    if macs := sum(layer["macs"] for layer in record["layers"]):
        yield f"{quantity(macs, digits=3)} multiply-adds"
    if params and "training" in record:
        yield "training mode" if record["training"] else "inference mode"


def only_phases(line: Line, phases: Sequence[str], label: str) -> Line:
    """Return a copy of the line with only its rows of `phases`, under a new label."""
    rows = {
        target: [row for row in rows if row["phase"] in phases]
        for target, rows in line.rows.items()
    }
    return replace(line, label=label, rows=rows)
