"""The JAX plugin. Loading it does not import JAX."""

import sys

from xbench.plugin import Framework, Gap, Model, Probe, Settings, Variant, hookimpl
from xbench_jax.choices import ADVICE, OPTIONS, VARIANTS

XBENCH_API = 1


def _environment(settings: Settings) -> dict[str, str]:
    return {
        "JAX_PLATFORMS": settings.device_kind,
        # XLA's own flags do not limit its thread pool.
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
        )
    ]


@hookimpl
def xbench_variants(framework: str) -> tuple[Variant, ...] | None:
    return VARIANTS if framework == "jax" else None


def _is_module(model: object, library: str) -> bool:
    # Whoever holds a Flax model has imported Flax.
    return isinstance(model, getattr(sys.modules.get(library), "Module", ()))


@hookimpl
def xbench_model(model: object) -> Model | None:
    if _is_module(model, "flax.nnx"):
        from xbench_jax.nnx_models import NnxModel

        return NnxModel(model)
    if _is_module(model[0] if isinstance(model, tuple) and model else model, "flax.linen"):
        from xbench_jax.linen_models import LinenModel

        return LinenModel(model)
    return None


@hookimpl
def xbench_probe(model: object) -> Probe | None:
    if not _is_module(model, "flax.nnx"):
        return None
    from xbench_jax.profiling import NnxProbe

    return NnxProbe(model)
