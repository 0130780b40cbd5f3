"""The kernels of a call, from ONNX Runtime's profiler."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from xbench.plugin import KernelRun

_DTYPES = {"double": "float64", "float": "float32", "float16": "float16"}
_COPIES = ("Cast", "Transpose", "Pad", "Concat", "ReorderInput", "ReorderOutput")


def kernel_runs(
    call: Callable[[], Any], session: Any, options: Any, on_gpu: bool
) -> list[KernelRun] | None:
    """`options` are those that the session was made with."""
    with TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        # Only a new session can profile, and this makes it anew. Its first call is cold.
        providers = session.get_provider_options()
        session.set_providers(list(providers), list(providers.values()))
        call()
        call()
        events = json.loads(Path(session.end_profiling()).read_bytes())
    starts = [event["ts"] for event in events if event["name"] == "model_run"]
    warm = [event for event in events if event["ts"] >= starts[len(starts) // 2]]
    return device_kernels(warm) if on_gpu else list(_nodes(warm))


def device_kernels(events: Sequence[Any]) -> list[KernelRun] | None:
    """On a GPU, a node's duration is only that of its launch. The kernels have events of their
    own, but only in a build with CUDA profiling."""
    kernels = [event for event in events if event["cat"] == "Kernel"]
    return [
        KernelRun(e["name"], e["ts"] / 1e6, (e["ts"] + e["dur"]) / 1e6) for e in kernels
    ] or None


def _nodes(events: Sequence[Any]) -> Iterator[KernelRun]:
    for event in (event for event in events if event["name"].endswith("_kernel_time")):
        facts, start = event["args"], event["ts"] / 1e6
        held = {own for tensor in facts["output_type_shape"] for own in tensor}
        dtype = next((dtype for own, dtype in _DTYPES.items() if own in held), "")
        name = facts["op_name"]
        yield KernelRun(name, start, start + event["dur"] / 1e6, dtype, name in _COPIES)
