"""How PyTorch moves, differentiates, compiles and waits."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from xbench.plugin import Adapter, KernelRun, Optimizer, Program, Quantized, Settings, Unsupported
from xbench_torch.kernel_runs import kernel_runs
from xbench_torch.kernels import KERNELS
from xbench_torch.models import TorchFunction
from xbench_torch.packing import packed

# Of one function. More than a `vary` has shapes, so that no call falls back to eager.
_MOST_COMPILATIONS = 1024


class TorchAdapter(Adapter):
    kernels = KERNELS
    strided = True
    index_dtype = "int64"
    function_model = TorchFunction
    dynamic: bool | None = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_gpu = settings.device == "cuda"
        self._grad = _any_gradients if settings.user_code else torch.autograd.grad
        if self.on_gpu and not torch.cuda.is_available():
            raise Unsupported(f"torch {torch.__version__} finds no CUDA device")
        torch.set_num_threads(settings.threads)
        torch.backends.cuda.matmul.allow_tf32 = settings.tf32
        torch.backends.cudnn.allow_tf32 = settings.tf32
        # JAX and TensorFlow autotune their convolutions too.
        torch.backends.cudnn.benchmark = True
        if settings.options:
            _put_in_force(settings.options)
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
            "tf32": self.on_gpu and torch.backends.cuda.matmul.allow_tf32,
            "autotune": self.on_gpu and torch.backends.cudnn.benchmark,
            "libraries": {"cpu kernels": torch.backends.cpu.get_cpu_capability()},
        }
        if self.on_gpu:
            description["device_name"] = torch.cuda.get_device_name()
            cudnn = str(torch.backends.cudnn.version())
            description["libraries"] = {"cuda": torch.version.cuda, "cudnn": cudnn}
        return description

    def begin(self, dtype: str) -> None:
        self.dtype, self.dynamic = dtype, False
        if self.settings.user_code:  # a race changes both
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
            limits.recompile_limit = limits.accumulated_recompile_limit = _MOST_COMPILATIONS
        return True

    def to_device(self, array: Any, dtype: str) -> Tensor:
        return torch.from_numpy(array).to(self.settings.device, getattr(torch, dtype), copy=True)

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
        return str(tensor.device.type)

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor.to(getattr(torch, dtype))

    def variable(self, tensor: Tensor) -> Tensor:
        return tensor.detach().requires_grad_()

    def pack(self, weights: Quantized) -> Any:
        return packed(weights, self.settings.mode, self.dtype)

    def sync(self, outputs: Any) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def compile(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.settings.mode == "eager":
            return function
        mode = self.settings.options.get("compile_mode")
        return torch.compile(
            function, fullgraph=not self.settings.user_code, dynamic=self.dynamic, mode=mode
        )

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
        function, grad = self.compile(program.function), self._grad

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
            staging = torch.from_numpy(array).to(getattr(torch, dtype)).pin_memory()
            return lambda: staging.copy_(torch.from_numpy(array)).to("cuda", non_blocking=True)
        return partial(self.to_device, array, dtype)

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        if not self.on_gpu:
            call()
            return None
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return int(torch.cuda.max_memory_allocated() - before)

    def profile_kernels(self, call: Callable[[], Any]) -> Iterable[KernelRun]:
        return kernel_runs(call, self.on_gpu)


def _put_in_force(options: Mapping[str, str]) -> None:
    torch.backends.mkldnn.enabled = options.get("onednn") != "false"
    # Whatever their module is called, these also hold on the CPU.
    backend, switches = options.get("attention_backend", "auto"), torch.backends.cuda
    switches.enable_flash_sdp(backend in ("auto", "flash"))
    switches.enable_math_sdp(backend in ("auto", "math"))
    switches.enable_mem_efficient_sdp(backend in ("auto", "efficient"))
    switches.enable_cudnn_sdp(backend in ("auto", "cudnn"))


def _any_gradients(output: Any, variables: Any, gradient: Any, retain_graph: bool = False) -> Any:
    """None for a variable that no output depends on."""
    if type(output) is tuple:
        gradient = [dy for y, dy in zip(output, gradient, strict=True) if y.requires_grad]
        output = [y for y in output if y.requires_grad]
    if not (output if type(output) is list else output.requires_grad):
        return (None,) * len(variables)
    return torch.autograd.grad(output, variables, gradient, retain_graph, allow_unused=True)
