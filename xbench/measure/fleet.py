"""Start every target's processes, and learn what is really in force in each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from xbench.errors import InputError
from xbench.measure.processes import Failure, TargetProcess
from xbench.plugin.discovery import Plugins
from xbench.results.schema import TargetRecord
from xbench.spec.targets import Target
from xbench.worker.protocol import Message


@dataclass
class Fleet:
    processes: list[TargetProcess] = field(default_factory=list)
    records: list[TargetRecord] = field(default_factory=list)
    # Why each target that did not start could not, by its id.
    failures: dict[str, str] = field(default_factory=dict)


def require_all(failures: Mapping[str, str]) -> None:
    for target, cause in failures.items():
        raise InputError(f"target {target!r}: {cause}")


@contextmanager
def started(
    targets: Sequence[Target], plugins: Plugins, folder: Path, timeout: float
) -> Iterator[Fleet]:
    fleet = Fleet()
    with ExitStack() as stack:
        # All import their frameworks at once.
        processes = [
            stack.enter_context(
                closing(TargetProcess(target, plugins, folder / f"target{i}", timeout))
            )
            for i, target in enumerate(targets)
        ]
        for process in processes:
            try:
                process.start_worker()
                description = process.ask("describe", patient=True)["description"]
            except Failure as failure:
                absent = failure.status == "unsupported" and process.target.device != "cpu"
                cure = "; install a CUDA build of it, or use --device cpu" if absent else ""
                fleet.failures[process.target.id] = f"{failure}{cure}"
                process.end_worker()
            else:
                fleet.processes.append(process)
                fleet.records.append(_record(process.target, description))
        yield fleet


def _record(target: Target, description: Message) -> TargetRecord:
    asked = {key: value for key, value in vars(target).items() if key not in ("id", "framework")}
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
