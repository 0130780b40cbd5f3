"""A result arranged for reading: lines of layers, groups and sums, with a cell for each target."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from xbench.graph.phase import Phase, without_overlap
from xbench.results.intervals import Intervals
from xbench.results.schema import (
    BenchmarkRecord,
    Document,
    Row,
    Status,
    TargetRecord,
    view_against_copy,
    without_sources,
)
from xbench.stats.intervals import (
    Estimate,
    Verdict,
    verdict,
)

Arrangement = Literal["layer", "op", "cost"]
FEED = "feed"
_MOST_LINES = 60


@dataclass(frozen=True)
class Cell:
    """One row's figures, or those of a sum of rows. A sum has a time only if all its rows do."""

    status: Status | Literal["unfinished"]
    rows: Sequence[Row] = ()
    time: Estimate | None = None
    ratio: Estimate | None = None
    # It has no ratio, as one side gives a view where the other copies.
    unlike: bool = False

    @property
    def verdict(self) -> Verdict | None:
        return verdict(self.ratio) if self.ratio else None


@dataclass(frozen=True)
class Line:
    label: str
    # The rows that it adds up, by target.
    rows: Mapping[str, Sequence[Row]]
    baseline: str
    intervals: Intervals
    kind: Literal["layer", "group", "whole", "op", "sum"] = "layer"
    depth: int = 0
    shape: Sequence[int] = ()
    # The full path of a layer or a group.
    name: str = ""
    # Its baseline is not the result's, so the ratios in its rows do not hold.
    rebased: bool = False

    def against(self, baseline: str) -> "Line":
        return replace(self, baseline=baseline, rebased=self.rebased or baseline != self.baseline)

    @cached_property
    def phases(self) -> list[str]:
        present = {row["phase"] for rows in self.rows.values() for row in rows}
        return [phase for phase in Phase if phase in present]

    @property
    def added_phases(self) -> list[str]:
        """Those that add up to the line's cost, without counting any work twice."""
        return without_overlap(self.phases)

    def cell(self, target: str, phase: str | None = None) -> Cell | None:
        """Of one phase, or of `added_phases` together. None if the line has no such phase."""
        phases = [phase] if phase else self.added_phases
        chosen = {
            name: [row for row in rows if row["phase"] in phases]
            for name, rows in self.rows.items()
        }
        expected = max(map(len, chosen.values()), default=0)
        if not expected:
            return None
        rows, baseline = chosen.get(target, []), chosen.get(self.baseline, [])
        status = _status(rows, expected)
        if status != "ok":
            return Cell(status, rows)
        compared = target != self.baseline and _status(baseline, expected) == "ok"
        # Among other layers a view is an honest saving, so sums keep their ratios.
        one_op = compared and len({row["op"] for row in rows}) == 1
        if one_op and any(map(view_against_copy, rows, baseline)):
            return Cell(status, rows, self.intervals.time(rows), unlike=True)
        if len(rows) == 1 and not self.rebased:
            return Cell(
                status, rows, row_estimate(rows[0], "seconds"), row_estimate(rows[0], "ratio")
            )
        ratio = self.intervals.ratio(rows, baseline) if compared else None
        return Cell(status, rows, self.intervals.time(rows), ratio)

    def seconds(self, target: str) -> float:
        """Of the rows that have a time; for sorting, not for showing."""
        rows = self.rows.get(target, ())
        return sum(row["seconds"] or 0 for row in rows if row["phase"] in self.added_phases)


def _status(rows: Sequence[Row], expected: int) -> Status | Literal["unfinished"]:
    failed = next((row["status"] for row in rows if row["status"] != "ok"), None)
    return failed or ("ok" if len(rows) == expected else "unfinished")


def row_estimate(row: Row, field: Literal["seconds", "ratio"]) -> Estimate | None:
    values: Mapping[str, Any] = row
    return values[field] and Estimate(
        values[field], values[f"{field}_low"], values[f"{field}_high"]
    )


