"""The ONNX Runtime plugin's hooks, options and gaps. Loading it does not import ONNX Runtime."""

from pathlib import Path

from xbench.plugin import QUANTIZE, Converter, Framework, Gap, Model, Option, Runtime, hookimpl
from xbench_onnxruntime.scripts import program_lines

XBENCH_API = 1

_GAPS = (
    Gap(
        reason="ONNX Runtime has no GPU kernel for this, and would run it on the CPU",
        error="assigned to the default CPU EP",
    ),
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
    Gap(
        reason="on a GPU, ONNX Runtime would run dynamic quantization on the CPU",
        ops=("dense_int8", "conv1d_int8", "conv2d_int8", "conv3d_int8"),
        devices=("cuda",),
    ),
)

_OPTIONS = (
    Option(
        name="optimization",
        values=("all", "extended", "basic", "none"),
        help="How far a session rewrites its graph.",
    ),
    Option(
        name="parallel_ops",
        values=("false", "true"),
        help="Let several nodes run at once.",
        devices=("cpu",),
    ),
    QUANTIZE,
)
_RUNTIME = Runtime(
    suffix=".onnx",
    exporters={
        "torch": Converter("xbench_onnxruntime.converters:from_torch", ("onnxscript",)),
        "tensorflow": Converter("xbench_onnxruntime.converters:from_tensorflow", ("tf2onnx",)),
    },
    quantizer=Converter("xbench_onnxruntime.converters:quantize"),
)
_ADVICE = {
    "optimization": "Set the session's graph_optimization_level to {value}.",
    "parallel_ops=true": "Set the session's execution_mode to ORT_PARALLEL.",
    "threads": "Set the session's intra_op_num_threads to {value}.",
}


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="onnxruntime",
            aliases=("ort",),
            adapter="xbench_onnxruntime.adapter:OnnxRuntimeAdapter",
            modes=("graph",),
            layout="channels_first",
            devices=("cpu", "cuda"),
            requires=("onnxruntime", "onnx"),
            gaps=_GAPS,
            priority=5,
            options=_OPTIONS,
            advice=_ADVICE,
            program_lines=program_lines,
            runtime=_RUNTIME,
        )
    ]


@hookimpl
def xbench_model(model: object) -> Model | None:
    if not (isinstance(model, Path) and model.suffix.lower() == _RUNTIME.suffix):
        return None
    from xbench_onnxruntime.models import OnnxFile

    return OnnxFile(model)
