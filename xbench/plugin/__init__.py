"""Everything that the author of an adapter, an op or a report format needs to import.

In signatures, `Array` is a NumPy array, `Shape` is a tuple of ints that includes the batch,
`Shapes` has the shape of each input, and `Weights` maps names to arrays. `Function` is any
callable, `TensorIO` is the target's adapter, and a tensor of the framework is typed `Any`.
In the methods of `Op`, `Arrays` is a sequence of NumPy arrays, not the class of that name.

Attributes:
    hookimpl: The decorator that marks a function of a plugin as a hook.
    API_VERSION: The version of the plugin API. A plugin states the version that it was written for
        as `XBENCH_API`, and is refused if the two differ.
    QUANTIZE: The `Option` that a run-time with a quantizer lists among its options.
    DeclaredInput: The type of a tuple with the name, shape and dtype of a model's input. An open
        size is None or its name, and an unknown shape is None.
"""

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
