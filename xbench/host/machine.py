"""Describe this machine, and find the CPUs and the memory that a run may use."""

import os
import platform
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import ceil
from typing import Any

import psutil

from xbench.host import cgroups
from xbench.host.kernel_files import counts, read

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
    "HIP_VISIBLE_DEVICES",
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
    "PYTORCH_ENABLE_MPS_FALLBACK",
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
# These fields of /proc/cpuinfo name the CPU on x86, LoongArch, POWER and RISC-V.
_NAME_FIELDS = ("model name", "Model Name", "cpu", "uarch")


def int8_can_overflow() -> bool:
    """Return whether this is an x86 CPU without VNNI, which adds products of bytes in 16 bits."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and {"avx512_vnni", "avx_vnni"}.isdisjoint(read("/proc/cpuinfo").split())


@contextmanager
def keeping_cpus() -> Iterator[None]:
    """Restore this thread's CPU affinity on exit. Loading OpenMP, for one, can pin the thread to
    one core, and so every thread that it later starts."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    try:
        yield
    finally:
        if allowed:
            os.sched_setaffinity(0, allowed)


def usable_cpus() -> list[int]:
    """Return the CPUs that this process may use: one of each core first, then their siblings."""
    if not hasattr(os, "sched_getaffinity"):
        return list(range(os.cpu_count() or 1))
    cores = _cores()
    depth = max(map(len, cores))
    return [core[index] for index in range(depth) for core in cores if index < len(core)]


def _cores() -> list[list[int]]:
    """Return the CPUs that this process may use, grouped by physical core."""
    cores: dict[object, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or cpu, []).append(cpu)
    return list(cores.values())


def default_threads() -> int:
    """Return the default number of threads: one for each core, within a container's CPU quota."""
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count(logical=False) or 1
    return min([len(_cores()), *map(ceil, cgroups.cpu_quotas())])


def available_bytes() -> int:
    return int(min([psutil.virtual_memory().available, *cgroups.free_bytes()]))


def out_of_memory_kills() -> int:
    """Return how many processes the system has killed for lack of memory since it booted."""
    return counts("/proc/vmstat").get("oom_kill", 0)


@cache
def cpu_name() -> str:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    fields: dict[str, list[str]] = defaultdict(list)
    for line in read("/proc/cpuinfo").splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()].append(value.strip())
    name = next((fields[key][0] for key in _NAME_FIELDS if fields[key]), platform.machine())
    if fields["processor 0"]:  # IBM Z: "version = FF, identification = 0133E8, machine = 2964"
        return f"{name} ({fields['processor 0'][0].rpartition(',')[2].strip()})"
    if fields["CPU part"]:  # ARM has no names, and may have several kinds of core
        cores = zip(fields["CPU implementer"], fields["CPU part"], strict=False)
        return f"{name} ({'; '.join(f'implementer {i}, part {p}' for i, p in sorted(set(cores)))})"
    # Virtual machines give several generations one name.
    if fields["cpu family"] and fields["model"]:
        return f"{name} (family {fields['cpu family'][0]}, model {fields['model'][0]})"
    return name


def describe_machine() -> dict[str, Any]:
    return {
        "cpu": cpu_name(),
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
