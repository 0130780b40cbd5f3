"""Ask each framework, in a process of its own, whether it loads and what it can run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xbench.graph.device import Device
from xbench.host import scratch
from xbench.host.machine import default_threads
from xbench.plugin.discovery import Plugins, missing
from xbench.plugin.framework import Framework
from xbench.results.schema import TargetRecord
from xbench.runtime.fleet import started
from xbench.spec.targets import Target, default_device

_SECONDS = 120.0


@dataclass(frozen=True)
class Installed:
    framework: Framework
    # Either the first two, or why it cannot run.
    record: TargetRecord | None = None
    ops: Sequence[str] = ()
    problem: str | None = None


def take_inventory(plugins: Plugins, device: str | None = None) -> list[Installed]:
    """Of the frameworks that declare this device; or of all, each on its default."""
    frameworks = {n: f for n, f in plugins.frameworks.items() if device in (None, *f.devices)}
    absent = {name: missing(framework) for name, framework in frameworks.items()}
    targets = [
        Target(
            name,
            name,
            framework.modes[0],
            Device(device or default_device(framework)),
            default_threads(),
        )
        for name, framework in frameworks.items()
        if not absent[name]
    ]
    with scratch.folder() as folder, started(targets, plugins, folder, _SECONDS) as fleet:
        running = {
            record["id"]: Installed(frameworks[record["id"]], record, client.greeting["ops"])
            for client, record in zip(fleet.clients, fleet.records, strict=True)
        }
    return [
        running.get(name) or Installed(framework, problem=absent[name] or fleet.failures[name])
        for name, framework in frameworks.items()
    ]


def accelerators(plugins: Plugins) -> Iterator[str]:
    """A line for each device beside the CPU that a framework finds."""
    declared = (device for framework in plugins.frameworks.values() for device in framework.devices)
    for device in (device for device in dict.fromkeys(declared) if not Device(device).is_host):
        for entry in take_inventory(plugins, device):
            if entry.record:
                name = entry.record["settings"].get("device_name")
                yield f"{device} for {entry.framework.name}" + f": {name}" * bool(name)


def support(entry: Installed, op: str) -> str:
    if op not in entry.ops:
        return "no"
    return "partly" if any(op in gap.ops for gap in entry.framework.gaps) else "yes"
