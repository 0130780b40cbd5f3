"""Writes Python source that sets a session up as a target does, without importing ONNX Runtime."""

from collections.abc import Iterator, Mapping

from xbench.plugin import Retuning, Script, Settings

LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}
_START = """import onnxruntime

def tensor(array, dtype, varies):
    return np.array(array.detach() if hasattr(array, "detach") else array, dtype)"""
_RUN = """session = onnxruntime.InferenceSession(model, options, [{provider!r}])
names = [one.name for one in session.get_inputs()]

def run(args, kwargs, variables):
    session.run(None, {{**dict(zip(names, args)), **kwargs}})"""


def _options(changes: Mapping[str, str], settings: Settings) -> Iterator[str]:
    yield "options = onnxruntime.SessionOptions()"
    if "threads" in changes:
        yield f"options.intra_op_num_threads = {settings.threads}"
    if "optimization" in changes:
        level = LEVELS[changes["optimization"]]
        yield f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}"
    if changes.get("parallel_ops") == "true":
        yield "options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL"
        yield f"options.inter_op_num_threads = {settings.threads}"


def program_lines(retuning: Retuning) -> list[str]:
    """Return the lines that make an ONNX Runtime session with the tuned settings."""
    options = _options(retuning.changes, retuning.settings)
    return [*options, "session = onnxruntime.InferenceSession(path, options)"]


def script(settings: Settings) -> Script:
    """Return ONNX Runtime's part of a repro script for an ONNX file."""
    options = _options({"threads": "", **settings.options}, settings)
    provider = "CPUExecutionProvider" if settings.device == "cpu" else "CUDAExecutionProvider"
    return Script(_START, "\n".join([*options, _RUN.format(provider=provider)]))
