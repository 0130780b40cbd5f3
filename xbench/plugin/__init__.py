"""All that the author of an adapter, an op or a report format imports."""

from xbench.errors import Unsupported
from xbench.ops.base import Op, ShapeError, Weight
from xbench.ops.loss import Loss
from xbench.plugin.adapter import (
    Adapter,
    DeviceState,
    KernelRun,
    Optimizer,
    Program,
    Quantized,
    kernels_in,
)
from xbench.plugin.arrays import Arrays, HostArray
from xbench.plugin.export import Export, ExportedTensor
from xbench.plugin.framework import API_VERSION, Framework, Gap, Option, Settings, Variant
from xbench.plugin.hooks import ReportFormat, hookimpl
from xbench.plugin.model import Bound, Model, ModelWeight, Use, Watcher
from xbench.plugin.profiling import Probe, Recorder

__all__ = [
    "API_VERSION",
    "Adapter",
    "Arrays",
    "Bound",
    "DeviceState",
    "Export",
    "ExportedTensor",
    "Framework",
    "Gap",
    "HostArray",
    "KernelRun",
    "Loss",
    "Model",
    "ModelWeight",
    "Op",
    "Optimizer",
    "Option",
    "Probe",
    "Program",
    "Quantized",
    "Recorder",
    "ReportFormat",
    "Settings",
    "ShapeError",
    "Unsupported",
    "Use",
    "Variant",
    "Watcher",
    "Weight",
    "hookimpl",
    "kernels_in",
]
