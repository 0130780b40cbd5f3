"""The JAX adapter, which moves arrays, takes gradients, compiles and synchronizes."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from xbench.plugin import (
    Adapter,
    DeviceState,
    Frame,
    KernelRun,
    Model,
    Optimizer,
    Program,
    Quantized,
    Script,
    Settings,
    Unsupported,
    Use,
)
from xbench_jax.arrays import JaxArrays
from xbench_jax.choices import KEEP_SOURCES, xla_flags
from xbench_jax.functions import JaxFunction
from xbench_jax.kernel_runs import kernel_runs
from xbench_jax.kernels import KERNELS
from xbench_jax.scripts import script
from xbench_jax.source_lines import JaxLineProfiler, keep_sources
from xbench_nvml import gpu_state
from xbench_xla import copies_for

_WEIGHT_AXES = {
    "conv1d": (2, 1, 0),
    "conv2d": (2, 3, 1, 0),
    "conv3d": (2, 3, 4, 1, 0),
    "conv_transpose1d": (2, 0, 1),
    "conv_transpose2d": (2, 3, 0, 1),
    "conv_transpose3d": (2, 3, 4, 0, 1),
    "dense": (1, 0),
    "lstm": (1, 0),
    "rnn": (1, 0),
    "gru": (1, 0),
}


# These op names are left out of `op_stacks`, as an error message may use them as plain words.
_ENGLISH_WORDS = ("add", "and", "or", "not", "max", "min", "log")


class JaxAdapter(Adapter):
    """Runs layers and the user's own code in JAX, with jax.jit or eagerly."""

    kernels = KERNELS
    function_model = JaxFunction
    arrays = JaxArrays

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_gpu = self.runs_in_order = settings.device != "cpu"
        self.compiles_ahead = settings.mode == "compile" and not self.on_gpu
        if settings.options:  # XLA reads its flags when the first device starts.
            flags = [os.environ.get("XLA_FLAGS", ""), *xla_flags(settings.options)]
            os.environ["XLA_FLAGS"] = " ".join(flags).strip()
        if os.environ.get(KEEP_SOURCES):
            keep_sources()
        try:
            self.device = jax.devices(settings.device_kind)[settings.device_index]
        except (RuntimeError, AssertionError, IndexError) as error:
            raise Unsupported(f"jax {jax.__version__} finds no {settings.device} device") from error
        if self.on_gpu:
            jax.config.update("jax_default_device", self.device)
            precision = "tensorfloat32" if settings.tf32 else "highest"
            jax.config.update("jax_default_matmul_precision", precision)
        self.compiled: Any = None
        self.uncompiled: Any = None
        self.varies = False
        # A row calls `record` for each new output gradient, and reuses these compiled passes.
        self.passes: dict[Any, Any] = {}
        self.compile_count = 0
        jax.monitoring.register_event_duration_secs_listener(self._count_compilation)

    def _count_compilation(self, event: str, seconds: float, **details: Any) -> None:
        self.compile_count += event.endswith("backend_compile_duration")

    def op_stacks(self, model: Any, inputs: Any) -> dict[str, list[Frame]]:
        with jax.disable_jit():
            equations = jax.make_jaxpr(model)(*inputs).eqns
        return {
            one.primitive.name: [
                Frame(frame.file_name, frame.line_num, frame.function_name.rpartition(".")[2])
                for frame in reversed(one.source_info.traceback.frames)
            ]
            for one in reversed(equations)
            if one.source_info.traceback and one.primitive.name not in _ENGLISH_WORDS
        }

    def describe(self) -> dict[str, Any]:
        description = {
            "version": jax.__version__,
            "tf32": self.on_gpu and jax.config.jax_default_matmul_precision != "highest",
            "autotune": self.on_gpu,
            "libraries": {"jaxlib": version("jaxlib")},
        }
        if self.on_gpu:
            description["device_name"] = self.device.device_kind
        return description

    def begin(self, dtype: str) -> None:
        self.compiled, self.uncompiled, self.passes = None, None, {}
        self.varies = False
        # If left on, 64-bit mode would also make dropout draw its random numbers in float64.
        jax.config.update("jax_enable_x64", dtype == "float64")
        # JAX keeps every program that it has compiled, and a sweep has thousands.
        if self.compile_count > 100:
            self.compile_count = 0
            jax.clear_caches()

    def vary(self, shapes: Any) -> bool:
        self.varies = True
        return True

    def weight_axes(self, op: str, weight: str) -> tuple[int, ...] | None:
        if (op, weight) == ("attention", "key_cache"):
            return (0, 2, 1)
        return _WEIGHT_AXES.get(op) if weight.startswith("weight") else None

    def to_device(self, array: Any, dtype: str) -> Array:
        # JAX may adopt an array's memory, so on the CPU it gets one of its own.
        array = array.astype(jnp.dtype(dtype), copy=not self.on_gpu)
        return jax.device_put(array, self.device)

    def to_host(self, tensor: Array) -> Any:
        return np.asarray(tensor, np.float32 if tensor.dtype == jnp.bfloat16 else None)

    def shares_memory(self, first: Array, second: Array) -> bool:
        return bool(first.unsafe_buffer_pointer() == second.unsafe_buffer_pointer())

    def dtype_of(self, tensor: Array) -> str:
        return str(tensor.dtype)

    def device_of(self, tensor: Array) -> str:
        return self.settings.device if tensor.device == self.device else str(tensor.device).lower()

    def cast(self, tensor: Array, dtype: str) -> Array:
        return tensor.astype(dtype)

    def random_key(self, seed: int) -> Array:
        return jax.device_put(jax.random.key(seed), self.device)

    def pack(self, weights: Quantized) -> Any:
        op, _, dtype = weights.kernel.partition("_")
        integers = weights.integers.transpose(_WEIGHT_AXES[op])
        if dtype == "int4":
            # Two values go in each byte, as a compiled program may refuse JAX's own int4.
            nibbles = (integers + 8).astype(np.uint8)
            pairs = self.to_device(nibbles[::2] | nibbles[1::2] << 4, "uint8")
            return pairs, self.to_device(weights.scales.T, "float32")
        sums = weights.integers.reshape(len(weights.scales), -1).sum(1)
        scales = self.to_device(weights.scales[:, 0], "float32")
        return self.to_device(integers, "int8"), scales, self.to_device(sums, "int32")

    def sync(self, outputs: Any) -> None:
        jax.block_until_ready(outputs)

    def compile(self, function: Callable[..., Any], *arguments: Any, donate: Any = ()) -> Any:
        jitted = jax.jit(function, donate_argnums=donate)
        if self.settings.mode == "eager" or self.varies:
            self.uncompiled = partial(jitted.lower, *arguments)
            return function if self.settings.mode == "eager" else jitted
        self.compiled = jitted.lower(*arguments).compile()
        return self.compiled

    def compile_in_place(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.compile(function, *arguments, donate=(2,))

    def copies(self, kernel: str) -> bool:
        eager = self.settings.mode == "eager"
        if kernel == "dense_int4" or (eager and kernel == "cached_attention"):
            return True
        compiled = self.compiled or self.uncompiled().compile()
        return copies_for(kernel, compiled.as_text())

    def compilations(self) -> int:
        return self.compile_count

    def record(self, program: Program) -> tuple[Array, Any]:
        def record(variables: Any, fixed: Any, state: Any) -> Any:
            return jax.vjp(lambda v: program.function(v, fixed, state)[0], variables)

        arguments = (program.variables, program.fixed, program.state)
        output, pullback = self._compiled_pass(program, record, arguments)(*arguments)
        return output, pullback

    def backward(self, program: Program, saved: Any) -> Callable[[], Any]:
        # The pullback is an argument, so that what forward saved is not compiled in.
        def backward(pullback: Any, output_gradient: Array) -> Any:
            return pullback(output_gradient)[0]

        arguments = (saved, program.output_gradient)
        return partial(self._compiled_pass(program, backward, arguments), *arguments)

    def _compiled_pass(self, program: Program, function: Callable[..., Any], arguments: Any) -> Any:
        """Compile a program's forward or backward pass, once per row."""
        key = (program.function, function.__name__)
        if key not in self.passes:
            self.passes[key] = self.compile(function, *arguments)
        return self.passes[key]

    def _gradients(self, program: Program) -> Callable[..., Any]:
        def step(variables: Any, fixed: Any, state: Any, output_gradient: Array) -> Any:
            output, pullback, state = jax.vjp(
                lambda v: program.function(v, fixed, state), variables, has_aux=True
            )
            return output, pullback(output_gradient)[0], state

        return step

    def step(self, program: Program) -> Any:
        arguments = (program.variables, program.fixed, program.state, program.output_gradient)
        return self.compile(self._gradients(program), *arguments)

    def train(self, program: Program, optimizer: Optimizer) -> Callable[..., Any]:
        step = self._gradients(program)
        update = _adamw if optimizer.name == "adamw" else _sgd
        moments: Any = ()
        if optimizer.name == "adamw":
            zeros = [tuple(map(jnp.zeros_like, program.variables)) for _ in range(2)]
            # The step count is a float, as eager mode would compile `**` anew for each integer.
            moments = jax.device_put((jnp.zeros((), float), *zeros), self.device)

        def train(variables: Any, moments: Any, fixed: Any, state: Any, dy: Array) -> Any:
            output, gradients, state = step(variables, fixed, state, dy)
            return output, *update(optimizer, variables, gradients, moments), state

        others = (program.fixed, program.state, program.output_gradient)
        compiled = self.compile(train, program.variables, moments, *others, donate=(0, 1))

        def call(variables: Any, *others: Any) -> Any:
            nonlocal moments
            output, variables, moments, state = compiled(variables, moments, *others)
            return output, variables, state

        return call

    def feeder(self, feed: str, array: Any, dtype: str) -> Callable[[], Array]:
        if feed == "zero_copy":
            return partial(jax.device_put, array, self.device, may_alias=True)
        if feed == "in_place":
            raise Unsupported("JAX's arrays cannot be written to")
        if feed == "pinned":
            staging = jax.sharding.SingleDeviceSharding(self.device, memory_kind="pinned_host")
            on_device = jax.sharding.SingleDeviceSharding(self.device, memory_kind="device")
            host_dtype = jnp.dtype(dtype)
            return lambda: jax.device_put(
                jax.device_put(array.astype(host_dtype, copy=False), staging), on_device
            )
        return partial(self.to_device, array, dtype)

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        # The allocator's own peak cannot be reset, but a compiled program knows what it needs.
        call()
        memory = self.compiled and self.compiled.memory_analysis()
        if not memory:
            return None
        held = memory.temp_size_in_bytes + memory.output_size_in_bytes
        return int(held - memory.alias_size_in_bytes)

    def device_state(self) -> DeviceState | None:
        return (
            gpu_state(self.settings.device_index) if self.settings.device_kind == "cuda" else None
        )

    def profile_kernels(self, call: Callable[[], Any]) -> Iterable[KernelRun]:
        return kernel_runs(call, self.compiled.as_text() if self.compiled else "")

    def line_profiler(self) -> JaxLineProfiler:
        return JaxLineProfiler()

    def script(self, model: Model, use: Use) -> Script:
        return script(model, use, self.settings, jax.config.jax_enable_x64)


def _sgd(optimizer: Optimizer, weights: Any, gradients: Any, moments: Any) -> Any:
    rate = optimizer.learning_rate
    return jax.tree.map(lambda w, g: w - rate * g, weights, gradients), moments


def _adamw(optimizer: Optimizer, weights: Any, gradients: Any, moments: Any) -> Any:
    (beta1, beta2), (count, means, squares) = optimizer.betas, moments
    count += 1
    means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, gradients)
    squares = jax.tree.map(lambda s, g: beta2 * s + (1 - beta2) * g * g, squares, gradients)

    def updated(weight: Array, mean: Array, square: Array) -> Array:
        denominator = jnp.sqrt(square / (1 - beta2**count)) + optimizer.eps
        change = mean / (1 - beta1**count) / denominator + optimizer.weight_decay * weight
        return (weight - optimizer.learning_rate * change).astype(weight.dtype)

    return jax.tree.map(updated, weights, means, squares), (count, means, squares)
