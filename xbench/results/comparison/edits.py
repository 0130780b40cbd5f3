"""How a network differs from the one of the same name in an earlier result."""

from collections.abc import Iterator, Mapping
from typing import Any

from xbench.results.schema import BenchmarkRecord

_SETTINGS = ("optimizer", "feed", "train")


def edits(old: BenchmarkRecord, new: BenchmarkRecord, group: str | None = None) -> list[str]:
    """Each in a few words. With `group`, those that reach that group."""
    before, after = _layers(old, group), _layers(new, group)
    found = [f"removed {name}" for name in before if name not in after]
    found += [f"added {name}" for name in after if name not in before]
    for name in (name for name in after if name in before):
        if changed := list(_unequal(_facts(before[name]), _facts(after[name]))):
            found.append(f"{name} ({', '.join(changed)})")
    found += _unequal(_outside(old), _outside(new))
    # Shapes and wiring follow from any edit above, and would bury it.
    return found or [
        f"{name} (shape or inputs)"
        for name in after
        if _wiring(after[name]) != _wiring(before[name])
    ]


def _wiring(node: Mapping[str, Any]) -> dict[str, Any]:
    """Without its attributes, of which a later release may have more."""
    return {key: value for key, value in node.items() if key != "attributes"}


def _layers(record: Mapping[str, Any], group: str | None) -> dict[str, Any]:
    nodes = {"/".join(node["path"]): node for node in record["graph"]["nodes"]}
    return {name: node for name, node in nodes.items() if not group or name.startswith(f"{group}/")}


def _facts(node: Mapping[str, Any]) -> dict[str, Any]:
    return {"op": node.get("op"), **node.get("attributes", {})}


def _outside(record: Mapping[str, Any]) -> dict[str, Any]:
    inputs = record["graph"].get("inputs", {})
    shapes = {name: tensor["shape"][1:] for name, tensor in inputs.items()}
    varied = {"shapes": len(record.get("varied", ())) or 1}
    return {**shapes, **varied, **{key: record.get(key) for key in _SETTINGS}}


def _unequal(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    return (f"{key} {old[key]} -> {new[key]}" for key in new if old.get(key, new[key]) != new[key])
