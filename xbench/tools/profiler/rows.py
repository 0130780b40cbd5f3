"""Turns the times that a profile gathered into one plain dict for each module."""

from typing import TypedDict

from xbench.tools.profiler.timeline import Timeline
from xbench.tools.profiler.tree import ModuleNode


class ProfileRow(TypedDict):
    """One module's calls and times in a profile. Total times include the module's children, and own
    times leave them out."""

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
    """Return a row for each module, with the model first and each module ahead of its children."""
    rows = [
        _row(node, timeline.probe.parameters(node.module)) for node in timeline.tree.root.walk()
    ]
    whole = total_seconds(rows[0])
    for row in rows:
        if whole:
            row["share"] = total_seconds(row) / whole
        if timeline.samples:
            row["seconds_per_sample"] = total_seconds(row) / timeline.samples
    return rows


def _row(node: ModuleNode, params: int | None) -> ProfileRow:
    return {
        "layer": node.path,
        "name": node.name,
        "type": type(node.module).__name__,
        "depth": len(node.lineage) - 1,
        "calls": node.calls,
        "params": params,
        "output_shape": node.shape,
        "forward_total_seconds": sum(part.forward for part in node.walk()),
        "backward_total_seconds": sum(part.backward for part in node.walk()),
        "forward_own_seconds": node.forward,
        "backward_own_seconds": node.backward,
        "share": None,
        "seconds_per_sample": None,
    }
