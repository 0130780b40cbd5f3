"""Split a run into shares of whole benchmarks, and join the shares' results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import cast

from xbench.graph.benchmark import Benchmark
from xbench.measure.plan import PlannedRow
from xbench.measure.warnings import warnings_for
from xbench.results.schema import Document, HostProfile, Row, TargetRecord

# A share pays seconds to start its targets, and is all that a lost node costs.
_MOST_CASES = 128
_SHARES_PER_NODE = 2


@dataclass
class Share:
    benchmarks: list[Benchmark] = field(default_factory=list)
    cases: set[str] = field(default_factory=set)


def split(planned: Sequence[PlannedRow], nodes: int) -> list[Share]:
    total = len({item.identity for item in planned})
    size = min(total / (nodes * _SHARES_PER_NODE if nodes > 1 else 1), _MOST_CASES)
    shares: list[Share] = []
    for _, group in groupby(planned, lambda item: item.benchmark.name):
        items = list(group)
        if not shares or len(shares[-1].cases) >= size:
            shares.append(Share())
        shares[-1].benchmarks.append(items[0].benchmark)
        shares[-1].cases.update(item.identity for item in items)
    return shares


class Merger:
    def __init__(self, empty: Document) -> None:
        """`empty` is the whole run's result, without rows."""
        self._empty = empty
        self._order = {b["name"]: i for i, b in enumerate(empty["suite"]["benchmarks"])}
        self._rows: list[Row] = []
        self._profiles: list[HostProfile] = []
        self._warnings = dict.fromkeys(empty["warnings"])
        self._probe: dict[str, list[float]] = defaultdict(list)
        self._peaks: dict[str, dict[str, float]] = {}
        self._empty_calls: dict[str, dict[str, float]] = defaultdict(dict)

    def add(self, part: Document, node: str | None = None) -> None:
        self._rows += [cast(Row, {**row, "node": node or row["node"]}) for row in part["rows"]]
        self._profiles += part.get("host_profiles", [])
        # Warnings about rows are worded anew, over all of them.
        about_rows = warnings_for(part["rows"])
        self._warnings |= dict.fromkeys(w for w in part["warnings"] if w not in about_rows)
        for name, seconds in part["probe"].items():
            self._probe[name] += seconds
        for device, peaks in part["peaks"].items():
            best = self._peaks.setdefault(device, {})
            best |= {name: max(peak, best.get(name, 0.0)) for name, peak in peaks.items()}
        for target in part["targets"]:
            self._empty_calls[target["id"]] |= target["empty_call_seconds"]

    def document(self, complete: bool, wall_seconds: float, warnings: Sequence[str]) -> Document:
        rows = sorted(self._rows, key=lambda row: self._order[row["benchmark"]])
        return {
            **self._empty,
            "complete": complete,
            "wall_seconds": round(wall_seconds, 1),
            "probe": dict(self._probe),
            "peaks": self._peaks,
            "warnings": [*dict.fromkeys([*self._warnings, *warnings]), *warnings_for(rows)],
            "targets": [
                cast(TargetRecord, {**t, "empty_call_seconds": self._empty_calls[t["id"]]})
                for t in self._empty["targets"]
            ],
            "rows": rows,
            "host_profiles": sorted(self._profiles, key=lambda p: self._order[p["benchmark"]]),
        }
