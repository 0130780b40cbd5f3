"""For the adapters that run on NVIDIA's GPUs: read a GPU's sensors."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml

from xbench.plugin import DeviceState

_SLOWDOWNS = (
    pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)
# Any large product meets the power cap. It counts only below this share of the highest clock.
_CAPPED_CLOCK = 0.6


def _bus_id(index: int) -> bytes:
    """CUDA numbers its devices otherwise than NVML, and only the visible ones."""
    cuda, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    name = ctypes.create_string_buffer(32)
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), index):
        raise OSError(f"CUDA has no device {index}")
    cuda.cuDeviceGetPCIBusId(name, len(name), device)
    return name.value


@cache
def _handle(index: int) -> Any:
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByPciBusId(_bus_id(index))
    except (OSError, pynvml.NVMLError):
        return None


def _milliwatts_now(handle: Any) -> int | None:
    """Since Ampere, `nvmlDeviceGetPowerUsage` is the mean of a second, far longer than a sample."""
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_POWER_INSTANT])
    return int(field.value.uiVal) if field.nvmlReturn == pynvml.NVML_SUCCESS else None


def gpu_state(index: int) -> DeviceState | None:
    """Of the GPU that CUDA knows by this index."""
    if (handle := _handle(index)) is None:
        return None

    def read(query: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return query(handle, *arguments)
        except pynvml.NVMLError:  # an old GPU, a slice of one, or a container may lack any
            return None

    clock = read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
    highest = read(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM)
    reasons = read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
    capped = reasons & pynvml.nvmlClocksThrottleReasonSwPowerCap and clock and highest
    milliwatts = read(_milliwatts_now)
    millijoules = read(pynvml.nvmlDeviceGetTotalEnergyConsumption)
    processes = read(pynvml.nvmlDeviceGetComputeRunningProcesses)
    memory = read(pynvml.nvmlDeviceGetMemoryInfo)
    return DeviceState(
        clock_hertz=clock and clock * 1e6,
        watts=milliwatts and milliwatts / 1000,
        joules=millijoules and millijoules / 1000,
        throttled=bool(reasons & _SLOWDOWNS or (capped and clock < _CAPPED_CLOCK * highest)),
        processes=None if processes is None else len(processes),
        memory_used=memory and memory.used / memory.total,
    )
