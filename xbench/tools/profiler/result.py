"""A profile as a result, which every report can show."""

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
_ONE_PASS = "This is a profile of one loop. Its times are means over the model's calls, unchecked."


def _layers(
    place: ModuleNode, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], ModuleNode]]:
    """A module with children gets a layer for its own time, so that the layers add up."""
    for child in place.children.values():
        yield from _layers(child, (*path, child.name.replace("/", "_")))
    if place.forward or place.backward:
        has_parts = any(part.calls for child in place.children.values() for part in child.walk())
        yield ((*path, _OWN) if has_parts or not path else path), place


def as_result(timeline: Timeline) -> Document:
    root, probe = timeline.tree.root, timeline.probe
    framework = probe.framework or type(root.module).__module__.partition(".")[0]
    batch, params = (
        max((timeline.samples or 0) // root.calls, 1),
        probe.parameters(root.module) or 0,
    )

    def row(layer: LayerRecord | None, phase: Phase, seconds: float) -> Row:
        name, seconds = layer and layer["name"], seconds / root.calls
        shape = layer["output_shape"] if layer else root.shape or []
        known: dict[str, Any] = {
            **{"benchmark": root.name, "scope": "layer" if layer else "network", "layer": name},
            **{"op": layer and layer["op"], "phase": phase.value, "target": framework},
            **{"status": "ok", "sweep": {}, "batch": batch, "dtype": "", "output_shape": shape},
            **{"params": layer["params"] if layer else params, "flops": 0, "bytes": 0, "flags": []},
            **{"seconds": seconds, "seconds_per_sample": seconds / batch, "samples": [[seconds]]},
            "key": hashlib.sha256(repr([root.name, name, shape, phase]).encode()).hexdigest()[:16],
        }
        return cast(Row, dict.fromkeys(Row.__required_keys__) | known)

    found, layers, rows = list(_layers(root, ())), [], []
    for path, place in found:
        inside = sum(probe.parameters(child.module) or 0 for child in place.children.values())
        own = (probe.parameters(place.module) or 0) - inside * (path[-1] == _OWN)
        layer: LayerRecord = {
            "name": "/".join(path),
            "op": type(place.module).__name__,
            "output_shape": place.shape or [],
            "params": max(own, 0),
            "macs": 0,
        }
        layers.append(layer)
        times = {Phase.FORWARD: place.forward, Phase.BACKWARD: place.backward}
        rows += [row(layer, phase, seconds) for phase, seconds in times.items() if seconds]
    forward, backward = (
        sum(getattr(p, name) for _, p in found) for name in ("forward", "backward")
    )
    rows.append(row(None, Phase.FORWARD, forward))
    rows += [row(None, Phase.STEP, forward + backward)] if backward else []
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
        "warnings": [_ONE_PASS],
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
