"""Choose which of a cluster's nodes to use. A result names one kind of machine and one version of
each target, so the nodes must agree in those."""

from collections import Counter
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, TypeVar

from xbench.host.machine import IDENTITY
from xbench.results.schema import Document

Node = TypeVar("Node")
Survey = Mapping[str, Any]


def _node_properties(xbench: str, machine: Mapping[str, Any], records: Any) -> dict[str, Any]:
    """Return the versions, hardware and settings in which all the nodes of a run must agree."""
    found = {"xbench version": xbench, **{f"machine's {key}": machine.get(key) for key in IDENTITY}}
    found["variables"] = machine.get("environment")
    for record in records:
        found[f"{record['id']} version"] = record["version"]
        for key in ("threads", "device_name"):
            found[f"{record['id']} {key}"] = record["settings"].get(key)
    return found


def alike(
    surveys: Mapping[Node, Survey], previous: Document | None
) -> tuple[list[Node], dict[Node, str]]:
    """Return the best group of equal nodes, and what sets each other node apart. The group is empty
    if no node runs this xbench, or if none is like the nodes of the run that is resumed."""
    known = {
        n: _node_properties(s["xbench"], s["machine"], s["records"]) for n, s in surveys.items()
    }
    if previous:
        wanted = _node_properties(previous["xbench"], previous["machine"], previous["targets"])
    else:
        sizes = Counter(map(repr, known.values()))
        ours = {"xbench version": version("xbench-dl")}
        # Prefer nodes that run this xbench, then those that start more targets, then more nodes.
        best = max(
            known.values(),
            key=lambda found: (ours.items() <= found.items(), len(found), sizes[repr(found)]),
            default={},
        )
        wanted = {**best, **ours}
    others: dict[Node, str] = {}
    for node, found in known.items():
        for key in {**wanted, **found}:
            if wanted.get(key) == found.get(key):
                continue
            failed = [f"{target}: {why}" for target, why in surveys[node]["failures"].items()]
            differs = f"its {key} is {found.get(key)}, not {wanted.get(key)}"
            others.setdefault(node, failed[0] if key not in found and failed else differs)
    return [node for node in surveys if node not in others], others
