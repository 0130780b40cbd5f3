"""Ask each framework, in a process of its own, whether it loads and what it can run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xbench.engine.workers.fleet import Fleet
from xbench.graph.device import Device
from xbench.host import scratch
from xbench.host.machine import default_threads
from xbench.plugin.discovery import Plugins, missing
from xbench.plugin.framework import Framework
from xbench.results.schema import TargetRecord
from xbench.spec.targets import Target, default_device

_TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True)
class Installed:
    """Holds what one framework reported when it started, or the reason why it cannot run."""

    framework: Framework
    # Either `record` and `ops` are set, or `problem` says why the framework cannot run.
    record: TargetRecord | None = None
    ops: Sequence[str] = ()
    problem: str | None = None


def _targets(plugins: Plugins, device: str | None) -> list[Target]:
    return [
        Target(name, name, f.modes[0], Device(device or default_device(f)), default_threads())
        for name, f in plugins.suite_frameworks.items()
        if device in (None, *f.devices) and not missing(f)
    ]


def take_inventory(plugins: Plugins, device: str | None = None) -> list[Installed]:
    """Start each framework that declares `device`, and return what it reports. Without a device,
    start every framework on its default one."""
    frameworks = {n: f for n, f in plugins.suite_frameworks.items() if device in (None, *f.devices)}
    targets = _targets(plugins, device)
    with scratch.folder() as folder, Fleet(plugins, folder, _TIMEOUT_SECONDS) as fleet:
        fleet.start(targets)
        running = {
            record["id"]: Installed(frameworks[record["id"]], record, client.greeting["ops"])
            for client, record in zip(fleet.clients, fleet.records, strict=True)
        }
    return [
        running.get(name)
        or Installed(framework, problem=missing(framework) or fleet.failures[name])
        for name, framework in frameworks.items()
    ]


def accelerators(plugins: Plugins) -> Iterator[str]:
    """Yield a line of text for each device other than the CPU that a framework finds."""
    declared = (device for framework in plugins.frameworks.values() for device in framework.devices)
    with scratch.folder() as folder, Fleet(plugins, folder, _TIMEOUT_SECONDS) as fleet:
        for device in (device for device in dict.fromkeys(declared) if not Device(device).is_host):
            fleet.start(_targets(plugins, device))
            for framework, client in fleet.by_id.items():
                name = client.description.get("device_name")
                line = f"{device} for {framework}"
                yield f"{line}: {name}" if name else line
            fleet.release(list(fleet.by_id))


def support(entry: Installed, op: str) -> str:
    """Return "yes", "no" or "partly", for whether a framework supports the op."""
    if op not in entry.ops:
        return "no"
    return "partly" if any(op in gap.ops for gap in entry.framework.gaps) else "yes"
