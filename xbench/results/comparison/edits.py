"""Describe how a network differs from the network of the same name in an earlier result."""

from collections.abc import Iterator, Mapping
from typing import Any

from xbench.results.schema import BenchmarkRecord

_SETTINGS = ("optimizer", "feed", "train")


def edits(old: BenchmarkRecord, new: BenchmarkRecord, group: str | None = None) -> list[str]:
    """Describe each edit of a network in a few words, such as "added fc3". With `group`, leave out
    the layers outside that group."""
    before, after = _layers(old, group), _layers(new, group)
    found = [f"removed {name}" for name in before if name not in after]
    found += [f"added {name}" for name in after if name not in before]
    for name in after:
        if name not in before:
            continue
        if changed := list(
            _unequal(_op_and_attributes(before[name]), _op_and_attributes(after[name]))
        ):
            found.append(f"{name} ({', '.join(changed)})")
    found += _unequal(_properties(old), _properties(new))
    # Any edit above also changes later shapes and wiring, and listing those would bury the edit.
    return found or [
        f"{name} (shape or inputs)"
        for name in after
        if _wiring(after[name]) != _wiring(before[name])
    ]


def _wiring(node: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored node without its attributes, since a later release may store more of them."""
    return {key: value for key, value in node.items() if key != "attributes"}


def _layers(record: Mapping[str, Any], group: str | None) -> dict[str, Any]:
    """Return a benchmark's stored nodes by path, or only those inside `group`."""
    nodes = {"/".join(node["path"]): node for node in record["graph"]["nodes"]}
    return {name: node for name, node in nodes.items() if not group or name.startswith(f"{group}/")}


def _op_and_attributes(node: Mapping[str, Any]) -> dict[str, Any]:
    return {"op": node.get("op"), **node.get("attributes", {})}


def _properties(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a benchmark's properties outside its layers: input shapes and training settings."""
    inputs = record["graph"].get("inputs", {})
    shapes = {name: tensor["shape"][1:] for name, tensor in inputs.items()}
    varied = {"shapes": len(record.get("varied", ())) or 1}
    return {**shapes, **varied, **{key: record.get(key) for key in _SETTINGS}}


def _unequal(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Yield "key old -> new" for each key that both mappings have with different values."""
    return (f"{key} {old[key]} -> {new[key]}" for key in new if old.get(key, new[key]) != new[key])
