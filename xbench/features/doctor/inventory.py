"""Ask each framework, in a process of its own, whether it loads and what it can run."""

from collections.abc import Sequence
from dataclasses import dataclass

from xbench.graph.device import Device
from xbench.host import scratch
from xbench.host.machine import default_threads
from xbench.plugin.discovery import Plugins, missing
from xbench.plugin.framework import Framework
from xbench.results.schema import TargetRecord
from xbench.runtime.fleet import started
from xbench.spec.targets import Target

_SECONDS = 120.0


@dataclass(frozen=True)
class Installed:
    framework: Framework
    # Either the first two, or why it cannot run.
    record: TargetRecord | None = None
    ops: Sequence[str] = ()
    problem: str | None = None


def take_inventory(plugins: Plugins, device: Device = Device.CPU) -> list[Installed]:
    frameworks = plugins.frameworks
    absent = {name: missing(framework) for name, framework in frameworks.items()}
    targets = [
        Target(name, name, framework.modes[0], device, default_threads())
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


def support(entry: Installed, op: str) -> str:
    if op not in entry.ops:
        return "no"
    return "partly" if any(op in gap.ops for gap in entry.framework.gaps) else "yes"
