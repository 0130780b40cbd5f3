"""The kernels of a call, from JAX's profiler and the text of the compiled program."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax

from xbench.plugin import KernelRun

_DTYPES = {"f64": "float64", "f32": "float32", "bf16": "bfloat16", "f16": "float16"}
_INSTRUCTION = re.compile(r"^ *(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*)$", re.MULTILINE)
_COMPUTATION = re.compile(r"^%(\S+) [^\n]*\{$(.*?)^\}", re.MULTILINE | re.DOTALL)
_MOVES = {"copy", "transpose", "convert", "pad", "concatenate", "slice", "reverse"}
_FREE = {"parameter", "constant", "bitcast", "reshape", "tuple", "get-tuple-element"}
# They only hold other kernels.
_CONTAINER = re.compile(r"(while|call|conditional)\b")


def kernel_runs(call: Callable[[], Any], program: str) -> Iterator[KernelRun]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            call()
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    on_cpu = jax.default_backend() == "cpu"
    planes = [plane for plane in data.planes if on_cpu or plane.name.startswith("/device")]
    events = [event for plane in planes for line in plane.lines for event in line.events]
    events.sort(key=lambda event: event.start_ns)
    # A kernel that hands its work to other threads ends at an event of its own.
    ends: dict[str, deque[float]] = defaultdict(deque)
    for event in (event for event in events if event.name.startswith("end: ")):
        ends[event.name.removeprefix("end: ")].append(event.start_ns)
    described = _instructions(program)
    for event in events:
        if (name := dict(event.stats).get("hlo_op")) and not _CONTAINER.match(name):
            end = max(event.end_ns, ends[name].popleft() if ends[name] else 0)
            label, dtype, copies = described.get(name, (name, "", False))
            yield KernelRun(label, event.start_ns / 1e9, end / 1e9, dtype, copies)


def _instructions(program: str) -> dict[str, tuple[str, str, bool]]:
    """By name: what to call each, its widest dtype, and whether it only copies."""
    bodies = dict(_COMPUTATION.findall(program))
    found = {}
    for name, output, opcode, rest in _INSTRUCTION.findall(program):
        called = re.search(r"calls=%([\w.-]+)", rest)
        body = bodies.get(called[1], "") if called else ""
        work = ({inner[2] for inner in _INSTRUCTION.findall(body)} or {opcode}) - _FREE
        dtype = next(
            (
                full
                for short, full in _DTYPES.items()
                if re.search(rf"\b{short}\[\d", output + body)
            ),
            "",
        )
        # A library's fusion has a name that says nothing of its work.
        label = f"{name} ({', '.join(sorted(work))})" if "kind=kCustom" in rest else name
        found[name] = label, dtype, work <= _MOVES
    return found
