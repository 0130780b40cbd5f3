"""Programs rely on these names. Add to them; never take one away."""

import inspect
from dataclasses import fields

import xbench
import xbench.plugin
from xbench.plugin import Adapter, Framework, Gap, Op, Settings


def members(cls):
    ours = (base for base in cls.__mro__ if base.__module__.startswith("xbench."))
    return {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}


def test_the_exports():
    assert {name for name in xbench.__all__ if getattr(xbench, name)} == {
        *("InputError", "Layer", "Network", "Result", "Suite"),
        *("check_adapter", "load_result", "load_suite", "profile", "race", "run"),
        *("explain", "tune"),
    }
    assert set(xbench.plugin.__all__) == {
        *("API_VERSION", "Adapter", "Framework", "Gap", "Optimizer", "Program", "Settings"),
        *("Unsupported", "hookimpl", "kernels_in", "Op", "ShapeError", "Weight", "ReportFormat"),
        *("Export", "ExportedTensor", "Probe", "Recorder", "Loss"),
        *("Bound", "Model", "ModelWeight", "Use", "Watcher"),
        *("KernelRun", "Option", "Variant", "Quantized", "DeviceState"),
        *("Arrays", "HostArray"),
        *("Activity", "ClockMarks", "Frame", "LineProfiler", "Origin", "Retuning", "Script"),
        *("SourceGradients", "output_gradient", "reported_as"),
        *("QUANTIZE", "Conversion", "Converter", "DeclaredInput", "ModelFile", "Runtime"),
    }


def test_what_an_adapter_may_define():
    assert members(Adapter) == {
        *("kernels", "strided", "index_dtype", "compiles_ahead", "single_use_record"),
        *("pools_memory", "preload", "describe", "begin", "weight_axes", "to_device", "to_host"),
        *("dtype_of", "device_of", "cast", "random_key", "variable", "constant", "sync"),
        *("compile", "compilations", "record", "backward", "step", "train", "feeder", "peak_bytes"),
        *("overwrite", "shares_memory", "function_model", "profile_kernels"),
        *("pack", "compile_in_place", "copies", "vary", "size_of"),
        *("runs_in_order", "device_seconds", "device_state", "arrays"),
        *("line_profiler", "script", "weight", "begin_caller", "exportable", "op_stacks"),
    }
    assert [[field.name for field in fields(cls)] for cls in (Framework, Gap, Settings)] == [
        [
            *("name", "adapter", "modes", "layout", "aliases", "mode_aliases", "requires"),
            *("packages", "gaps", "environment", "forkable", "priority", "options", "advice"),
            *("devices", "runs_suites", "profiling_environment", "program_lines", "runtime"),
        ],
        [
            *("reason", "ops", "dtypes", "devices", "modes", "layouts"),
            "backward_only",
            "when",
            "error",
        ],
        ["mode", "device", "layout", "threads", "tf32", "cache", "user_code", "options"],
    ]


def test_what_an_op_may_define():
    assert members(Op) == {
        *("arity", "layout", "elementwise", "float32_weights", "input_std", "may_be_free"),
        *("resolve", "output_shape", "input_kinds", "id_limit", "weights", "constants", "macs"),
        *("backward_macs", "arguments", "random", "without_randomness", "for_inference"),
        *("on_axes", "forward", "backward", "next_state", "traits"),
        *("value_kinds", "output_kind", "takes_ids", "input_domain", "number_operands"),
        *("split_in_two", "is_frozen", "kernel_name", "fills_batch", "cache_weights"),
        *("inference_only_attribute", "quantization_scheme"),
    }
    assert list(inspect.signature(Op.backward).parameters) == ["self", "dy", "inputs", "weights"]
