"""The JAX plugin. Loading it does not import JAX."""

from xbench.plugin import Framework, Settings, hookimpl

XBENCH_API = 1


def _environment(settings: Settings) -> dict[str, str]:
    return {
        "JAX_PLATFORMS": settings.device,
        # XLA's own flags do not limit its thread pool.
        "PJRT_NPROC": str(settings.threads),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # Without these limits lifted, JAX keeps none of a layer's small programs.
        "JAX_COMPILATION_CACHE_DIR": settings.cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
    }


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="jax",
            adapter="xbench_jax.adapter:JaxAdapter",
            modes=("compile", "eager"),
            mode_aliases={"jit": "compile"},
            requires=("jax", "jaxlib"),
            packages=("jax",),
            environment=_environment,
            priority=20,
        )
    ]
