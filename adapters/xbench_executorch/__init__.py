"""The ExecuTorch plugin's hooks. Loading this module does not import ExecuTorch."""

from pathlib import Path

from xbench.plugin import QUANTIZE, Converter, Framework, Model, Runtime, hookimpl

XBENCH_API = 1

_RUNTIME = Runtime(
    suffix=".pte",
    exporters={"torch": Converter("xbench_executorch.converters:from_torch")},
    quantizer=Converter("xbench_executorch.converters:quantize"),
)


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="executorch",
            adapter="xbench_executorch.adapter:ExecuTorchAdapter",
            modes=("graph",),
            layout="channels_first",
            devices=("cpu",),
            requires=("executorch", "torch"),
            options=(QUANTIZE,),
            runs_suites=False,
            runtime=_RUNTIME,
        )
    ]


@hookimpl
def xbench_model(model: object) -> Model | None:
    if not (isinstance(model, Path) and model.suffix.lower() == _RUNTIME.suffix):
        return None
    from xbench_executorch.models import ExecuTorchFile

    return ExecuTorchFile(model)
