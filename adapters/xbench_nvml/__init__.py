"""Reads an NVIDIA GPU's sensors through NVML, for the adapters that run on such GPUs."""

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
# Any large matrix product hits the power cap, so the cap counts as throttling only when the clock
# is below this share of its maximum.
_CAPPED_CLOCK = 0.6


def _bus_id(index: int) -> bytes:
    """Return a CUDA device's PCI bus id. CUDA numbers only visible devices, and not as NVML
    does."""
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
    """Return the GPU's instant power draw. Since Ampere, `nvmlDeviceGetPowerUsage` is the mean over
    a second, which is far longer than a sample."""
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_POWER_INSTANT])
    return int(field.value.uiVal) if field.nvmlReturn == pynvml.NVML_SUCCESS else None


def gpu_state(index: int) -> DeviceState | None:
    """Return the sensor readings of the GPU with this CUDA index, or None if NVML cannot reach
    it."""
    if (handle := _handle(index)) is None:
        return None

    def read(query: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return query(handle, *arguments)
        except pynvml.NVMLError:  # An old GPU, a MIG slice or a container may lack any sensor.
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
