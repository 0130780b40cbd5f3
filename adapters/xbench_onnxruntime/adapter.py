"""The ONNX Runtime adapter, which moves arrays, builds sessions and runs them."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import OrtValue

from xbench.plugin import (
    Adapter,
    DeviceState,
    KernelRun,
    Model,
    Quantized,
    Script,
    Settings,
    Unsupported,
    Use,
)
from xbench_nvml import gpu_state
from xbench_onnxruntime.graph import OnnxGraph, Size, Symbol, node
from xbench_onnxruntime.kernel_runs import kernel_runs
from xbench_onnxruntime.kernels import KERNELS
from xbench_onnxruntime.scripts import LEVELS, script

# For each input of a session: its name, its group of arguments, and its index there.
Places = list[tuple[str, int, int]]

_CUDA = "CUDAExecutionProvider"
_DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"


class OnnxRuntimeAdapter(Adapter):
    """Runs layers and ONNX files in ONNX Runtime sessions, forward only."""

    kernels = KERNELS
    index_dtype = "int64"
    pools_memory = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_gpu = self.runs_in_order = settings.device != "cpu"
        self.device = (settings.device_kind, settings.device_index)
        # On a GPU a run only queues its work, and `sync` waits on the latest binding.
        self.run_options: Any = None
        self.binding: Any = None
        if self.on_gpu:
            _require_gpu(settings)
            self.run_options = onnxruntime.RunOptions()
            self.run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self.dtype = "float32"
        self.sessions = 0
        # The shapes of the arguments that change from call to call, by their ids.
        self.open_shapes: dict[int, Any] = {}

    def describe(self) -> dict[str, Any]:
        return {
            "version": onnxruntime.__version__,
            "tf32": self.on_gpu and self.settings.tf32,
            "autotune": self.on_gpu,
            "libraries": {"onnx": onnx.__version__},
        }

    def begin(self, dtype: str) -> None:
        self.dtype = dtype
        self.open_shapes = {}
        self.binding = None

    def vary(self, shapes: Any) -> bool:
        self.open_shapes = {id(tensor): shape for tensor, shape in shapes}
        return True

    def size_of(self, tensor: Symbol, axis: int) -> Size:
        return Size(node("Shape", tensor, start=axis, end=axis + 1))

    def compilations(self) -> int:
        return self.sessions

    def weight_axes(self, op: str, weight: str) -> tuple[int, ...] | None:
        return (1, 0) if (op, weight) == ("dense", "weight") else None

    def to_device(self, array: Any, dtype: str) -> OrtValue:
        # On the CPU an OrtValue adopts the array's memory, so it gets one of its own.
        array = array.astype(dtype, order="C", copy=not self.on_gpu)
        return OrtValue.ortvalue_from_numpy(array, *self.device)

    def overwrite(self, tensor: OrtValue, array: Any, dtype: str) -> OrtValue:
        tensor.update_inplace(array.astype(dtype, order="C", copy=False))
        return tensor

    def to_host(self, tensor: OrtValue) -> Any:
        return np.array(tensor.numpy())

    def device_of(self, tensor: OrtValue) -> str:
        return str(tensor.device_name())

    def constant(self, tensor: OrtValue) -> Any:
        """Return a weight in NumPy, to become an initializer that a session packs once, as
        deployed."""
        return self.to_host(tensor)

    def pack(self, weights: Quantized) -> Any:
        integers, scales = weights.integers, weights.scales.ravel()
        if weights.kernel == "dense_int8":
            return np.ascontiguousarray(integers.T), scales
        if weights.kernel == "dense_int4":
            groups = (integers + 8).astype(np.uint8).reshape(*weights.scales.shape, -1)
            return groups[..., ::2] | groups[..., 1::2] << 4, scales.astype(self.dtype)
        # ConvInteger is several times as fast on unsigned weights.
        return (integers.astype(np.int16) + 128).astype(np.uint8), scales

    def sync(self, outputs: Any) -> None:
        if self.on_gpu and self.binding:
            self.binding.synchronize_outputs()

    def _traced(self, function: Callable[..., Any], arguments: Any) -> tuple[Any, Places]:
        """Trace `function`. Return a session, and where each of its inputs is in `arguments`."""
        graph = OnnxGraph(self.dtype)
        inputs = []

        def symbol(tensor: Any, group: int, index: int) -> Any:
            if isinstance(tensor, tuple):
                return tuple(map(graph.initializer, tensor))
            if isinstance(tensor, np.ndarray):
                return graph.initializer(tensor)
            made = graph.input(
                tensor.element_type(), self.open_shapes.get(id(tensor), tensor.shape())
            )
            inputs.append((made.name, group, index))
            return made

        symbols = [[symbol(t, g, i) for i, t in enumerate(one)] for g, one in enumerate(arguments)]
        try:
            output, state = function(*symbols)
        except (TypeError, ValueError) as error:
            if not self.open_shapes:
                raise
            raise Unsupported("a kernel needs to know its sizes") from error
        return self.session(graph.serialized([output, *state]), graph.external), inputs

    def compile(self, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        session, inputs = self._traced(function, arguments)
        run = self.runner(session, [name for name, _, _ in inputs])

        def call(*groups: Any) -> Any:
            output, *state = run([groups[group][index] for _, group, index in inputs])
            return output, tuple(state)

        return call

    def compile_in_place(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Compile with each cache bound once, as both an input and an output."""
        session, inputs = self._traced(function, arguments)
        output, *updated = [one.name for one in session.get_outputs()]
        binding = session.io_binding()
        binding.bind_output(output, *self.device)
        held = [name for name, group, _ in inputs if group == 2]
        for before, after, tensor in zip(held, updated, arguments[2], strict=True):
            binding.bind_ortvalue_input(before, tensor)
            binding.bind_ortvalue_output(after, tensor)

        def call(*groups: Any) -> Any:
            for name, group, index in inputs[: -len(held)]:
                binding.bind_ortvalue_input(name, groups[group][index])
            binding.bind_output(output, *self.device)
            session.run_with_iobinding(binding, self.run_options)
            if self.on_gpu:
                self.binding = binding
            return binding.get_outputs()[0], arguments[2]

        return call

    def runner(self, session: Any, inputs: Sequence[str]) -> Callable[[Any], Any]:
        """Return a function that runs `session` on tensors given in the order of `inputs`."""
        outputs = [output.name for output in session.get_outputs()]
        device = self.device

        # A binding keeps outputs on the device, and costs less per call than `run_with_ort_values`.
        def run(tensors: Any) -> Any:
            binding = session.io_binding()
            for name, tensor in zip(inputs, tensors, strict=True):
                binding.bind_ortvalue_input(name, tensor)
            for name in outputs:
                binding.bind_output(name, *device)
            session.run_with_iobinding(binding, self.run_options)
            if self.on_gpu:
                self.binding = binding
            return binding.get_outputs()

        return run

    def session(
        self, model: bytes | str, weights: dict[str, Any] | None = None, callers: int = 0
    ) -> Any:
        """Make a session with the target's settings, from a model's bytes or path."""
        options = onnxruntime.SessionOptions()
        values = list(map(OrtValue.ortvalue_from_numpy, (weights or {}).values()))
        if weights:
            options.add_external_initializers(list(weights), values)
        # Callers share one session, and each works beside its pool, which has one thread fewer.
        options.intra_op_num_threads = max(self.settings.threads - max(callers, 1) + 1, 1)
        level = LEVELS[self.settings.options.get("optimization", "all")]
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        if self.settings.options.get("parallel_ops") == "true":
            options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
            options.inter_op_num_threads = self.settings.threads
        # A user's file may compute shapes, which ONNX Runtime keeps on the CPU on purpose.
        if self.on_gpu and not (self.settings.user_code or self.open_shapes):
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        # A suite's graph has a Dropout only where it trains. As an entry of the options, this also
        # holds for the session that profiling makes.
        if not self.settings.user_code:
            options.add_session_config_entry(_DISABLED_OPTIMIZERS, "EliminateDropout")
        cuda = (_CUDA, {"use_tf32": int(self.settings.tf32), "device_id": self.device[1]})
        session = onnxruntime.InferenceSession(
            model,
            options,
            [cuda if self.on_gpu else "CPUExecutionProvider"],
            enable_fallback=False,
        )
        if self.on_gpu and _CUDA not in session.get_providers():
            raise Unsupported("onnxruntime could not load its CUDA libraries")
        session.weights = values  # The options only point to the weights, so keep them alive.
        self.sessions += 1
        self.latest = weakref.ref(session), options
        return session

    def feeder(self, feed: str, array: Any, dtype: str) -> Callable[[], OrtValue]:
        if feed == "zero_copy":
            return partial(OrtValue.ortvalue_from_numpy, array)
        if feed == "pinned":
            raise Unsupported("ONNX Runtime's Python API does not expose page-locked memory")
        if feed == "new":
            return partial(self.to_device, array, dtype)
        tensor = self.to_device(array, dtype)

        def overwrite() -> OrtValue:
            tensor.update_inplace(array)
            return tensor

        return overwrite

    def device_seconds(self, queue: Callable[[], Any], lead_seconds: float) -> None:
        """Return None: ONNX Runtime has no events in Python, and its profiler times the host."""

    def device_state(self) -> DeviceState | None:
        return gpu_state(self.settings.device_index) if self.on_gpu else None

    def profile_kernels(self, call: Callable[[], Any]) -> Iterable[KernelRun] | None:
        session, options = self.latest
        return kernel_runs(call, session(), options, self.on_gpu)

    def script(self, model: Model, use: Use) -> Script:
        if not model.framework:
            raise Unsupported("only an ONNX file has a script on ONNX Runtime")
        return script(self.settings)


def _require_gpu(settings: Settings) -> None:
    lacking = Unsupported(
        f"onnxruntime {onnxruntime.__version__} finds no {settings.device} device"
    )
    if _CUDA not in onnxruntime.get_available_providers():
        raise lacking
    onnxruntime.preload_dlls()  # The CUDA libraries that pip installs are on no search path.
    try:
        OrtValue.ortvalue_from_numpy(np.zeros(1), "cuda", settings.device_index)
    except RuntimeError:
        raise lacking from None
