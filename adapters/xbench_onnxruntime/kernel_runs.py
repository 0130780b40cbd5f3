"""The kernels of a call, from ONNX Runtime's profiler."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from xbench.plugin import KernelRun

_DTYPES = {"double": "float64", "float": "float32", "float16": "float16"}
_COPIES = ("Cast", "Transpose", "Pad", "Concat", "ReorderInput", "ReorderOutput")


def kernel_runs(call: Callable[[], Any], session: Any, options: Any) -> Iterator[KernelRun]:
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
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] >= starts[len(starts) // 2]:
            facts, start = event["args"], event["ts"] / 1e6
            held = {own for tensor in facts["output_type_shape"] for own in tensor}
            dtype = next((dtype for own, dtype in _DTYPES.items() if own in held), "")
            name = facts["op_name"]
            yield KernelRun(name, start, start + event["dur"] / 1e6, dtype, name in _COPIES)
