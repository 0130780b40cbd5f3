"""Lists the kernels that one call runs, using TensorFlow's profiler."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tensorflow as tf

from xbench.plugin import KernelRun

_COPIES = re.compile(r"(_Mkl(Native)?)?(Cast|Transpose|Pad|ConcatV2|DeepCopy|copy|wrapped_copy)\b")
# These ops only contain other kernels.
_CONTAINER = re.compile(
    r"__|(Stateless|Stateful)?(While|If|PartitionedCall)$|(while|call|conditional)\b"
)
_EAGER_OP = "EagerLocalExecute: "


def kernel_runs(call: Callable[[], Any], on_gpu: bool) -> Iterator[KernelRun]:
    """Run `call` under TensorFlow's profiler, and yield each kernel run."""
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    profiler = tf.profiler.experimental
    with TemporaryDirectory() as folder:
        with profiler.Profile(folder, profiler.ProfilerOptions(python_tracer_level=0)):
            call()
        space = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    for plane in space.planes:
        if on_gpu and not plane.name.startswith("/device"):
            continue
        events = sorted(_events(plane))
        # A kernel of XLA's that hands its work to other threads ends at an event of its own.
        ends: dict[str, deque[float]] = defaultdict(deque)
        for start, _, name, _ in events:
            if name.startswith("end: "):
                ends[name.removeprefix("end: ")].append(start)
        for start, end, name, is_kernel in events:
            if (is_kernel or on_gpu) and not _CONTAINER.match(name):
                last = max(end, ends[name].popleft() if ends[name] else 0)
                yield KernelRun(name, start, last, copies=bool(_COPIES.match(name)))


def _events(plane: Any) -> Iterator[tuple[float, float, str, bool]]:
    """Yield (start, end, name, is_kernel) for each event of a profile's plane, in seconds."""
    origin = min((line.timestamp_ns for line in plane.lines), default=0)
    for line in plane.lines:
        eager_op = ""
        for event in sorted(line.events, key=lambda event: event.offset_ps):
            metadata = plane.event_metadata[event.metadata_id]
            start = (line.timestamp_ns - origin) / 1e9 + event.offset_ps / 1e12
            end = start + event.duration_ps / 1e12
            if metadata.name.startswith(_EAGER_OP):
                eager_op = metadata.name.removeprefix(_EAGER_OP)
            elif metadata.name == "EagerKernelExecute":
                yield start, end, eager_op, True
            elif metadata.display_name:  # Only a graph's op has a display name, which is its type.
                yield start, end, metadata.display_name, True
            else:
                stats = (plane.stat_metadata[stat.metadata_id].name for stat in event.stats)
                yield start, end, metadata.name, "hlo_op" in stats
