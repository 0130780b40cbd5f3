"""The TensorFlow plugin's hooks. Loading this module does not import TensorFlow."""

import sys

from xbench.plugin import Framework, HostArray, Probe, Settings, Variant, hookimpl
from xbench_tensorflow.choices import ADVICE, OPTIONS, VARIANTS
from xbench_tensorflow.gaps import ACCELERATORS, GAPS
from xbench_tensorflow.scripts import program_lines

XBENCH_API = 1


def _environment(settings: Settings) -> dict[str, str]:
    """Return the environment variables that a worker needs before it imports TensorFlow."""
    keras = {"KERAS_BACKEND": "tensorflow"} if settings.user_code else {}
    switch = {"true": "1", "false": "0"}.get(settings.options.get("onednn", "auto"))
    onednn = {"TF_ENABLE_ONEDNN_OPTS": switch} if switch else {}
    return {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_FORCE_GPU_ALLOW_GROWTH": "true", **keras, **onednn}


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="tensorflow",
            aliases=("tf",),
            adapter="xbench_tensorflow.adapter:TensorFlowAdapter",
            modes=("graph", "eager", "compile"),
            mode_aliases={"xla": "compile"},
            devices=("cpu", *ACCELERATORS),
            requires=("tensorflow",),
            gaps=GAPS,
            environment=_environment,
            priority=10,
            options=OPTIONS,
            advice=ADVICE,
            program_lines=program_lines,
        )
    ]


@hookimpl
def xbench_variants(framework: str) -> tuple[Variant, ...] | None:
    return VARIANTS if framework == "tensorflow" else None


@hookimpl
def xbench_array(value: object) -> HostArray | None:
    if "tensorflow" not in sys.modules:
        return None
    from xbench_tensorflow.arrays import host_array

    return host_array(value)


@hookimpl
def xbench_probe(model: object) -> Probe | None:
    # If this is a Keras model, Keras is already imported.
    if not isinstance(model, getattr(sys.modules.get("keras"), "Layer", ())):
        return None
    from xbench_tensorflow.profiling import KerasProbe

    return KerasProbe(model)
