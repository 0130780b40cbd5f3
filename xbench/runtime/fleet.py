"""Start every target's processes, and learn what is really in force in each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from xbench.errors import InputError
from xbench.graph.codec import Json
from xbench.plugin.discovery import Plugins
from xbench.results.schema import TargetRecord
from xbench.runtime.client import Client, UserCode, start_workers
from xbench.spec.targets import Target


@dataclass
class Fleet:
    clients: list[Client] = field(default_factory=list)
    records: list[TargetRecord] = field(default_factory=list)
    # Why each target that did not start could not, by its id.
    failures: dict[str, str] = field(default_factory=dict)
    start_seconds: float = 0.0


def require_all(failures: Mapping[str, str]) -> None:
    for target, cause in failures.items():
        raise InputError(f"target {target!r}: {cause}")


@contextmanager
def started(
    targets: Sequence[Target],
    plugins: Plugins,
    folder: Path,
    timeout: float,
    echo: Callable[[str], None] | None = None,
    code: Mapping[str, UserCode] | None = None,
) -> Iterator[Fleet]:
    """`code` is by target id."""
    fleet, start = Fleet(), monotonic()
    with ExitStack() as stack:
        # All import their frameworks at once.
        clients = [
            stack.enter_context(
                closing(
                    Client(
                        target,
                        plugins,
                        folder / f"target{i}",
                        timeout,
                        echo,
                        (code or {}).get(target.id),
                    )
                )
            )
            for i, target in enumerate(targets)
        ]
        failures = start_workers(clients)
        for client in clients:
            target = client.target
            if failure := failures.get(target.id):
                absent = failure.status == "unsupported" and not target.device.is_host
                build = f"install a build of it for {target.device.kind}"
                fix = f"; {build}, or use --device cpu" if absent else ""
                fleet.failures[target.id] = f"{failure}{fix}"
            else:
                fleet.clients.append(client)
                fleet.records.append(target_record(target, client.description))
        fleet.start_seconds = monotonic() - start
        yield fleet


def target_record(target: Target, description: Json) -> TargetRecord:
    asked = {key: value for key, value in target.encode().items() if key not in ("id", "framework")}
    reported = {
        key: value for key, value in description.items() if key not in ("version", "libraries")
    }
    return {
        "id": target.id,
        "framework": target.framework,
        "version": str(description.get("version", "unknown")),
        "settings": {**asked, "autotune": False, **reported},
        "libraries": description.get("libraries", {}),
        "empty_call_seconds": {},
    }
