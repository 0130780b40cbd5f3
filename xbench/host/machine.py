"""What this machine is and has."""

import os
import platform
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import psutil

# Variables that change timings. The list is fixed, so that no secret is ever saved.
_RECORDED_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "DNNL_DEFAULT_FPMATH_MODE",
    "DNNL_MAX_CPU_ISA",
    "GLIBC_TUNABLES",
    "GOMP_CPU_AFFINITY",
    "GOMP_SPINCOUNT",
    "JAX_DEFAULT_MATMUL_PRECISION",
    "JAX_DISABLE_JIT",
    "KMP_AFFINITY",
    "KMP_BLOCKTIME",
    "LD_PRELOAD",
    "MALLOC_ARENA_MAX",
    "MALLOC_MMAP_MAX_",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_TOP_PAD_",
    "MALLOC_TRIM_THRESHOLD_",
    "MKL_ENABLE_INSTRUCTIONS",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OMP_WAIT_POLICY",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
    "PYTORCH_CUDA_ALLOC_CONF",
    "TF_CUDNN_USE_AUTOTUNE",
    "TF_DETERMINISTIC_OPS",
    "TF_ENABLE_ONEDNN_OPTS",
    "TF_XLA_FLAGS",
    "THP_MEM_ALLOC_ENABLE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TORCH_COMPILE_DISABLE",
    "TORCHDYNAMO_DISABLE",
    "XLA_FLAGS",
)
# Two results come from the same kind of machine if these agree.
IDENTITY = ("cpu", "cpus", "memory_gib", "architecture", "system")


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def usable_cpus() -> list[int]:
    """The CPUs that this process may use: one of each core first, then their siblings."""
    if not hasattr(os, "sched_getaffinity"):
        return list(range(os.cpu_count() or 1))
    cores = _cores()
    depth = max(map(len, cores))
    return [core[index] for index in range(depth) for core in cores if index < len(core)]


def _cores() -> list[list[int]]:
    cores: dict[object, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or cpu, []).append(cpu)
    return list(cores.values())


def default_threads() -> int:
    """One thread a core, within a container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count(logical=False) or 1
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    cores = len(_cores())
    return min(cores, ceil(int(quota) / int(period))) if quota.isdigit() else cores


def available_bytes() -> int:
    available: int = psutil.virtual_memory().available
    with suppress(ValueError, KeyError):  # no container limit
        limit = int(_read("/sys/fs/cgroup/memory.max"))
        counts = dict(line.split() for line in _read("/sys/fs/cgroup/memory.stat").splitlines())
        available = min(available, limit - int(counts["anon"]))
    return available


def out_of_memory_kills() -> int:
    counts = dict(line.split() for line in _read("/proc/vmstat").splitlines())
    return int(counts.get("oom_kill", 0))


@cache
def _cpu_name() -> str:
    fields = {}
    for line in _read("/proc/cpuinfo").partition("\n\n")[0].splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    name = fields.get("model name") or platform.processor() or platform.machine()
    # Virtual machines give several generations one name.
    if "model" in fields:
        name += f" (family {fields.get('cpu family')}, model {fields['model']})"
    return name


def describe_machine() -> dict[str, Any]:
    return {
        "cpu": _cpu_name(),
        "cpus": len(usable_cpus()),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "architecture": platform.machine(),
        "system": platform.system(),
        "release": platform.release(),
        "python": platform.python_version(),
        "environment": {
            name: os.environ[name] for name in _RECORDED_VARIABLES if name in os.environ
        },
    }
