"""The orders that a cluster's nodes are sent, and the tasks that carry them out. An order is plain
data, and files travel with it, as nodes share no disk."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from xbench.engine.run import Run
from xbench.engine.setup import Setup, require_cpus
from xbench.engine.startup import Listener, start_up
from xbench.engine.workers.environment import allocator_settings
from xbench.engine.workload import Workload
from xbench.host.machine import default_threads, describe_machine
from xbench.plugin.discovery import Plugins
from xbench.spec.targets import Target

Order = dict[str, Any]
# The contents of files, by their paths on the machine that sends the orders.
Files = dict[str, bytes]
RESULT_STEM = "share"


def files_of(setup: Setup) -> Files:
    """Return the contents of the files that a run reads, by absolute path."""
    return {os.path.abspath(path): Path(path).read_bytes() for path in setup.files}  # noqa: PTH100


def order_for(setup: Setup, benchmarks: Sequence[str], budget: float | None = None) -> Order:
    """Return the data that a node needs to measure these benchmarks of a run."""
    options = setup.options.model_dump(exclude_defaults=True, exclude={"output", "resume", "ray"})
    kind = type(setup.workload)
    return {
        "benchmarks": list(benchmarks),
        "kind": f"{kind.__module__}:{kind.__name__}",
        "workload": setup.workload.pack(set(benchmarks)),
        "folder": str(Path.cwd()),
        "targets": [target.encode() for target in setup.targets],
        "options": {**options, "plugin": setup.plugins.files, "budget": budget},
    }


@contextmanager
def _unpacked(order: Order, files: Files) -> Iterator[tuple[Setup, Path]]:
    """Write an order's files into a temporary folder, and yield its setup and that folder."""
    with TemporaryDirectory(prefix="xbench-node-") as name:
        folder = Path(name)

        def local(path: str) -> str:
            """Return the path of a file's copy. Copies keep their relative places, for imports."""
            whole = os.path.normpath(Path(order["folder"], path))
            return str(folder / "files" / whole.lstrip(os.sep))

        for path, content in files.items():
            Path(local(path)).parent.mkdir(parents=True, exist_ok=True)
            Path(local(path)).write_bytes(content)
        kind: type[Workload] = resolve_name(order["kind"])
        moved = {
            "plugin": [local(path) for path in order["options"]["plugin"]],
            "output": folder / f"{RESULT_STEM}.json",
        }
        options = kind.options_type.read({**order["options"], **moved})
        plugins = Plugins(options.plugin)
        targets = [
            replace(
                target,
                plugin=local(target.plugin) if target.plugin else target.plugin,
                threads=target.threads or default_threads(),
            )
            for target in (Target(**fields) for fields in order["targets"])
        ]
        require_cpus(targets)
        workload = kind.unpack(order["workload"], options, plugins, local)
        yield Setup("", [], workload, targets, options, plugins, ""), folder


def survey(order: Order, files: Files) -> dict[str, Any]:
    """Describe the node that this task runs on, and find out which targets start there."""
    with (
        _unpacked(order, files) as (setup, _),
        start_up(setup.targets, setup.plugins, setup.options, Listener()) as fleet,
    ):
        return {
            "xbench": version("xbench-dl"),
            "machine": {**describe_machine(), "allocator": allocator_settings()},
            "threads": default_threads(),
            "records": fleet.records,
            "failures": fleet.failures,
        }


def measure(order: Order, files: Files) -> dict[str, Any]:
    """Run an order's benchmarks on this node, and return the result and its .prof files."""
    with _unpacked(order, files) as (setup, folder):
        document = Run(setup, Listener()).execute()
        profiles = {file.name: file.read_bytes() for file in folder.glob("*.prof")}
        return {"document": document, "profiles": profiles}
