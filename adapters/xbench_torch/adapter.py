"""The PyTorch adapter, which moves tensors, takes gradients, compiles and synchronizes."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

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
from xbench_nvml import gpu_state
from xbench_torch.arrays import TorchArrays
from xbench_torch.for_export import FlatModule, op_stacks
from xbench_torch.kernel_runs import kernel_runs
from xbench_torch.kernels import KERNELS
from xbench_torch.models import TorchFunction
from xbench_torch.packing import packed
from xbench_torch.scripts import script
from xbench_torch.source_lines import TorchLineProfiler

# The limit on compilations of one function. It exceeds the number of shapes in any `vary`, so that
# no call falls back to eager.
_MAX_COMPILATIONS = 1024
_MAX_GPU_CLOCK_HERTZ = 3e9


def _warm_up_vector_math() -> None:
    """Call each of MKL's vector math functions once, from one thread.

    MKL chooses each kernel at its first call. If several threads make that call, one may get a far
    less exact kernel (pytorch/pytorch#188792), and the row would be a mismatch.
    """
    names = "acos asin atan cos erf erfc erfinv exp log log2 log10 sin sqrt tan tanh"
    for dtype in (torch.float32, torch.float64):
        value = torch.full((1,), 0.5, dtype=dtype)
        for name in names.split():
            getattr(value, name)()


class TorchAdapter(Adapter):
    """Runs layers and the user's own code in PyTorch, eagerly or with torch.compile."""

    kernels = KERNELS
    strided = True
    index_dtype = "int64"
    function_model = TorchFunction
    arrays = TorchArrays
    dynamic: bool | None = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_gpu = self.runs_in_order = settings.device != "cpu"
        # A build for ROCm calls its GPUs cuda.
        self.kind = "cuda" if settings.device_kind == "rocm" else settings.device_kind
        self.device = f"{self.kind}:{settings.device_index}" if self.on_gpu else "cpu"
        self._grad = _grad_allowing_unused if settings.user_code else torch.autograd.grad
        if self.on_gpu:
            self.accelerator = _select_accelerator(self.kind, settings)
        torch.set_num_threads(settings.threads)
        with _flags_unlocked():
            torch.backends.cuda.matmul.allow_tf32 = settings.tf32
            torch.backends.cudnn.allow_tf32 = settings.tf32
            # JAX and TensorFlow autotune their convolutions too.
            torch.backends.cudnn.benchmark = True
            if settings.options:
                _apply_options(settings.options)
        if not self.on_gpu:
            _warm_up_vector_math()
        if settings.mode == "compile":
            if "1" in map(os.environ.get, ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")):
                raise Unsupported("TORCHDYNAMO_DISABLE or TORCH_COMPILE_DISABLE is set; unset it")
            # A backward that donates its buffers can run only once.
            torch._functorch.config.donated_buffer = False

    @classmethod
    def preload(cls, settings: Settings) -> None:
        # The first `autograd.grad` of a process imports this, and SymPy with it.
        import_module("torch.fx.experimental.symbolic_shapes")
        if settings.mode == "compile":
            import_module("torch._dynamo")
            import_module("torch._functorch.config")
            import_module("torch._inductor.compile_fx")

    def describe(self) -> dict[str, Any]:
        description = {
            "version": str(torch.__version__),
            "threads": torch.get_num_threads(),
            "tf32": self.kind == "cuda" and torch.backends.cuda.matmul.allow_tf32,
            "autotune": self.kind == "cuda" and torch.backends.cudnn.benchmark,
            "libraries": {"cpu kernels": torch.backends.cpu.get_cpu_capability()},
        }
        if self.kind in ("cuda", "xpu"):
            description["device_name"] = self.accelerator.get_device_name()
        if self.kind == "cuda":
            toolkit = (
                {"rocm": torch.version.hip} if torch.version.hip else {"cuda": torch.version.cuda}
            )
            description["libraries"] = {**toolkit, "cudnn": str(torch.backends.cudnn.version())}
        return description

    def begin(self, dtype: str) -> None:
        self.dtype = dtype
        self.dynamic = False
        if self.settings.user_code:  # A race changes both of these settings.
            torch.set_grad_enabled(True)
            torch.set_default_dtype(torch.float32)
        if self.settings.mode == "compile":
            # After eight shapes of one function, torch.compile would fall back to eager.
            torch.compiler.reset()

    def vary(self, shapes: Any) -> bool:
        if self.settings.mode == "compile":
            self.dynamic = {"true": True, "false": False}.get(
                self.settings.options.get("dynamic", "")
            )
            limits = torch._dynamo.config
            limits.recompile_limit = limits.accumulated_recompile_limit = _MAX_COMPILATIONS
        return True

    def to_device(self, array: Any, dtype: str) -> Tensor:
        return torch.from_numpy(array).to(self.device, getattr(torch, dtype), copy=True)

    def overwrite(self, tensor: Tensor, array: Any, dtype: str) -> Tensor:
        with torch.no_grad():
            return tensor.copy_(torch.from_numpy(array))

    def to_host(self, tensor: Tensor) -> Any:
        tensor = tensor.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()

    def shares_memory(self, first: Tensor, second: Tensor) -> bool:
        return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())

    def dtype_of(self, tensor: Tensor) -> str:
        return str(tensor.dtype).removeprefix("torch.")

    def device_of(self, tensor: Tensor) -> str:
        found = tensor.device
        kind = self.settings.device_kind if found.type == self.kind else found.type
        return kind if found.index is None else f"{kind}:{found.index}"

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor.to(getattr(torch, dtype))

    def variable(self, tensor: Tensor) -> Tensor:
        return tensor.detach().requires_grad_()

    def weight(self, tensor: Tensor) -> Tensor:
        # A CUDA graph copies its other inputs on each replay. A module's parameters are marked too.
        if self.settings.mode == "compile":
            torch._dynamo.mark_static_address(tensor, guard=False)
        return tensor

    def pack(self, weights: Quantized) -> Any:
        return packed(weights, self.settings.mode, self.dtype)

    def sync(self, outputs: Any) -> None:
        if self.on_gpu:
            self.accelerator.synchronize()

    def compile(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.settings.mode == "eager":
            return function
        mode = self.settings.options.get("compile_mode")
        return torch.compile(
            function, fullgraph=not self.settings.user_code, dynamic=self.dynamic, mode=mode
        )

    def compile_in_place(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # Servers also decode in inference mode, which skips autograd's work on views and writes.
        eager = self.settings.mode == "eager"
        return torch.inference_mode()(function) if eager else self.compile(function)

    def compilations(self) -> int:
        if self.settings.mode == "eager":
            return 0
        return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])

    def record(self, program: Program) -> tuple[Tensor, Tensor]:
        output, _ = self.compile(program.function)(program.variables, program.fixed, program.state)
        return output, output

    def backward(self, program: Program, saved: Tensor) -> Callable[[], Any]:
        arguments = saved, program.variables, program.output_gradient
        return partial(self._grad, *arguments, retain_graph=True)

    def step(self, program: Program) -> Callable[..., Any]:
        function = self.compile(program.function)
        grad = self._grad

        def step(variables: Any, fixed: Any, state: Any, output_gradient: Tensor) -> Any:
            output, state = function(variables, fixed, state)
            return output, grad(output, variables, output_gradient), state

        return step

    def train(self, program: Program, optimizer: Optimizer) -> Callable[..., Any]:
        function = self.compile(program.function)
        if optimizer.name == "sgd":
            updater = torch.optim.SGD(program.variables, optimizer.learning_rate)
        else:
            updater = torch.optim.AdamW(
                program.variables,
                optimizer.learning_rate,
                optimizer.betas,
                optimizer.eps,
                optimizer.weight_decay,
                fused=True,
            )

        def train(variables: Any, fixed: Any, state: Any, output_gradient: Tensor) -> Any:
            output, state = function(variables, fixed, state)
            output.backward(output_gradient)
            updater.step()
            updater.zero_grad()
            return output, variables, state

        return train

    def feeder(self, feed: str, array: Any, dtype: str) -> Callable[[], Tensor]:
        if feed == "zero_copy":
            return partial(torch.from_numpy, array)
        if feed == "in_place":
            tensor = self.to_device(array, dtype)
            return lambda: tensor.copy_(torch.from_numpy(array))
        if feed == "pinned":
            if self.kind == "mps":
                raise Unsupported("Apple's GPUs share the host's memory")
            staging = torch.from_numpy(array).to(getattr(torch, dtype)).pin_memory()
            return lambda: staging.copy_(torch.from_numpy(array)).to(self.device, non_blocking=True)
        return partial(self.to_device, array, dtype)

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        if self.kind in ("cpu", "mps"):  # torch counts no peak on these devices.
            call()
            return None
        self.accelerator.reset_peak_memory_stats()
        before = self.accelerator.memory_allocated()
        call()
        return int(self.accelerator.max_memory_allocated() - before)

    def device_seconds(self, queue: Callable[[], Any], lead_seconds: float) -> float:
        start, end = (self.accelerator.Event(enable_timing=True) for _ in range(2))
        if self.kind == "cuda":
            torch.cuda._sleep(int(lead_seconds * _MAX_GPU_CLOCK_HERTZ))
        start.record()
        queue()
        end.record()
        self.accelerator.synchronize()
        return float(start.elapsed_time(end) / 1000)

    def device_state(self) -> DeviceState | None:
        return gpu_state(self.settings.device_index) if self.kind == "cuda" else None

    def profile_kernels(self, call: Callable[[], Any]) -> Iterable[KernelRun] | None:
        return None if self.kind == "mps" else kernel_runs(call, self.kind)

    def line_profiler(self) -> TorchLineProfiler:
        return TorchLineProfiler(self.kind)

    def script(self, model: Model, use: Use) -> Script:
        return script(model, use, self.settings, self.device)

    def begin_caller(self, callers: int) -> None:
        # Each thread has its own autograd mode, and would start its own pool on every core.
        torch.set_grad_enabled(False)
        torch.set_num_threads(max(self.settings.threads // callers, 1))

    def exportable(self, code: Any, function: Callable[..., Any]) -> FlatModule:
        return FlatModule(code, function)

    def op_stacks(self, model: Any, inputs: Sequence[Any]) -> dict[str, list[Frame]]:
        return op_stacks(model, inputs)


def _select_accelerator(kind: str, settings: Settings) -> Any:
    """Make the target's device the current one, and return its module, such as `torch.cuda`."""
    module = getattr(torch, kind)
    built = settings.device_kind != "rocm" or torch.version.hip
    if not (built and module.is_available() and settings.device_index < module.device_count()):
        raise Unsupported(f"torch {torch.__version__} finds no {settings.device} device")
    if kind != "mps":
        module.set_device(settings.device_index)
    return module


def _flags_unlocked() -> Any:
    """Return a context in which torch's back-end flags can be set. The user's code may import
    torch's testing tools, which lock the flags."""
    return torch.backends.__allow_nonbracketed_mutation()


def _apply_options(options: Mapping[str, str]) -> None:
    torch.backends.mkldnn.enabled = options.get("onednn") != "false"
    # These switches are in `torch.backends.cuda`, but also apply to the CPU.
    switches = torch.backends.cuda
    backend = options.get("attention_backend", "auto")
    switches.enable_flash_sdp(backend in ("auto", "flash"))
    switches.enable_math_sdp(backend in ("auto", "math"))
    switches.enable_mem_efficient_sdp(backend in ("auto", "efficient"))
    switches.enable_cudnn_sdp(backend in ("auto", "cudnn"))


def _grad_allowing_unused(
    output: Any, variables: Any, gradient: Any, retain_graph: bool = False
) -> Any:
    """Run `torch.autograd.grad`, giving None for each variable that no output depends on."""
    if type(output) is tuple:
        gradient = [dy for y, dy in zip(output, gradient, strict=True) if y.requires_grad]
        output = [y for y in output if y.requires_grad]
    if not (output if type(output) is list else output.requires_grad):
        return (None,) * len(variables)
    return torch.autograd.grad(output, variables, gradient, retain_graph, allow_unused=True)
