"""The ONNX Runtime plugin. Loading it does not import ONNX Runtime."""

from pathlib import Path

from xbench.plugin import Framework, Gap, Model, Settings, hookimpl

XBENCH_API = 1

_GAPS = (
    Gap(reason="ONNX's image ops are channels-first", layouts=("channels_last",)),
    Gap(reason="ONNX Runtime lacks most kernels in this dtype", dtypes=("float64", "bfloat16")),
    Gap(
        reason="on the CPU, ONNX Runtime would compute float16 in float32",
        dtypes=("float16",),
        devices=("cpu",),
    ),
    Gap(
        reason="ONNX's attention has no dropout",
        ops=("attention",),
        when=lambda op, shapes: op.dropout > 0,
    ),
)


def _environment(settings: Settings) -> dict[str, str]:
    return {"ORT_DISABLE_TELEMETRY": "1"}


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="onnxruntime",
            aliases=("ort",),
            adapter="xbench_onnxruntime.adapter:OnnxRuntimeAdapter",
            modes=("graph",),
            layout="channels_first",
            requires=("onnxruntime", "onnx"),
            gaps=_GAPS,
            environment=_environment,
            priority=5,
        )
    ]


@hookimpl
def xbench_model(model: object) -> Model | None:
    if not (isinstance(model, Path) and model.suffix.lower() == ".onnx"):
        return None
    from xbench_onnxruntime.models import OnnxFile

    return OnnxFile(model)
