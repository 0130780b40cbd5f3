"""Lists the kernels that one call runs, using ONNX Runtime's profiler."""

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
    """Profile `call`, and return its kernel runs. `session` must have been made with `options`."""
    with TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        # Only a new session can profile, and `set_providers` rebuilds it. Its first call is cold.
        providers = session.get_provider_options()
        session.set_providers(list(providers), list(providers.values()))
        call()
        call()
        events = json.loads(Path(session.end_profiling()).read_bytes())
    starts = [event["ts"] for event in events if event["name"] == "model_run"]
    warm = [event for event in events if event["ts"] >= starts[len(starts) // 2]]
    return device_kernels(warm) if on_gpu else list(_nodes(warm))


def device_kernels(events: Sequence[Any]) -> list[KernelRun] | None:
    """Return the GPU kernels among a profile's events, or None in a build without CUDA profiling. A
    node's own duration on a GPU is only that of its launch."""
    kernels = [event for event in events if event["cat"] == "Kernel"]
    if not kernels:
        return None
    return [KernelRun(e["name"], e["ts"] / 1e6, (e["ts"] + e["dur"]) / 1e6) for e in kernels]


def _nodes(events: Sequence[Any]) -> Iterator[KernelRun]:
    for event in (event for event in events if event["name"].endswith("_kernel_time")):
        details, start = event["args"], event["ts"] / 1e6
        held = {own for tensor in details["output_type_shape"] for own in tensor}
        dtype = next((dtype for own, dtype in _DTYPES.items() if own in held), "")
        name = details["op_name"]
        yield KernelRun(name, start, start + event["dur"] / 1e6, dtype, name in _COPIES)
