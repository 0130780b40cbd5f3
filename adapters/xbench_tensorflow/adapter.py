"""The TensorFlow adapter, which moves tensors, takes gradients, compiles and synchronizes."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from xbench.plugin import (
    Adapter,
    DeviceState,
    Frame,
    KernelRun,
    LineProfiler,
    Model,
    Optimizer,
    Program,
    Quantized,
    Script,
    Settings,
    Unsupported,
    Use,
)
from xbench_nvml import gpu_state
from xbench_tensorflow.arrays import TensorFlowArrays
from xbench_tensorflow.kernel_runs import kernel_runs
from xbench_tensorflow.kernels import KERNELS
from xbench_tensorflow.kernels.shared import sizes
from xbench_tensorflow.models import TensorFlowFunction
from xbench_tensorflow.scripts import script
from xbench_xla import copies_for

_WEIGHT_AXES = {
    "conv1d": (2, 1, 0),
    "conv2d": (2, 3, 1, 0),
    "conv3d": (2, 3, 4, 1, 0),
    "conv_transpose1d": (2, 1, 0),
    "conv_transpose2d": (2, 3, 1, 0),
    "conv_transpose3d": (2, 3, 4, 1, 0),
    "dense": (1, 0),
    "lstm": (1, 0),
    "rnn": (1, 0),
    "gru": (1, 0),
}


class _TensorFlowLineProfiler(LineProfiler):
    """Names the TensorFlow and Keras packages, whose time goes to the user's line that calls
    them."""

    packages = ("tensorflow", "keras")
    layer_packages = ("keras.src.layers",)


class TensorFlowAdapter(Adapter):
    """Runs layers and the user's own code in TensorFlow: eagerly, as a graph, or with XLA."""

    kernels = KERNELS
    # TensorFlow keeps int32 tensors on the host, even beside a GPU.
    index_dtype = "int64"
    function_model = TensorFlowFunction
    arrays = TensorFlowArrays

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_gpu = self.runs_in_order = settings.device != "cpu"
        tf.config.set_visible_devices([_gpu(settings)] if self.on_gpu else [], "GPU")
        tf.config.threading.set_intra_op_parallelism_threads(settings.threads)
        one_by_one = settings.options.get("parallel_ops") == "false"
        tf.config.threading.set_inter_op_parallelism_threads(1 if one_by_one else settings.threads)
        tf.config.experimental.enable_tensor_float_32_execution(settings.tf32)
        # A suite's op without a GPU kernel must fail, not move to the CPU.
        tf.config.set_soft_device_placement(settings.user_code)
        self.device = "/GPU:0" if self.on_gpu else "/CPU:0"
        # These are the row's tf.functions, and the arguments of the latest one.
        self.functions: list[Any] = []
        self.arguments: Any = ()
        # With `dynamic=true`, this holds the shape of each argument that changes, by its id.
        self.open_shapes: dict[int, Any] = {}
        self.recorded: dict[Any, Any] = {}

    def op_stacks(self, model: Any, inputs: Any) -> dict[str, list[Frame]]:
        graph = tf.function(model, autograph=False).get_concrete_function(*inputs).graph
        return {
            op.type: [Frame(frame.filename, frame.lineno, frame.name) for frame in op.traceback]
            for op in reversed(graph.get_operations())
            if op.type not in ("Placeholder", "Const", "Identity")
        }

    def describe(self) -> dict[str, Any]:
        build = tf.sysconfig.get_build_info()
        description = {
            "version": tf.__version__,
            "threads": tf.config.threading.get_intra_op_parallelism_threads(),
            "tf32": self.on_gpu and tf.config.experimental.tensor_float_32_execution_enabled(),
            "autotune": self.on_gpu,
        }
        if self.on_gpu:
            details = tf.config.experimental.get_device_details(
                tf.config.get_visible_devices("GPU")[0]
            )
            description["device_name"] = details.get("device_name")
            description["libraries"] = {
                name: build.get(f"{name}_version") for name in ("cuda", "cudnn")
            }
        return description

    def begin(self, dtype: str) -> None:
        self.recorded = {}
        self.functions = []
        self.arguments = ()
        self.open_shapes = {}

    def vary(self, shapes: Any) -> bool:
        if self.settings.options.get("dynamic") == "true":
            self.open_shapes = {id(tensor): shape for tensor, shape in shapes}
        return True

    def size_of(self, tensor: Tensor, axis: int) -> Any:
        return sizes(tensor)[axis]

    def weight_axes(self, op: str, weight: str) -> tuple[int, ...] | None:
        return _WEIGHT_AXES.get(op) if weight.startswith("weight") else None

    def to_device(self, array: Any, dtype: str) -> Tensor:
        # TensorFlow may adopt an array's memory, so on the CPU it gets one of its own.
        array = array.astype(tf.as_dtype(dtype).as_numpy_dtype, copy=not self.on_gpu)
        with tf.device(self.device):
            if not array.ndim:  # TensorFlow cannot convert a bfloat16 array without axes.
                return tf.constant(array.item(), dtype)
            return tf.identity(array) if self.on_gpu else tf.constant(array)

    def to_host(self, tensor: Tensor) -> Any:
        return np.asarray(tensor.numpy(), np.float32 if tensor.dtype == tf.bfloat16 else None)

    def shares_memory(self, first: Tensor, second: Tensor) -> bool:
        # `numpy()` would copy.
        return np.may_share_memory(np.asarray(first), np.asarray(second))

    def dtype_of(self, tensor: Tensor) -> str:
        return str(tensor.dtype.name)

    def device_of(self, tensor: Tensor) -> str:
        return self.settings.device if "GPU" in tensor.device else "cpu"

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tf.cast(tensor, dtype)

    def pack(self, weights: Quantized) -> Any:
        op, _, dtype = weights.kernel.partition("_")
        integers, scales = weights.integers.transpose(_WEIGHT_AXES[op]), weights.scales.T
        sums = self.to_device(integers.reshape(-1, integers.shape[-1]).sum(0), "int32")
        if dtype == "int4":  # TensorFlow has no int4 kernel, so two values go in each byte.
            nibbles = (integers + 8).astype(np.uint8)
            held = self.to_device(nibbles[::2] | nibbles[1::2] << 4, "uint8")
        elif self.settings.mode == "compile":
            held = self.to_device(integers, "int8")
        else:
            held = tf.bitcast(self.to_device(integers.astype(np.int16) + 128, "uint8"), tf.quint8)
        return held, self.to_device(scales if dtype == "int4" else scales[0], "float32"), sums

    def sync(self, outputs: Any) -> None:
        # On the CPU a call returns only when it is done.
        if self.on_gpu:
            tf.test.experimental.sync_devices()

    def compile(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.on_gpu:
            function = _placed(function, self.device)
        if self.settings.mode == "eager":
            return function
        jit = self.settings.mode == "compile"
        self.arguments = arguments
        if not (self.open_shapes and arguments):
            self.functions.append(tf.function(function, autograph=False, jit_compile=jit))
            return self.functions[-1]
        signature = tf.nest.map_structure(
            lambda x: tf.TensorSpec(self.open_shapes.get(id(x), x.shape), x.dtype), arguments
        )
        self.functions.append(tf.function(function, input_signature=signature, autograph=False))
        try:
            self.functions[-1].get_concrete_function()
        except (TypeError, ValueError) as error:
            raise Unsupported("a kernel needs to know its sizes") from error
        return self.functions[-1]

    def compile_in_place(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with tf.device(self.device):
            held = tuple(map(tf.Variable, arguments[2]))

        def forward(variables: Any, fixed: Any) -> Tensor:
            output, state = function(variables, fixed, held)
            for variable, new in zip(held, state, strict=True):
                if new is not variable:
                    variable.assign(new)
            return output

        compiled = self.compile(forward, *arguments[:2])
        return lambda variables, fixed, state: (compiled(variables, fixed), held)

    def copies(self, kernel: str) -> bool:
        if kernel == "dense_int4":
            return True
        if self.settings.mode != "compile":
            return False
        program = self.functions[-1].experimental_get_compiler_ir(*self.arguments)
        return copies_for(kernel, program(stage="optimized_hlo"))

    def line_profiler(self) -> LineProfiler:
        return _TensorFlowLineProfiler()

    def script(self, model: Model, use: Use) -> Script:
        return script(model, use, self.settings)

    def compilations(self) -> int:
        return sum(function.experimental_get_tracing_count() for function in self.functions)

    def record(self, program: Program) -> tuple[Tensor, Any]:
        # A row calls `record` for each new output gradient, and one trace serves them all.
        if program.function not in self.recorded:
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(program.variables)
                with tf.device(self.device if self.on_gpu else None):
                    output, _ = program.function(program.variables, program.fixed, program.state)

            # When traced, this function captures what the tape saved, and holds only backward ops.
            def backward(output_gradient: Tensor) -> Any:
                return _dense(tape.gradient(output, program.variables, output_gradient))

            self.recorded[program.function] = output, self.compile(backward)
        return self.recorded[program.function]  # type: ignore[no-any-return]

    def backward(self, program: Program, saved: Any) -> Callable[[], Any]:
        return partial(saved, program.output_gradient)

    def _gradients(self, program: Program) -> Callable[..., Any]:
        def step(variables: Any, fixed: Any, state: Any, output_gradient: Tensor) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(variables)
                output, state = program.function(variables, fixed, state)
            return output, _dense(tape.gradient(output, variables, output_gradient)), state

        return step

    def step(self, program: Program) -> Any:
        arguments = (program.variables, program.fixed, program.state, program.output_gradient)
        return self.compile(self._gradients(program), *arguments)

    def train(self, program: Program, optimizer: Optimizer) -> Callable[..., Any]:
        step = self._gradients(program)
        with tf.device(self.device):
            weights = tuple(map(tf.Variable, program.variables))
            update = (
                _adamw(optimizer, weights)
                if optimizer.name == "adamw"
                else _sgd(optimizer, weights)
            )

        def train(fixed: Any, state: Any, output_gradient: Tensor) -> Any:
            output, gradients, state = step(weights, fixed, state, output_gradient)
            update(gradients)
            return output, state

        compiled = self.compile(train, program.fixed, program.state, program.output_gradient)

        def call(variables: Any, *others: Any) -> Any:
            output, state = compiled(*others)
            return output, weights, state

        return call

    def feeder(self, feed: str, array: Any, dtype: str) -> Callable[[], Tensor]:
        if feed == "zero_copy":
            return lambda: tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        if feed == "in_place":
            raise Unsupported("TensorFlow's tensors cannot be written to")
        if feed == "pinned":
            raise Unsupported("TensorFlow does not expose page-locked memory")
        return partial(self.to_device, array, dtype)

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        device = self.device.lstrip("/")
        try:
            tf.config.experimental.reset_memory_stats(device)
        except (ValueError, tf.errors.OpError):
            # Without oneDNN, the CPU's allocator keeps no statistics.
            call()
            return None
        before = tf.config.experimental.get_memory_info(device)["current"]
        call()
        return int(tf.config.experimental.get_memory_info(device)["peak"] - before)

    def device_state(self) -> DeviceState | None:
        return (
            gpu_state(self.settings.device_index) if self.settings.device_kind == "cuda" else None
        )

    def profile_kernels(self, call: Callable[[], Any]) -> Iterable[KernelRun]:
        return kernel_runs(call, self.on_gpu)


def _gpu(settings: Settings) -> Any:
    """Return the target's physical GPU, or raise Unsupported if TensorFlow does not find it."""
    built = {
        "cuda": tf.test.is_built_with_cuda(),
        "rocm": tf.test.is_built_with_rocm(),
        "mps": sys.platform == "darwin",
    }
    gpus = tf.config.list_physical_devices("GPU") if built[settings.device_kind] else []
    if settings.device_index >= len(gpus):
        raise Unsupported(f"tensorflow {tf.__version__} finds no {settings.device} device")
    return gpus[settings.device_index]


def _placed(function: Callable[..., Any], device: str) -> Callable[..., Any]:
    """Wrap `function` to run on `device`. Otherwise an op with no GPU kernel runs on the CPU,
    whatever soft placement says."""

    def placed(*arguments: Any) -> Any:
        with tf.device(device):
            return function(*arguments)

    return placed


def _dense(gradients: Any) -> tuple[Tensor, ...]:
    """Make gradients dense. An embedding's comes as slices, where other frameworks fill a table."""
    return tuple(None if one is None else tf.convert_to_tensor(one) for one in gradients)


def _sgd(optimizer: Optimizer, weights: Any) -> Callable[[Any], None]:
    def update(gradients: Any) -> None:
        for weight, gradient in zip(weights, gradients, strict=True):
            rate = tf.constant(optimizer.learning_rate, weight.dtype)
            tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=rate, delta=gradient)

    return update


def _adamw(optimizer: Optimizer, weights: Any) -> Callable[[Any], None]:
    moments = [[tf.Variable(tf.zeros_like(weight)) for _ in range(2)] for weight in weights]
    steps = tf.Variable(0, dtype=tf.float64)
    dtype = weights[0].dtype
    beta1, beta2 = optimizer.betas
    constant = partial(tf.constant, dtype=dtype)

    def update(gradients: Any) -> None:
        count = steps.assign_add(1)
        power1, power2 = beta1**count, beta2**count
        # The fused kernel adds epsilon before it corrects the bias, not after.
        eps = tf.cast(optimizer.eps * tf.sqrt(1 - power2), dtype)
        power1, power2 = tf.cast(power1, dtype), tf.cast(power2, dtype)
        for weight, gradient, (mean, square) in zip(weights, gradients, moments, strict=True):
            weight.assign_sub(optimizer.learning_rate * optimizer.weight_decay * weight)
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=power1,
                beta2_power=power2,
                lr=constant(optimizer.learning_rate),
                beta1=constant(beta1),
                beta2=constant(beta2),
                epsilon=eps,
                grad=gradient,
            )

    return update
