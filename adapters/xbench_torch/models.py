"""A function of torch's tensors, or a torch.nn.Module, in a race."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from xbench.plugin import Bound, Model, ModelWeight, Use, Watcher
from xbench_torch.arrays import numpy_values

# The argument that sets a function's dropout: its name, and its position.
_RATES = {
    "scaled_dot_product_attention": ("dropout_p", 4),
    "multi_head_attention_forward": ("dropout_p", 10),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), ("dropout", 5)),
}
# torch's own functions. A custom op such as `fused_add_dropout` does more than to drop.
_DROPOUT = re.compile(r"(feature_)?(alpha_)?dropout([123]d|_)?(\.default)?")
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_RECURRENT = re.compile(r"(weight|bias)_(ih|hh)(?:_l(\d+))?(_reverse)?")
_PROJECTIONS = {"in_proj": (0, 1, 2), "q_proj": (0,), "k_proj": (1,), "v_proj": (2,)}
_CHECKPOINT_START = "_checkpoint_without_reentrant_generator"
_OF_A_NORM = ("weight", "bias", "running_mean", "running_var")
# A module, the name of one of its buffers, that buffer, and a copy of it.
_Buffer = tuple[Any, str, Any, Any]


class _WithoutDropout(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if _DROPOUT.fullmatch(name):
            return args[0] if args else kwargs["input"]
        if name in _RATES:
            key, position = _RATES[name]
            if len(args) > position:
                args = (*args[:position], 0.0, *args[position + 1 :])
            elif key in kwargs:
                kwargs = {**kwargs, key: 0.0}
        return function(*args, **kwargs)


@contextmanager
def _without_dropout() -> Iterator[None]:
    """A checkpointed function runs again in backward, where it must drop nothing either."""

    def also_later(start: Callable[..., Any]) -> Callable[..., Any]:
        return lambda function, *args, **kwargs: start(
            _within(_WithoutDropout, function), *args, **kwargs
        )

    starts = (checkpoint.CheckpointFunction, "apply"), (checkpoint, _CHECKPOINT_START)
    with ExitStack() as undo:
        for holder, name in starts:
            undo.enter_context(patch.object(holder, name, also_later(getattr(holder, name))))
        undo.enter_context(_WithoutDropout())
        yield


class TorchFunction(Model):
    strided = True

    @classmethod
    def seed(cls, seed: int) -> None:
        torch.manual_seed(seed)

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        return Bound(self._in_context(self.code, adapter, use))

    def _in_context(self, call: Callable[..., Any], adapter: Any, use: Use) -> Callable[..., Any]:
        # Set for the process, so that a timed call does not pay for entering `no_grad`.
        torch.set_grad_enabled(use.gradients)
        if use.dtype.startswith("mixed_"):
            narrow = getattr(torch, use.dtype.removeprefix("mixed_"))
            call = _within(partial(torch.autocast, adapter.kind, narrow), call)
        if use.dropout:
            return call
        # torch.compile follows a mode, but it cannot follow the patching of a module.
        is_eager = adapter.settings.mode == "eager"
        return _within(_without_dropout if is_eager else _WithoutDropout, call)


def _within(context: Callable[[], AbstractContextManager[Any]], call: Any) -> Callable[..., Any]:
    def within(*args: Any, **kwargs: Any) -> Any:
        with context():
            return call(*args, **kwargs)

    return within


class TorchModule(TorchFunction):
    framework = "torch"
    holds_modes = True
    unbiased_variance = True

    def __init__(self, code: Any) -> None:
        super().__init__(code)
        self.training = code.training
        self._modes = {module: module.training for module in code.modules()}
        # Each buffer as it was before any call. `bind` gives floating point its values itself.
        self._first_buffers: list[_Buffer] = []

    def state_holder(self) -> Any:
        return self.code

    def signature(self) -> Callable[..., Any]:
        forward: Callable[..., Any] = getattr(self.code, "_orig_mod", self.code).forward
        return forward

    def build(self, args: Any, kwargs: Any) -> None:
        if any(map(nn.parameter.is_lazy, self.code.parameters())):
            with torch.no_grad():
                self.code(*args, **kwargs)

    def _tensors(self) -> dict[str, Any]:
        named = chain(self.code.named_parameters(), self.code.named_buffers())
        return {
            name: tensor
            for name, tensor in named
            if tensor.is_floating_point() and tensor.layout == torch.strided
        }

    def weights(self) -> Sequence[ModelWeight]:
        return list(self._weights.values())

    @cached_property
    def _weights(self) -> dict[str, ModelWeight]:
        found = {}
        for name, tensor in self._tensors().items():
            path, _, own = name.rpartition(".")
            dtype = str(tensor.dtype).removeprefix("torch.")
            plain = ModelWeight(name, _path(path), tuple(tensor.shape), dtype, tensor.requires_grad)
            module = self._by_name[path]
            weight = _laid_out(plain, module, own)
            found[name] = replace(weight, buffer=self._is_buffer(weight, module, own))
        return found

    @cached_property
    def _by_name(self) -> dict[str, Any]:
        return dict(self.code.named_modules(remove_duplicate=False))

    def _is_buffer(self, weight: ModelWeight, module: Any, name: str) -> bool:
        if name in module._buffers:
            # A frozen batch norm holds its weight and bias as buffers too.
            return not (name in _OF_A_NORM and "running_var" in module._buffers)
        # People also keep masks and tables as parameters that have no gradient.
        of_a_layer = weight.role != "other" or (name in _OF_A_NORM and len(weight.shape) == 1)
        return not (weight.trainable or of_a_layer) and self._has_trainable

    @cached_property
    def _has_trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.code.parameters())

    def read(self, name: str) -> Any:
        owner, _, own = name.rpartition(".")
        return numpy_values(getattr(self._by_name[owner], own))

    def bind(self, adapter: Any, values: Callable[[str], Any], use: Use) -> Bound:
        module = dict(self._modules())[use.module]
        self._first_buffers = self._first_buffers or _buffers_of(self.code)
        _put_back(self._first_buffers)
        inside = {id(tensor) for tensor in chain(module.parameters(), module.buffers())}
        named = self._tensors().items()
        tensors = {name: t for name, t in named if id(t) in inside and name in self._weights}
        wanted = "float32" if use.dtype.startswith("mixed_") else use.dtype
        module.to(adapter.device)
        for name, tensor in tensors.items():
            # A model that mixes dtypes keeps its mix, unless another dtype is asked for.
            dtype = self._weights[name].dtype if wanted == self._usual_dtype else wanted
            new = adapter.to_device(values(name), dtype)
            if adapter.settings.layout == "channels_last" and new.dim() == 4:
                new = new.contiguous(memory_format=torch.channels_last)
            if tensor.is_leaf:
                tensor.grad = None
            tensor.data = new
        for part in module.modules():
            part.training = use.training and self._modes.get(part, True)
            # cuDNN would copy the new weights into one buffer on every call.
            if isinstance(part, nn.RNNBase):
                part.flatten_parameters()
        call = _on_copies(module) if use.module and use.gradients else module
        call = _within(partial(self._watched, use.watcher), call) if use.watcher else call
        weights = {name: t for name, t in tensors.items() if t.requires_grad and use.gradients}
        return Bound(
            self._in_context(call, adapter, use),
            weights=weights,
            restore=partial(_put_back, _buffers_of(module)),
            tensors=lambda state: dict(chain(module.named_parameters(), module.named_buffers())),
        )

    def script(self, use: Use) -> str:
        lines = [] if use.training else ["model.eval()"]
        if use.dtype != self._usual_dtype and not use.dtype.startswith("mixed_"):
            lines.append(f"model.to(torch.{use.dtype})")
        return "\n".join(
            [*lines, "weights, call = [w for w in model.parameters() if w.requires_grad], model"]
        )

    @cached_property
    def _usual_dtype(self) -> str:
        return next((w.dtype for w in self._weights.values() if w.trainable), "float32")

    def _modules(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        # A compiled module's original comes later, and takes its place below the model itself.
        found = [(_path(name), module) for name, module in self.code.named_modules()]
        return chain(found, found[:1])

    @contextmanager
    def _watched(self, watcher: Watcher) -> Iterator[None]:
        def watching(path: tuple[str, ...], module: Any, plain: Any) -> Callable[..., Any]:
            return lambda *args, **kwargs: watcher.call(
                path, module, args, kwargs, partial(plain, *args, **kwargs)
            )

        with ExitStack() as undo:
            if "torch._dynamo" in sys.modules:
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            for path, module in dict(self._modules()).items():
                if path and not isinstance(module, torch.jit.ScriptModule):
                    # `Module.__call__` defers to this. A hook would turn fused paths off.
                    call = watching(path, module, module._call_impl)
                    undo.enter_context(patch.object(module, "_compiled_call_impl", call))
            yield


def _buffers_of(model: Any) -> list[_Buffer]:
    return [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]


def _put_back(buffers: Sequence[_Buffer]) -> None:
    """A call may have written to a buffer, or put another tensor in its place."""
    for module, name, buffer, saved in buffers:
        if (buffer.dtype, buffer.shape, buffer.device) == (saved.dtype, saved.shape, saved.device):
            if buffer.layout == torch.strided and not torch.equal(buffer, saved):
                buffer.data.copy_(saved)
        else:
            buffer.data = saved.clone()
        if getattr(module, name, None) is not buffer:
            setattr(module, name, buffer)


def _path(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.split(".") if part not in ("", "_orig_mod"))


def _on_copies(module: Any) -> Callable[..., Any]:
    """Autograd lets no module write to a leaf, as `ReLU(inplace=True)` does. Only backward is
    timed, where a copy costs nothing."""

    def copied(value: Any) -> Any:
        return value.clone() if torch.is_tensor(value) and value.requires_grad else value

    return lambda *args, **kwargs: module(*map(copied, args), **kwargs)


def _laid_out(weight: ModelWeight, module: Any, name: str) -> ModelWeight:
    role: Any = "bias" if "bias" in name else "matrix"
    if isinstance(module, nn.RNNBase | nn.RNNCellBase) and (match := _RECURRENT.fullmatch(name)):
        gates, hidden = weight.shape[0] // module.hidden_size, match[2] == "hh"
        places = [gate + gates * (hidden and role == "matrix") for gate in range(gates)]
        if role == "bias" and hidden and gates == 3:
            places[2] = 3  # a GRU's reset gate scales this one
        cell = 2 * int(match[3] or 0) + bool(match[4])
        return replace(weight, role=role, places=tuple(8 * cell + place for place in places))
    if isinstance(module, nn.MultiheadAttention) and name[: name.rfind("_")] in _PROJECTIONS:
        return replace(weight, role=role, places=_PROJECTIONS[name[: name.rfind("_")]])
    if name != "weight":
        return weight
    if isinstance(module, nn.Embedding):
        return replace(weight, role="table")
    if isinstance(module, _TRANSPOSED) or type(module).__name__ == "Conv1D":  # of `transformers`
        return replace(weight, role="matrix", axes=(1, 0, *range(2, len(weight.shape))))
    return (
        replace(weight, role="matrix")
        if isinstance(module, (nn.Linear, *_CONVOLUTIONS))
        else weight
    )
