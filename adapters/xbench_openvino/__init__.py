"""The OpenVINO plugin's hooks. Loading this module does not import OpenVINO."""

from pathlib import Path

from xbench.plugin import QUANTIZE, Converter, Framework, Model, Runtime, hookimpl

XBENCH_API = 1

_RUNTIME = Runtime(
    suffix=".xml",
    exporters={
        "torch": Converter("xbench_openvino.converters:from_torch"),
        "tensorflow": Converter("xbench_openvino.converters:from_tensorflow"),
        "jax": Converter("xbench_openvino.converters:from_jax"),
        "onnxruntime": Converter("xbench_openvino.converters:from_file"),
        "litert": Converter("xbench_openvino.converters:from_file"),
    },
    quantizer=Converter("xbench_openvino.converters:quantize", requires=("nncf",)),
)


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="openvino",
            adapter="xbench_openvino.adapter:OpenVinoAdapter",
            modes=("graph",),
            layout="channels_first",
            devices=("cpu",),
            requires=("openvino",),
            packages=("openvino", "nncf"),
            options=(QUANTIZE,),
            runs_suites=False,
            runtime=_RUNTIME,
        )
    ]


@hookimpl
def xbench_model(model: object) -> Model | None:
    if not (isinstance(model, Path) and model.suffix.lower() == _RUNTIME.suffix):
        return None
    from xbench_openvino.models import OpenVinoFile

    return OpenVinoFile(model)
