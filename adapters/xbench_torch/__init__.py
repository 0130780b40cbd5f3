"""The PyTorch plugin's hooks and known gaps. Loading this module does not import torch."""

import copyreg
import os
import sys
from collections.abc import Callable
from pkgutil import resolve_name

from xbench.plugin import (
    Export,
    Framework,
    Gap,
    HostArray,
    Model,
    Probe,
    Settings,
    Variant,
    hookimpl,
)
from xbench_torch.choices import ADVICE, OPTIONS, VARIANTS
from xbench_torch.scripts import program_lines

XBENCH_API = 1

_ACCELERATORS = ("cuda", "rocm", "mps", "xpu")
_INT8_CONVOLUTIONS = ("conv1d_int8", "conv2d_int8", "conv3d_int8")
_GAPS = (
    Gap(
        reason="torch has no 16-bit local response norm on the CPU",
        ops=("local_response_norm",),
        error="avg_pool3d.* not implemented for",
    ),
    Gap(
        reason="torch.compile cannot trace torch's fused recurrent kernels",
        ops=("rnn", "lstm", "gru"),
        modes=("compile",),
    ),
    Gap(
        reason="torch.compile cannot trace the packed weights of an int8 convolution",
        ops=_INT8_CONVOLUTIONS,
        modes=("compile",),
    ),
    Gap(
        reason="the adapter has torch's quantized kernels for the CPU only",
        ops=("dense_int8", "dense_int4", *_INT8_CONVOLUTIONS),
        devices=_ACCELERATORS,
    ),
    Gap(reason="Apple's GPUs have no float64", dtypes=("float64",), devices=("mps",)),
    Gap(
        reason="torch has no kernel for this on Apple's GPUs",
        error="not currently (implemented for|supported on) the MPS",
    ),
    Gap(
        reason="torch's int4 kernel needs a multiple of 16 units",
        ops=("dense_int4",),
        when=lambda op, shapes: op.units % 16 > 0,
    ),
)


def _environment(settings: Settings) -> dict[str, str]:
    """Return the environment variables that a worker needs before it imports torch."""
    # When a worker is resumed, two spinning threads can land on one core and stall each other.
    pinned_threads = {"OMP_PROC_BIND": os.environ.get("OMP_PROC_BIND", "true")}
    # An op without a kernel must fail, not move to the CPU.
    no_fallback = {"PYTORCH_ENABLE_MPS_FALLBACK": "0", "PYTORCH_ENABLE_XPU_FALLBACK": "0"}
    # Keras would take any accelerator that it finds. A build for ROCm calls its GPUs cuda.
    keras = {
        "KERAS_BACKEND": "torch",
        "KERAS_TORCH_DEVICE": settings.device.replace("rocm", "cuda"),
    }
    return {
        **(pinned_threads if settings.device == "cpu" else no_fallback),
        "TORCHINDUCTOR_CACHE_DIR": settings.cache,
        "TORCHINDUCTOR_COMPILE_THREADS": str(settings.threads),
        **(keras if settings.user_code else {}),
    }


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="torch",
            aliases=("pytorch",),
            adapter="xbench_torch.adapter:TorchAdapter",
            modes=("eager", "compile"),
            devices=("cpu", *_ACCELERATORS),
            requires=("torch",),
            gaps=_GAPS,
            environment=_environment,
            priority=30,
            options=OPTIONS,
            advice=ADVICE,
            # Inductor then records the lines that each kernel comes from.
            profiling_environment={"INDUCTOR_PROVENANCE": "1"},
            program_lines=program_lines,
        )
    ]


@hookimpl
def xbench_variants(framework: str) -> tuple[Variant, ...] | None:
    return VARIANTS if framework == "torch" else None


def _is_module(model: object) -> bool:
    """Return whether `model` is a torch.nn.Module and not a Keras layer."""
    # If this is a torch model, torch is already imported. Keras layers are left out because they
    # bypass `Module.__call__`.
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    is_layer = isinstance(model, getattr(keras, "Layer", ()))
    return bool(torch and isinstance(model, torch.nn.Module)) and not is_layer


def _pickle_ops_by_name() -> None:
    """Let `torch.ops.aten.add` and custom ops reach a worker, alone or within a closure."""
    if ops := sys.modules.get("torch._ops"):
        for kind in (ops.OpOverloadPacket, ops.OpOverload):
            copyreg.pickle(kind, lambda op: (resolve_name, (f"torch:ops.{op}",)))


@hookimpl
def xbench_model(model: object) -> Model | None:
    _pickle_ops_by_name()
    if not _is_module(model):
        return None
    from xbench_torch.models import TorchModule

    return TorchModule(model)


@hookimpl
def xbench_array(value: object) -> HostArray | None:
    if not isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return None
    from xbench_torch.arrays import host_array

    return host_array(value)


@hookimpl
def xbench_probe(model: object) -> Probe | None:
    if not _is_module(model):
        return None
    from xbench_torch.profiling import TorchProbe

    return TorchProbe(model)


@hookimpl
def xbench_exporter(model: object) -> Callable[[Export], None] | None:
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        return None
    from xbench_torch.exporting.tracing import ModuleExporter

    return ModuleExporter(model)
