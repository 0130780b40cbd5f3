"""Arrange a result as table lines for layers, groups and sums, with a cell for each target."""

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
_MAX_LINES = 60


@dataclass(frozen=True)
class Cell:
    """One target's time and ratio in one line of a table, from one row or from a sum of rows.

    A sum has a time only if all its rows do.
    """

    status: Status | Literal["unfinished"]
    rows: Sequence[Row] = ()
    time: Estimate | None = None
    ratio: Estimate | None = None
    # Whether the ratio is left out because one side returns a view and the other a copy.
    only_one_copies: bool = False

    @property
    def verdict(self) -> Verdict | None:
        return verdict(self.ratio) if self.ratio else None


@dataclass(frozen=True)
class Line:
    """One line of a report's table, such as a layer, a group or a whole network, with its rows for
    every target and phase."""

    label: str
    # The rows that the line adds up, by target.
    rows: Mapping[str, Sequence[Row]]
    baseline: str
    intervals: Intervals
    kind: Literal["layer", "group", "whole", "op", "sum"] = "layer"
    depth: int = 0
    shape: Sequence[int] = ()
    # The full path of a layer or a group.
    name: str = ""
    # Whether `baseline` differs from the result's, so that the rows' stored ratios do not apply.
    rebased: bool = False

    def against(self, baseline: str) -> "Line":
        """Return a copy of the line whose ratios are taken against another baseline."""
        return replace(self, baseline=baseline, rebased=self.rebased or baseline != self.baseline)

    @cached_property
    def phases(self) -> list[str]:
        present = {row["phase"] for rows in self.rows.values() for row in rows}
        return [phase for phase in Phase if phase in present]

    @property
    def added_phases(self) -> list[str]:
        """The phases that add up to the line's cost without counting any work twice."""
        return without_overlap(self.phases)

    def cell(self, target: str, phase: str | None = None) -> Cell | None:
        """Return a target's time and ratio in one phase, or by default in `added_phases` together.
        Return None if the line has no such phase."""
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
        # In a sum over different ops, a view is a real saving, so such sums keep their ratios.
        one_op = compared and len({row["op"] for row in rows}) == 1
        if one_op and any(map(view_against_copy, rows, baseline)):
            return Cell(status, rows, self.intervals.time(rows), only_one_copies=True)
        if len(rows) == 1 and not self.rebased:
            return Cell(
                status, rows, row_estimate(rows[0], "seconds"), row_estimate(rows[0], "ratio")
            )
        ratio = self.intervals.ratio(rows, baseline) if compared else None
        return Cell(status, rows, self.intervals.time(rows), ratio)

    def seconds(self, target: str) -> float:
        """Add up the times that the target has in this line. Failed rows count as 0, so the sum is
        fit for sorting but not for showing."""
        rows = self.rows.get(target, ())
        return sum(row["seconds"] or 0 for row in rows if row["phase"] in self.added_phases)


def _status(rows: Sequence[Row], expected: int) -> Status | Literal["unfinished"]:
    """Return the first status that is not ok, or "unfinished" if rows are missing, or "ok"."""
    failed = next((row["status"] for row in rows if row["status"] != "ok"), None)
    return failed or ("ok" if len(rows) == expected else "unfinished")


def row_estimate(row: Row, field: Literal["seconds", "ratio"]) -> Estimate | None:
    """Return a row's stored time or ratio with its interval, or None if it has none."""
    values: Mapping[str, Any] = row
    if not values[field]:
        return None
    return Estimate(values[field], values[f"{field}_low"], values[f"{field}_high"])


