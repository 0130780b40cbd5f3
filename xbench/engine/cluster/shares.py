"""Split a run into shares of whole benchmarks, and join the shares' results."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from xbench.engine.warnings import warnings_for
from xbench.results.schema import Document, HostProfile, Row, TargetRecord

# Small shares waste time on starting their targets, and large ones lose more work with a node.
_MOST_CASES = 128
_SHARES_PER_NODE = 2


@dataclass
class Share:
    """The part of a run that one node measures at a time: benchmark names, and their cases' ids."""

    benchmarks: list[str] = field(default_factory=list)
    cases: set[str] = field(default_factory=set)


def split(case_ids: Mapping[str, Collection[str]], nodes: int) -> list[Share]:
    """Group the benchmarks into shares of similar size. `case_ids` has each benchmark's cases."""
    total = len(set().union(*case_ids.values()))
    size = min(total / (nodes * _SHARES_PER_NODE if nodes > 1 else 1), _MOST_CASES)
    shares: list[Share] = []
    for benchmark, cases in case_ids.items():
        if not shares or len(shares[-1].cases) >= size:
            shares.append(Share())
        shares[-1].benchmarks.append(benchmark)
        shares[-1].cases.update(cases)
    return shares


class Merger:
    """Joins the results that a cluster's nodes return into one result document."""

    def __init__(self, empty: Document, benchmarks: Sequence[str]) -> None:
        """Start from `empty`, the run's result without rows. `benchmarks` has the names in
        order."""
        self._empty = empty
        self._order = {name: number for number, name in enumerate(benchmarks)}
        # A node describes the benchmarks that could not be described before its targets started.
        self._benchmarks = {record["name"]: record for record in empty["suite"]["benchmarks"]}
        self._rows: list[Row] = []
        self._profiles: list[HostProfile] = []
        self._warnings = dict.fromkeys(empty["warnings"])
        self._probe: dict[str, list[float]] = defaultdict(list)
        self._peaks: dict[str, dict[str, float]] = {}
        self._empty_calls: dict[str, dict[str, float]] = defaultdict(dict)

    def add(self, part: Document, node: str | None = None) -> None:
        """Add a partial result, and mark its rows with the node that measured them."""
        self._rows += [cast(Row, {**row, "node": node or row["node"]}) for row in part["rows"]]
        for record in part["suite"]["benchmarks"]:
            self._benchmarks.setdefault(record["name"], record)
        self._profiles += part.get("host_profiles", [])
        # Warnings about rows are worded anew, over all of them.
        about_rows = warnings_for(part["rows"])
        self._warnings |= dict.fromkeys(w for w in part["warnings"] if w not in about_rows)
        for name, seconds in part["probe"].items():
            self._probe[name] += seconds
        for device, peaks in part["peaks"].items():
            best = self._peaks.setdefault(device, {})
            best |= {name: max(peak, best.get(name, 0.0)) for name, peak in peaks.items()}
        for target, ours in zip(part["targets"], self._empty["targets"], strict=True):
            ours["settings"]["dtype"] = ours["settings"]["dtype"] or target["settings"]["dtype"]
            ours["settings"]["mode"] = target["settings"]["mode"]
            self._empty_calls[target["id"]] |= target["empty_call_seconds"]

    def document(self, complete: bool, wall_seconds: float, warnings: Sequence[str]) -> Document:
        rows = sorted(self._rows, key=lambda row: self._order[row["benchmark"]])
        records = sorted(self._benchmarks.values(), key=lambda record: self._order[record["name"]])
        return {
            **self._empty,
            "suite": {**self._empty["suite"], "benchmarks": records},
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
