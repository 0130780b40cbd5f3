"""An adapter with an accelerator of its own, `sim`, which is simulated on the CPU.

    xbench run examples/my_device.yaml --plugin examples/my_device.py --framework sim:device=sim:1

As on a GPU, a kernel only queues its work, and a sync takes time of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, sleep
from typing import Any

import numpy as np

from xbench.plugin import Adapter, DeviceState, Framework, Settings, Unsupported, hookimpl

XBENCH_API = 1

KERNEL_SECONDS = 2e-4
SYNC_SECONDS = 3e-4
FLOPS_PER_SECOND = 1e10
WATTS = 50.0
_DEVICES = 2


@dataclass
class Chip:
    """A simulated accelerator, which keeps track of how long its queued kernels would take."""

    name: str = ""
    slowdown: float = 1.0
    # When the queue will be empty, and how long the chip has worked in all.
    idle_at: float = 0.0
    busy_seconds: float = 0.0

    def launch(self, values: Any, flops: int = 0) -> "Tensor":
        """Queue a kernel that produces `values`, and return its tensor without waiting."""
        seconds = (KERNEL_SECONDS + flops / FLOPS_PER_SECOND) * self.slowdown
        self.idle_at = max(self.idle_at, perf_counter()) + seconds
        self.busy_seconds += seconds
        return Tensor(values, self.name)

    def wait(self) -> None:
        """Sleep until the queue is empty, and then for the cost of a sync."""
        sleep(max(self.idle_at - perf_counter(), 0) + SYNC_SECONDS)


@dataclass
class Tensor:
    """A NumPy array, with the name of the simulated device that holds it."""

    values: Any
    device: str


chip = Chip()


def dense(x: Tensor, *, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = x.values @ weight.values.T + (bias.values if bias else 0)
    return chip.launch(y, 2 * x.values.size * len(weight.values))


def relu(x: Tensor) -> Tensor:
    return chip.launch(np.maximum(x.values, 0))


class SimAdapter(Adapter):
    """An adapter that runs two ops, forward only, on the simulated chip."""

    kernels = {"dense": dense, "relu": relu}
    runs_in_order = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        if settings.device_index >= _DEVICES:
            raise Unsupported(f"there is no {settings.device} device")
        chip.name = f"sim:{settings.device_index}"

    def describe(self) -> dict[str, Any]:
        return {"version": "1.0", "device_name": "a simulated chip"}

    def to_device(self, array: Any, dtype: str) -> Tensor:
        if dtype == "bfloat16":
            raise Unsupported("NumPy has no bfloat16")
        return Tensor(array.astype(dtype), chip.name)

    def to_host(self, tensor: Tensor) -> Any:
        chip.wait()
        return tensor.values

    def device_of(self, tensor: Tensor) -> str:
        return tensor.device

    def sync(self, outputs: Any) -> None:
        chip.wait()

    def device_seconds(self, queue: Callable[[], Any], lead_seconds: float) -> float:
        before = chip.busy_seconds
        self.sync(queue())
        return chip.busy_seconds - before

    def device_state(self) -> DeviceState:
        return DeviceState(
            clock_hertz=1e9 / chip.slowdown,
            watts=WATTS,
            joules=WATTS * chip.busy_seconds,
            throttled=chip.slowdown > 1,
        )


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [Framework(name="sim", adapter=SimAdapter, devices=("sim",))]
