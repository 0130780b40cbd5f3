"""Reports each call of a torch model's modules to `xbench.profile`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from xbench.plugin import Probe, Recorder
from xbench_torch.profiling_autograd import AutogradHooks, NodeOwners, tensors_in
from xbench_torch.profiling_parts import parts_reported

# `Module.__call__` defers to this attribute, which `Module.compile` sets. Forward hooks would
# turn off the transformer's fused path, follow the model into copies, and miss an interrupt.
_CALL_SLOT = "_compiled_call_impl"
_DEVICES = ("cpu", "cuda", "mps", "xpu")
_EAGER_ADVICE = (
    "compiled code does not call its modules one by one; profile and call the eager model"
)
_RAN_COMPILED = f"the model ran under torch.compile, and {_EAGER_ADVICE}"


class TorchProbe(Probe):
    """Lists a torch model's modules, and reports their forward and backward work to a recorder."""

    framework = "torch"
    _device = torch.device("cpu")

    def obstacle(self) -> str | None:
        for path, module in self.model.named_modules():
            name = f"the module {path!r}" if path else "the model"
            if isinstance(vars(module).get(_CALL_SLOT), _ProfiledModuleCall):
                return f"{name} is already being profiled; end that profile first"
            if compiler := _compiler_of(module):
                return f"{name} is compiled by {compiler}, and {_EAGER_ADVICE}"
            if isinstance(module, torch.nn.DataParallel) and len(module.device_ids) > 1:
                return f"{name} runs copies of itself at once; profile and call its `.module`"
        devices = self._devices()
        if len(devices) > 1 or any(device.type not in _DEVICES for device in devices):
            return (
                f"the model is on {' and '.join(sorted(map(str, devices)))}, which one clock "
                f"cannot follow; move it to one device ({', '.join(_DEVICES)})"
            )
        return None

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        return list(module.named_children())

    def samples(self, inputs: Any) -> int | None:
        tensors = (tensor for tensor in tensors_in(inputs) if tensor.dim())
        return next((int(tensor.size(0)) for tensor in tensors), None)

    def parameters(self, module: Any) -> int:
        ready = (p for p in module.parameters() if not torch.nn.parameter.is_lazy(p))
        return sum(parameter.numel() for parameter in ready if parameter.requires_grad)

    def sync(self) -> None:
        if self._device.type != "cpu":
            torch.get_device_module(self._device).synchronize(*self._device_argument())
        elif torch.cuda.is_initialized():
            # The model may have no weights, or may have moved since the block began.
            torch.cuda.synchronize()

    @contextmanager
    def attached(self, recorder: Recorder) -> Iterator[None]:
        self._device = next(iter(self._devices()), self._device)
        gradients = AutogradHooks(recorder)
        owners = NodeOwners(gradients)
        watched = [_ProfiledModuleCall(module, recorder, owners) for module in self.model.modules()]
        try:
            for wrapper in watched:
                vars(wrapper.module)[_CALL_SLOT] = wrapper
            with parts_reported(recorder):
                yield
        finally:
            gradients.release()
            intact = [wrapper.remove() for wrapper in watched]
        if not all(intact):
            recorder.refuse(_RAN_COMPILED)

    def _devices(self) -> set[Any]:
        return {tensor.device for tensor in chain(self.model.parameters(), self.model.buffers())}

    def _device_argument(self) -> tuple[Any, ...]:
        return () if self._device.type == "mps" else (self._device,)


class _ProfiledModuleCall:
    """Replaces one module's call while it is profiled, and reports each call to the recorder."""

    def __init__(self, module: Any, recorder: Recorder, owners: NodeOwners) -> None:
        self.module = module
        self._recorder = recorder
        self._owners = owners
        self._slot_was_set = _CALL_SLOT in vars(module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Where Dynamo gives up on this frame, it still compiles those below.
        if torch.compiler.is_compiling() or torch._C._dynamo.eval_frame.get_eval_frame_callback():
            self._recorder.refuse(_RAN_COMPILED)
        in_backward = torch._C._current_graph_task_id() != -1
        span = self._recorder.enter(self.module, (args, kwargs), in_backward)
        if span is None:
            return self.module._call_impl(*args, **kwargs)
        output = None
        self._owners.open(span)
        try:
            output = self.module._call_impl(*args, **kwargs)
        finally:
            self._recorder.leave(span, output)
            # A result may also be written into an input, or kept as an auxiliary loss.
            kept = (value for value in vars(self.module).values() if torch.is_tensor(value))
            self._owners.close(chain((output, args), kept))
        return output

    def __reduce__(self) -> tuple[Any, ...]:
        """Become None in a copy or a pickle of the module, as if it had never been profiled."""
        return type(None), ()

    def remove(self) -> bool:
        """Restore the module's own call. Return False if `Module.compile` has replaced it since."""
        attributes = vars(self.module)
        if attributes.get(_CALL_SLOT) is not self:
            return False
        if self._slot_was_set:
            attributes[_CALL_SLOT] = None
        else:
            del attributes[_CALL_SLOT]
        return True


def _compiler_of(module: Any) -> str | None:
    """Return the name of the compiler that has compiled `module`, or None if it runs eagerly."""
    if isinstance(module, torch.jit.ScriptModule):
        return "TorchScript"
    forward = module.forward
    # `torch.compiler.disable` wraps a function in the same way.
    wrapped = hasattr(forward, "_torchdynamo_orig_callable")
    compiled = wrapped and not getattr(forward, "_torchdynamo_disable", False)
    return "torch.compile" if compiled or getattr(module, _CALL_SLOT) is not None else None