class BenchmarkView:
    def __init__(
        self,
        record: BenchmarkRecord,
        rows: Sequence[Row],
        baseline: str,
        whole: bool,
        intervals: Intervals,
    ) -> None:
        """`whole` says that no layer or phase was left out of the run, or is still to come."""
        self.record, self.rows, self._baseline = record, rows, baseline
        self.name, self._intervals = record["name"], intervals
        self._by_layer: dict[tuple[str, str | None], list[Row]] = defaultdict(list)
        for row in rows:
            self._by_layer[row["scope"], row["layer"]].append(row)
        paths = (tuple(node["path"]) for node in record["graph"]["nodes"])
        self._layers = {
            path: layer
            for path, layer in zip(paths, record["layers"], strict=False)
            if ("layer", layer["name"]) in self._by_layer
        }
        self.has_every_layer = whole and len(self._layers) == len(record["layers"])

    @property
    def is_own_code(self) -> bool:
        return not self.record["graph"]["nodes"]

    @property
    def depends_on_layout(self) -> bool:
        graph = self.record["graph"]
        tensors = [
            *graph.get("inputs", {}).values(),
            *(n.get("output", {}) for n in graph["nodes"]),
        ]
        return self.is_own_code or any("order" in tensor for tensor in tensors)

    def line(self, label: str, rows: Iterable[Row], **details: Any) -> Line:
        by_target = defaultdict(list)
        for row in rows:
            by_target[row["target"]].append(row)
        return Line(label, dict(by_target), self._baseline, self._intervals, **details)

    def _rows_of(self, paths: Iterable[tuple[str, ...]]) -> Iterator[Row]:
        for path in paths:
            yield from self._by_layer["layer", self._layers[path]["name"]]

    @cached_property
    def layers(self) -> list[Line]:
        """Each layer, under its full path."""
        return [
            self.line(
                layer["name"],
                self._rows_of([path]),
                shape=layer["output_shape"],
                name=layer["name"],
            )
            for path, layer in self._layers.items()
        ]

    @cached_property
    def total(self) -> Line:
        return self.line("sum of layers", self._rows_of(self._layers), kind="sum")

    @cached_property
    def network(self) -> Line:
        return self.line(self.name, self._by_layer.get(("network", None), ()), kind="whole")

    @cached_property
    def feed(self) -> Line:
        rows = (row for row in self._by_layer.get(("layer", FEED), ()) if row["op"] == FEED)
        return self.line(self.name, rows, name=FEED)

    @cached_property
    def groups_as_one_call(self) -> list[Line]:
        return [
            self.line(f"{name}, one call", rows, kind="whole", name=name)
            for (scope, name), rows in self._by_layer.items()
            if scope == "group"
        ]

    def by_op(self) -> list[Line]:
        paths = defaultdict(list)
        for path, layer in self._layers.items():
            paths[layer["op"]].append(path)
        return _costliest_first(
            self.line(f"{op} ×{len(members)}", self._rows_of(members), kind="op", name=op)
            for op, members in paths.items()
        )

    def by_cost(self) -> list[Line]:
        return _costliest_first(self.layers)

    @property
    def full_depth(self) -> int:
        return max(map(len, self._layers), default=1)

    def readable_depth(self) -> int:
        """The deepest level at which the tree still fits a screen or two."""
        depth = self.full_depth
        while (
            depth > 1
            and len({p[:d] for p in self._layers for d in range(1, depth + 1)}) > _MOST_LINES
        ):
            depth -= 1
        return depth

    def tree(self, depth: int | None = None) -> list[Line]:
        """Groups, with their subtotals, above their layers."""
        members: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
        for path in self._layers:
            for level in range(1, min(len(path), depth or len(path)) + 1):
                members[path[:level]].append(path)
        return [
            self.line(
                prefix[-1],
                self._rows_of(paths),
                kind="layer" if prefix in self._layers else "group",
                depth=len(prefix) - 1,
                shape=self._layers[paths[-1]]["output_shape"],
                name="/".join(prefix),
            )
            for prefix, paths in members.items()
        ]


def _costliest_first(lines: Iterable[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: -max(map(line.seconds, line.rows), default=0))


class View:
    def __init__(self, document: Document) -> None:
        # An imported model's own target has a table to itself.
        self.sources = {t["id"]: t for t in document["targets"] if t.get("is_source")}
        self.source_rows = [row for row in document["rows"] if row["target"] in self.sources]
        self.intervals = intervals = Intervals(document["rows"])
        self.document = document = without_sources(document)
        self.targets: dict[str, TargetRecord] = {t["id"]: t for t in document["targets"]}
        self.baseline, *self.rivals = self.targets
        rows = defaultdict(list)
        for row in document["rows"]:
            rows[row["benchmark"]].append(row)
        # For each tuned target, the one that it came from.
        origins = {name: t["tuning"]["of"] for name, t in self.targets.items() if "tuning" in t}
        self.tuned = {name: origin for name, origin in origins.items() if origin in self.targets}
        self.benchmarks = [
            BenchmarkView(
                record, rows[record["name"]], self.baseline, document["complete"], intervals
            )
            for record in document["suite"]["benchmarks"]
            if record["name"] in rows
        ]

    @property
    def as_written(self) -> list[str]:
        return [name for name in self.targets if name not in self.tuned]

    def mode(self, target: str) -> str:
        return str(self.targets[target]["settings"].get("mode", ""))

    def title(self, target: str) -> str:
        """A target's id with its mode, which is never left to be guessed."""
        mode = self.mode(target)
        if mode in re.split("[:# ]", target) or target in self._running_files:
            return target
        return f"{target} {mode}"

    @cached_property
    def _running_files(self) -> set[str]:
        """A run-time has only one way to run a file, so it has no mode to name."""
        rows = self.document["rows"]
        with_files = {self.targets[r["target"]]["framework"] for r in rows if r.get("model_bytes")}
        return {name for name, one in self.targets.items() if one["framework"] in with_files}

    def differences(self, among: Iterable[str] = ()) -> dict[str, dict[str, Any]]:
        """Each setting that is not the same in these targets, or in all, with each one's value."""
        settings = {}
        for name in among or self.targets:
            own = dict(self.targets[name]["settings"])
            variables = own.pop("env", None) or {}
            chosen = {**(own.pop("options", None) or {}), **(own.pop("variants", None) or {})}
            settings[name] = own | chosen | {f"env.{k}": value for k, value in variables.items()}
        keys = dict.fromkeys(key for own in settings.values() for key in own)
        values = {key: {name: own.get(key) for name, own in settings.items()} for key in keys}
        return {
            key: found for key, found in values.items() if len(set(map(str, found.values()))) > 1
        }
