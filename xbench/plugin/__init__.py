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
from xbench.plugin.export import Export, ExportedTensor, SourceGradients, output_gradient
from xbench.plugin.framework import API_VERSION, QUANTIZE, Framework, Gap, Option, Retuning, Variant
from xbench.plugin.hooks import ReportFormat, hookimpl
from xbench.plugin.model import Bound, DeclaredInput, Model, ModelWeight, Script, Use, Watcher
from xbench.plugin.profiling import Probe, Recorder, reported_as
from xbench.plugin.runtime import Conversion, Converter, ModelFile, Runtime
from xbench.plugin.settings import Settings
from xbench.plugin.source_lines import Activity, ClockMarks, Frame, LineProfiler, Origin

__all__ = [
    "API_VERSION",
    "QUANTIZE",
    "Activity",
    "Adapter",
    "Arrays",
    "Bound",
    "ClockMarks",
    "Conversion",
    "Converter",
    "DeclaredInput",
    "DeviceState",
    "Export",
    "ExportedTensor",
    "Frame",
    "Framework",
    "Gap",
    "HostArray",
    "KernelRun",
    "LineProfiler",
    "Loss",
    "Model",
    "ModelFile",
    "ModelWeight",
    "Op",
    "Optimizer",
    "Option",
    "Origin",
    "Probe",
    "Program",
    "Quantized",
    "Recorder",
    "ReportFormat",
    "Retuning",
    "Runtime",
    "Script",
    "Settings",
    "ShapeError",
    "SourceGradients",
    "Unsupported",
    "Use",
    "Variant",
    "Watcher",
    "Weight",
    "hookimpl",
    "kernels_in",
    "output_gradient",
    "reported_as",
]
