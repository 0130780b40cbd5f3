"""The environment in which a target's processes start."""

import os

from xbench.host.telemetry import NO_TELEMETRY
from xbench.plugin.framework import Framework
from xbench.plugin.settings import Settings
from xbench.spec.targets import Target

# glibc moves these limits as a process runs, so that by chance a layer's output is faulted in
# anew on every call, or never. They are fixed where a long-running process ends up.
ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_TOP_PAD_": str(64 * 2**20),
    # NumPy asks for huge pages, which then speed up whichever tensor next gets that memory.
    "NUMPY_MADVISE_HUGEPAGE": "0",
}
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def settings_of(target: Target, cache: str = "", user_code: bool = False) -> Settings:
    """Return the settings that a target's adapter is given. `cache` is its folder for compiled
    code."""
    return Settings(
        target.mode,
        str(target.device),
        target.layout,
        target.threads,
        target.tf32,
        cache,
        user_code,
        target.options,
    )


def allocator_settings() -> dict[str, str]:
    """Return the allocator's variables for workers. The user's own values win over xbench's."""
    return {name: os.environ.get(name, value) for name, value in ALLOCATOR.items()}


def target_variables(target: Target, framework: Framework, settings: Settings) -> dict[str, str]:
    """Return the variables that a target's processes get on top of the user's environment."""
    own = framework.environment(settings) if framework.environment else {}
    threads = dict.fromkeys(_THREAD_VARIABLES, str(target.threads))
    return {**allocator_settings(), **threads, **NO_TELEMETRY, **own, **target.env}
