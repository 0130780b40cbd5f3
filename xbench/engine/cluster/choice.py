"""Which nodes to use. A result names one machine and one version of each target, and that must
be true of every row."""

from collections import Counter
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, TypeVar

from xbench.host.machine import IDENTITY
from xbench.results.schema import Document

Node = TypeVar("Node")
Survey = Mapping[str, Any]


def facts(xbench: str, machine: Mapping[str, Any], records: Any) -> dict[str, Any]:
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
    """The best group of equal nodes, and what sets each of the others apart. The group is empty
    if none runs this xbench, or if none is like the nodes of the run that is resumed."""
    known = {n: facts(s["xbench"], s["machine"], s["records"]) for n, s in surveys.items()}
    if previous:
        wanted = facts(previous["xbench"], previous["machine"], previous["targets"])
    else:
        sizes = Counter(map(repr, known.values()))
        ours = {"xbench version": version("xbench-dl")}
        best = max(
            known.values(),
            key=lambda found: (ours.items() <= found.items(), len(found), sizes[repr(found)]),
            default={},
        )
        wanted = {**best, **ours}
    others: dict[Node, str] = {}
    for node, found in known.items():
        for key in (key for key in {**wanted, **found} if wanted.get(key) != found.get(key)):
            failed = [f"{target}: {why}" for target, why in surveys[node]["failures"].items()]
            differs = f"its {key} is {found.get(key)}, not {wanted.get(key)}"
            others.setdefault(node, failed[0] if key not in found and failed else differs)
    return [node for node in surveys if node not in others], others
