"""A timeline's sums as plain rows."""

from typing import TypedDict

from xbench.tools.profiler.timeline import Timeline
from xbench.tools.profiler.tree import ModuleNode


class ProfileRow(TypedDict):
    layer: str
    name: str
    type: str
    depth: int
    calls: int
    params: int | None
    output_shape: list[int] | None
    forward_total_seconds: float
    backward_total_seconds: float
    forward_own_seconds: float
    backward_own_seconds: float
    share: float | None
    seconds_per_sample: float | None


def total_seconds(row: ProfileRow) -> float:
    return row["forward_total_seconds"] + row["backward_total_seconds"]


def own_seconds(row: ProfileRow) -> float:
    return row["forward_own_seconds"] + row["backward_own_seconds"]


def rows_of(timeline: Timeline) -> list[ProfileRow]:
    """The model first, and each module ahead of its children."""
    rows = [
        _row(place, timeline.probe.parameters(place.module)) for place in timeline.tree.root.walk()
    ]
    whole = total_seconds(rows[0])
    for row in rows:
        if whole:
            row["share"] = total_seconds(row) / whole
        if timeline.samples:
            row["seconds_per_sample"] = total_seconds(row) / timeline.samples
    return rows


def _row(place: ModuleNode, params: int | None) -> ProfileRow:
    return {
        "layer": place.path,
        "name": place.name,
        "type": type(place.module).__name__,
        "depth": len(place.lineage) - 1,
        "calls": place.calls,
        "params": params,
        "output_shape": place.shape,
        "forward_total_seconds": sum(part.forward for part in place.walk()),
        "backward_total_seconds": sum(part.backward for part in place.walk()),
        "forward_own_seconds": place.forward,
        "backward_own_seconds": place.backward,
        "share": None,
        "seconds_per_sample": None,
    }
