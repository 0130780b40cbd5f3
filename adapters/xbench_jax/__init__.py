"""The JAX plugin's hooks. Loading this module does not import JAX."""

import sys

from xbench.plugin import Framework, Gap, HostArray, Model, Probe, Settings, Variant, hookimpl
from xbench_jax.choices import ADVICE, KEEP_SOURCES, OPTIONS, VARIANTS
from xbench_jax.scripts import program_lines

XBENCH_API = 1


def _environment(settings: Settings) -> dict[str, str]:
    """Return the environment variables that a worker needs before it imports JAX."""
    return {
        "JAX_PLATFORMS": settings.device_kind,
        # This variable limits XLA's thread pool, which XLA's own flags do not.
        "PJRT_NPROC": str(settings.threads),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # Without these limits lifted, JAX keeps none of a layer's small programs.
        "JAX_COMPILATION_CACHE_DIR": settings.cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
        **({"KERAS_BACKEND": "jax"} if settings.user_code else {}),
    }


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="jax",
            adapter="xbench_jax.adapter:JaxAdapter",
            modes=("compile", "eager"),
            mode_aliases={"jit": "compile"},
            devices=("cpu", "cuda", "rocm", "tpu"),
            requires=("jax", "jaxlib"),
            packages=("jax",),
            gaps=(Gap(reason="TPUs have no float64", dtypes=("float64",), devices=("tpu",)),),
            environment=_environment,
            priority=20,
            options=OPTIONS,
            advice=ADVICE,
            profiling_environment={KEEP_SOURCES: "1"},
            program_lines=program_lines,
        )
    ]


@hookimpl
def xbench_variants(framework: str) -> tuple[Variant, ...] | None:
    return VARIANTS if framework == "jax" else None


def _is_module(model: object, library: str) -> bool:
    """Return whether `model` is a `Module` of the named library, without importing the library."""
    # If this is one of the library's models, the library is already imported.
    return isinstance(model, getattr(sys.modules.get(library), "Module", ()))


@hookimpl
def xbench_model(model: object) -> Model | None:
    if _is_module(model, "flax.nnx"):
        from xbench_jax.nnx_models import NnxModel

        return NnxModel(model)
    # A model may come as a pair, with its variables or its state.
    first = model[0] if isinstance(model, tuple) and model else model
    if _is_module(first, "flax.linen"):
        from xbench_jax.linen_models import LinenModel

        return LinenModel(model)
    # A function that `filter_jit` has compiled is a Module too.
    if _is_module(first, "equinox") and not hasattr(first, "lower"):
        from xbench_jax.equinox_models import EquinoxModel

        return EquinoxModel(model)
    return None


@hookimpl
def xbench_array(value: object) -> HostArray | None:
    if "jax" not in sys.modules:
        return None
    from xbench_jax.arrays import host_array

    return host_array(value)


@hookimpl
def xbench_probe(model: object) -> Probe | None:
    if not _is_module(model, "flax.nnx"):
        return None
    from xbench_jax.profiling import NnxProbe

    return NnxProbe(model)
