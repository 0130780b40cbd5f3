"""The LiteRT plugin's hooks. Loading this module does not import LiteRT."""

from pathlib import Path

from xbench.plugin import QUANTIZE, Converter, Framework, Model, Runtime, hookimpl

XBENCH_API = 1

_RUNTIME = Runtime(
    suffix=".tflite",
    exporters={
        "torch": Converter(
            "xbench_litert.converters:from_torch", ("litert_torch",), ("litert-torch",)
        ),
        "tensorflow": Converter("xbench_litert.converters:from_tensorflow"),
        "jax": Converter("xbench_litert.converters:from_jax", ("tensorflow",)),
    },
    quantizer=Converter(
        "xbench_litert.converters:quantize", ("ai_edge_quantizer",), ("ai-edge-quantizer",)
    ),
)


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="litert",
            aliases=("tflite",),
            adapter="xbench_litert.adapter:LiteRtAdapter",
            modes=("graph",),
            layout="channels_first",
            devices=("cpu",),
            requires=("ai_edge_litert",),
            packages=("ai-edge-litert", "ai-edge-quantizer", "litert-torch"),
            options=(QUANTIZE,),
            runs_suites=False,
            runtime=_RUNTIME,
        )
    ]


@hookimpl
def xbench_model(model: object) -> Model | None:
    if not (isinstance(model, Path) and model.suffix.lower() == _RUNTIME.suffix):
        return None
    from xbench_litert.models import LiteRtFile

    return LiteRtFile(model)
