"""Lists the kernels that one call runs, using JAX's profiler and the compiled program's text."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax

from xbench.plugin import KernelRun
from xbench_jax.hlo import Hlo

# These instructions only contain other kernels.
CONTAINER = re.compile(r"(while|call|conditional)\b")


class KernelEvent(NamedTuple):
    """One run of an XLA kernel, as JAX's profiler recorded it."""

    # The name of the kernel's HLO instruction.
    name: str
    start_ns: int
    end_ns: int
    stats: dict[str, Any]


def profiled(call: Callable[[], Any]) -> Any:
    """Run `call` under JAX's profiler, and return its ProfileData."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            call()
        return jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))


def kernel_events(data: Any) -> Iterator[KernelEvent]:
    """Yield the kernel runs in a JAX profile, in the order in which they start."""
    on_cpu = jax.default_backend() == "cpu"
    planes = [plane for plane in data.planes if on_cpu or plane.name.startswith("/device")]
    events = [event for plane in planes for line in plane.lines for event in line.events]
    events.sort(key=lambda event: event.start_ns)
    # A kernel that hands its work to other threads ends at an event of its own.
    ends: dict[str, deque[float]] = defaultdict(deque)
    for event in (event for event in events if event.name.startswith("end: ")):
        ends[event.name.removeprefix("end: ")].append(event.start_ns)
    for event in events:
        stats = dict(event.stats)
        if name := stats.get("hlo_op"):
            end = max(event.end_ns, ends[name].popleft() if ends[name] else 0)
            yield KernelEvent(name, int(event.start_ns), int(end), stats)


def kernel_runs(call: Callable[[], Any], program: str) -> Iterator[KernelRun]:
    """Run `call` under the profiler, and yield each kernel run. `program` is the call's HLO
    text."""
    hlo = Hlo(program)
    for event in kernel_events(profiled(call)):
        start, end = event.start_ns / 1e9, event.end_ns / 1e9
        if CONTAINER.match(event.name):
            continue
        if kernel := hlo.instructions.get(event.name):
            dtype = hlo.widest_dtype(kernel)
            yield KernelRun(hlo.label(kernel), start, end, dtype, hlo.only_copies(kernel))
        else:
            yield KernelRun(event.name, start, end)
