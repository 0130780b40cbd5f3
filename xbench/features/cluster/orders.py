"""What a node is sent, as plain data, and what it does with it. Nodes share no files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from xbench.graph.benchmark import Benchmark
from xbench.graph.codec import decode_benchmark, encode_benchmark
from xbench.host.lock import exclusive_use
from xbench.host.machine import default_threads, describe_machine
from xbench.measure.options import Options
from xbench.measure.run import Listener, Run
from xbench.measure.setup import Setup, require_cpus
from xbench.plugin.discovery import Plugins
from xbench.runtime.environment import allocator_settings
from xbench.runtime.fleet import started
from xbench.spec.targets import Target

Order = dict[str, Any]
# Contents, by the path on the machine that gives the orders.
Files = dict[str, bytes]
RESULT_STEM = "share"


def files_of(setup: Setup) -> Files:
    paths = [*setup.plugins.files, *(t.plugin for t in setup.targets), setup.options.data]
    return {path: Path(path).read_bytes() for path in paths if path}


def order_for(setup: Setup, benchmarks: Sequence[Benchmark], budget: float | None = None) -> Order:
    options = setup.options.model_dump(exclude_defaults=True, exclude={"output", "resume", "ray"})
    return {
        "benchmarks": [encode_benchmark(benchmark) for benchmark in benchmarks],
        "targets": [target.encode() for target in setup.targets],
        "options": {**options, "plugin": setup.plugins.files, "budget": budget},
    }


@contextmanager
def _unpacked(order: Order, files: Files) -> Iterator[tuple[Setup, Path]]:
    with TemporaryDirectory(prefix="xbench-node-") as name:
        folder, here = Path(name), dict[str | None, str]()
        for number, (path, content) in enumerate(files.items()):
            copy = folder / str(number) / Path(path).name
            copy.parent.mkdir()
            copy.write_bytes(content)
            here[path] = str(copy)
        given = order["options"]
        moved = {
            "plugin": [here[path] for path in given["plugin"]],
            "data": here.get(given.get("data")),
        }
        options = Options.read({**given, **moved, "output": folder / f"{RESULT_STEM}.json"})
        plugins = Plugins(options.plugin)
        targets = [
            replace(
                target, plugin=here.get(target.plugin), threads=target.threads or default_threads()
            )
            for target in (Target(**fields) for fields in order["targets"])
        ]
        require_cpus(targets)
        benchmarks = [decode_benchmark(data, plugins.ops) for data in order["benchmarks"]]
        yield Setup("", [], benchmarks, targets, options, plugins, "", is_share=True), folder


def survey(order: Order, files: Files) -> dict[str, Any]:
    """What this node is, and which targets start on it."""
    with (
        _unpacked(order, files) as (setup, _),
        exclusive_use(lambda text: None) as scratch,
        started(setup.targets, setup.plugins, scratch, setup.options.timeout) as fleet,
    ):
        return {
            "xbench": version("xbench-dl"),
            "machine": {**describe_machine(), "allocator": allocator_settings()},
            "threads": default_threads(),
            "records": fleet.records,
            "failures": fleet.failures,
        }


def measure(order: Order, files: Files) -> dict[str, Any]:
    """The result of the order's benchmarks, and their .prof files."""
    with _unpacked(order, files) as (setup, folder):
        document = Run(setup, Listener()).execute()
        profiles = {file.name: file.read_bytes() for file in folder.glob("*.prof")}
        return {"document": document, "profiles": profiles}