class BenchmarkView:
    """One benchmark's rows, arranged as table lines: by layer, by group, by op and as a whole."""

    def __init__(
        self,
        record: BenchmarkRecord,
        rows: Sequence[Row],
        baseline: str,
        whole: bool,
        intervals: Intervals,
    ) -> None:
        """Index the rows by layer. `whole` says that the run finished, so no row is still to
        come."""
        self.record = record
        self.rows = rows
        self.name = record["name"]
        self._baseline = baseline
        self._intervals = intervals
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
        """Whether the benchmark is the user's own code, which has no graph of layers."""
        return not self.record["graph"]["nodes"]

    @property
    def depends_on_layout(self) -> bool:
        """Whether a target's `layout` setting can affect this benchmark."""
        graph = self.record["graph"]
        tensors = [
            *graph.get("inputs", {}).values(),
            *(n.get("output", {}) for n in graph["nodes"]),
        ]
        return self.is_own_code or any("order" in tensor for tensor in tensors)

    def line(self, label: str, rows: Iterable[Row], **details: Any) -> Line:
        """Build a table line from rows of any targets. `details` are further fields of `Line`."""
        by_target = defaultdict(list)
        for row in rows:
            by_target[row["target"]].append(row)
        return Line(label, dict(by_target), self._baseline, self._intervals, **details)

    def _rows_of(self, paths: Iterable[tuple[str, ...]]) -> Iterator[Row]:
        for path in paths:
            yield from self._by_layer["layer", self._layers[path]["name"]]

    @cached_property
    def layers(self) -> list[Line]:
        """A table line for each measured layer, labelled with the layer's full path."""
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
        """The table line of the whole network, timed as one call."""
        return self.line(self.name, self._by_layer.get(("network", None), ()), kind="whole")

    @cached_property
    def feed(self) -> Line:
        """The table line for the time that it takes to feed the benchmark's input."""
        rows = (row for row in self._by_layer.get(("layer", FEED), ()) if row["op"] == FEED)
        return self.line(self.name, rows, name=FEED)

    @cached_property
    def groups_as_one_call(self) -> list[Line]:
        """A table line for each group of layers that `--whole` timed as one call."""
        return [
            self.line(f"{name}, one call", rows, kind="whole", name=name)
            for (scope, name), rows in self._by_layer.items()
            if scope == "group"
        ]

    def by_op(self) -> list[Line]:
        """Return a table line for each op, which sums that op's layers, costliest first."""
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
        """Return the deepest level of groups at which the tree of layers still fits a screen or
        two."""
        depth = self.full_depth
        while depth > 1 and self._line_count(depth) > _MAX_LINES:
            depth -= 1
        return depth

    def _line_count(self, depth: int) -> int:
        return len({path[:level] for path in self._layers for level in range(1, depth + 1)})

    def tree(self, depth: int | None = None) -> list[Line]:
        """Return the table lines of layers and groups down to `depth`, with each group's subtotal
        above its layers."""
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
    """A result indexed for reports: its targets, its baseline and a view of each benchmark."""

    def __init__(self, document: Document) -> None:
        # A target that runs an imported model's original is shown in a separate table.
        self.sources = {t["id"]: t for t in document["targets"] if t.get("is_source")}
        self.source_rows = [row for row in document["rows"] if row["target"] in self.sources]
        self.intervals = intervals = Intervals(document["rows"])
        self.document = document = without_sources(document)
        self.targets: dict[str, TargetRecord] = {t["id"]: t for t in document["targets"]}
        # The rivals are all the targets other than the baseline.
        self.baseline, *self.rivals = self.targets
        rows = defaultdict(list)
        for row in document["rows"]:
            rows[row["benchmark"]].append(row)
        # Map each tuned target to the untuned target that it came from.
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
        """The ids of the targets that `xbench tune` has not changed."""
        return [name for name in self.targets if name not in self.tuned]

    def mode(self, target: str) -> str:
        return str(self.targets[target]["settings"].get("mode", ""))

    def title(self, target: str) -> str:
        """Return a target's display name: its id, followed by its mode unless the id names the mode
        or the target is a run-time."""
        mode = self.mode(target)
        if mode in re.split("[:# ]", target) or target in self._runtime_targets:
            return target
        return f"{target} {mode}"

    @cached_property
    def _runtime_targets(self) -> set[str]:
        """The targets whose framework runs exported model files. Such a run-time has only one way
        to run a file, so it has no mode to name."""
        rows = self.document["rows"]
        with_files = {self.targets[r["target"]]["framework"] for r in rows if r.get("model_bytes")}
        return {name for name, one in self.targets.items() if one["framework"] in with_files}

    def differences(self, among: Iterable[str] = ()) -> dict[str, dict[str, Any]]:
        """Return each setting that differs among the given targets, or among all, with its value in
        each target."""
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
