"""Lists the kernels that one call runs, using torch's profiler."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from xbench.plugin import KernelRun

_DTYPES = {
    "double": "float64",
    "float": "float32",
    "c10::BFloat16": "bfloat16",
    "c10::Half": "float16",
}
_COPIES = ("aten::copy_", "aten::cat")
_COMPILED = "## Call CompiledFxGraph"


def kernel_runs(call: Callable[[], Any], kind: str) -> Iterator[KernelRun]:
    """Run `call` under torch's profiler on a device of this `kind`, and yield each kernel run."""
    on_gpu = kind != "cpu"
    activities = {ProfilerActivity.CPU, getattr(ProfilerActivity, kind.upper())}
    with profile(activities=activities, record_shapes=True) as profiler:
        call()
    # Ranges from the user's `record_function` contain kernels, but are not kernels.
    for event in (event for event in profiler.events() if not event.is_user_annotation):
        start, end = event.time_range.start / 1e6, event.time_range.end / 1e6
        if on_gpu:
            if event.device_type != DeviceType.CPU:
                yield KernelRun(event.name, start, end, copies=event.name.startswith("Memcpy"))
        elif name := _kernel_name(event.name):
            dtype = next((d for own, d in _DTYPES.items() if own in event.input_dtypes), "")
            # An op's own work is what lies between the ops that it calls.
            inner = sorted(
                (c.time_range.start / 1e6, c.time_range.end / 1e6) for c in event.cpu_children
            )
            edges = [start, *chain(*inner), end]
            for n in range(0, len(edges), 2):
                yield KernelRun(name, edges[n], edges[n + 1], dtype, name in _COPIES, resumed=n > 0)


def _kernel_name(event: str) -> str | None:
    """Return the name to show for an event, or None for autograd's or the compiler's overhead."""
    if event.startswith(_COMPILED):
        return "compiled graph"
    return event if "::" in event and not event.startswith(("autograd::", "torch::")) else None
