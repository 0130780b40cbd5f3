"""Converts a profile to a result, so that every report format can show it."""

import hashlib
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, cast

from xbench.graph.phase import Phase
from xbench.host.machine import describe_machine
from xbench.results.schema import FORMAT, VERSION, Document, LayerRecord, Row
from xbench.tools.profiler.timeline import Timeline
from xbench.tools.profiler.tree import ModuleNode

_OWN = "(own)"
_UNCHECKED_WARNING = (
    "This is a profile of one loop. Its times are means over the model's calls, unchecked."
)


def _layers(
    node: ModuleNode, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], ModuleNode]]:
    """Yield the path and node of each module that has time of its own, children first.

    The own time of a module with children becomes a layer named "(own)", so that the layers add up.
    """
    for child in node.children.values():
        yield from _layers(child, (*path, child.name.replace("/", "_")))
    if node.forward or node.backward:
        has_parts = any(part.calls for child in node.children.values() for part in child.walk())
        yield ((*path, _OWN) if has_parts or not path else path), node


def as_result(timeline: Timeline) -> Document:
    """Return a profile as a result, whose times are means over the model's calls."""
    root = timeline.tree.root
    probe = timeline.probe
    framework = probe.framework or type(root.module).__module__.partition(".")[0]
    batch = max((timeline.samples or 0) // root.calls, 1)
    params = probe.parameters(root.module) or 0

    def row(layer: LayerRecord | None, phase: Phase, seconds: float) -> Row:
        name = layer["name"] if layer else None
        seconds /= root.calls
        shape = layer["output_shape"] if layer else root.shape or []
        known: dict[str, Any] = {
            "benchmark": root.name,
            "scope": "layer" if layer else "network",
            "layer": name,
            "op": layer["op"] if layer else None,
            "phase": phase.value,
            "target": framework,
            "status": "ok",
            "sweep": {},
            "batch": batch,
            "dtype": "",
            "output_shape": shape,
            "params": layer["params"] if layer else params,
            "flops": 0,
            "bytes": 0,
            "flags": [],
            "seconds": seconds,
            "seconds_per_sample": seconds / batch,
            "samples": [[seconds]],
            "key": hashlib.sha256(repr([root.name, name, shape, phase]).encode()).hexdigest()[:16],
        }
        return cast(Row, dict.fromkeys(Row.__required_keys__) | known)

    found = list(_layers(root, ()))
    layers = []
    rows = []
    for path, node in found:
        inside = sum(probe.parameters(child.module) or 0 for child in node.children.values())
        own = probe.parameters(node.module) or 0
        if path[-1] == _OWN:
            own -= inside
        layer: LayerRecord = {
            "name": "/".join(path),
            "op": type(node.module).__name__,
            "output_shape": node.shape or [],
            "params": max(own, 0),
            "macs": 0,
        }
        layers.append(layer)
        times = {Phase.FORWARD: node.forward, Phase.BACKWARD: node.backward}
        rows += [row(layer, phase, seconds) for phase, seconds in times.items() if seconds]
    forward = sum(node.forward for _, node in found)
    backward = sum(node.backward for _, node in found)
    rows.append(row(None, Phase.FORWARD, forward))
    if backward:
        rows.append(row(None, Phase.STEP, forward + backward))
    return {
        "format": FORMAT,
        "version": VERSION,
        "xbench": version("xbench-dl"),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": f"xbench.profile({root.name})",
        "complete": True,
        "wall_seconds": round(timeline.seconds, 1),
        "machine": describe_machine(),
        "options": {"profile": {"calls": root.calls}},
        "probe": {},
        "peaks": {},
        "suite": {
            "name": root.name,
            "benchmarks": [
                {
                    "name": root.name,
                    "family": root.name,
                    "batch": batch,
                    "dtype": "",
                    "is_network": True,
                    "train": bool(backward),
                    "sweep": {},
                    "params": params,
                    "layers": layers,
                    "graph": {"nodes": [{"path": list(path)} for path, _ in found]},
                }
            ],
        },
        "warnings": [_UNCHECKED_WARNING],
        "targets": [
            {
                "id": framework,
                "framework": framework,
                "version": str(getattr(sys.modules.get(framework), "__version__", "unknown")),
                "settings": {"mode": "eager"},
                "libraries": {},
                "empty_call_seconds": {},
            }
        ],
        "rows": rows,
    }
