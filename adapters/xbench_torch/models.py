"""Runs the user's torch function or torch.nn.Module in a race."""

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

# For each function with built-in dropout: the name and position of its rate argument.
_DROPOUT_ARGUMENTS = {
    "scaled_dot_product_attention": ("dropout_p", 4),
    "multi_head_attention_forward": ("dropout_p", 10),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), ("dropout", 5)),
}
# This matches only torch's own dropouts. A custom op such as `fused_add_dropout` does more.
_DROPOUT = re.compile(r"(feature_)?(alpha_)?dropout([123]d|_)?(\.default)?")
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_RECURRENT_WEIGHT = re.compile(r"(weight|bias)_(ih|hh)(?:_l(\d+))?(_reverse)?")
_PROJECTIONS = {"in_proj": (0, 1, 2), "q_proj": (0,), "k_proj": (1,), "v_proj": (2,)}
_CHECKPOINT_START = "_checkpoint_without_reentrant_generator"
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
# A module, the name of one of its buffers, that buffer, and a copy of it.
_SavedBuffer = tuple[Any, str, Any, Any]


class _WithoutDropout(TorchFunctionMode):  # type: ignore[misc]
    """A torch function mode that turns dropout off, also inside attention and recurrent ops."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        kwargs = kwargs or {}
        if _DROPOUT.fullmatch(name):
            return args[0] if args else kwargs["input"]
        if name in _DROPOUT_ARGUMENTS:
            key, position = _DROPOUT_ARGUMENTS[name]
            if len(args) > position:
                args = (*args[:position], 0.0, *args[position + 1 :])
            elif key in kwargs:
                kwargs = {**kwargs, key: 0.0}
        return function(*args, **kwargs)


@contextmanager
def _without_dropout() -> Iterator[None]:
    """Turn dropout off within the context, and in checkpointed functions that backward reruns."""

    def patched(start: Callable[..., Any]) -> Callable[..., Any]:
        return lambda function, *args, **kwargs: start(
            _within(_WithoutDropout, function), *args, **kwargs
        )

    starts = (checkpoint.CheckpointFunction, "apply"), (checkpoint, _CHECKPOINT_START)
    with ExitStack() as undo:
        for holder, name in starts:
            undo.enter_context(patch.object(holder, name, patched(getattr(holder, name))))
        undo.enter_context(_WithoutDropout())
        yield


class TorchFunction(Model):
    """A plain function of torch tensors, as a contender in a race."""

    strided = True

    @classmethod
    def seed(cls, seed: int) -> None:
        torch.manual_seed(seed)

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        return Bound(self._in_context(self.code, adapter, use))

    def _in_context(self, call: Callable[..., Any], adapter: Any, use: Use) -> Callable[..., Any]:
        """Set the gradient mode, and wrap `call` to apply autocast and dropout as `use` asks."""
        # Set for the process, so that a timed call does not pay for entering `no_grad`.
        torch.set_grad_enabled(use.gradients)
        if use.dtype.startswith("mixed_"):
            narrow = getattr(torch, use.dtype.removeprefix("mixed_"))
            call = _within(partial(torch.autocast, adapter.kind, narrow), call)
        if use.dropout:
            return call
        # torch.compile can trace a function mode, but not the patching of `checkpoint`.
        is_eager = adapter.settings.mode == "eager"
        return _within(_without_dropout if is_eager else _WithoutDropout, call)


def _within(context: Callable[[], AbstractContextManager[Any]], call: Any) -> Callable[..., Any]:
    """Return a function that runs `call` inside a new `context()` each time."""

    def within(*args: Any, **kwargs: Any) -> Any:
        with context():
            return call(*args, **kwargs)

    return within


class TorchModule(TorchFunction):
    """A torch.nn.Module as a contender in a race, with weights that can be read and replaced."""

    framework = "torch"
    holds_modes = True
    unbiased_variance = True

    def __init__(self, code: Any) -> None:
        super().__init__(code)
        self.training = code.training
        self._modes = {module: module.training for module in code.modules()}
        # The buffers as they were before any call. `bind` sets the floating-point ones itself.
        self._initial_buffers: list[_SavedBuffer] = []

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
        """Return the model's dense floating-point parameters and buffers, by name."""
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
            module = self._modules_by_name[path]
            weight = _with_layout(plain, module, own)
            found[name] = replace(weight, buffer=self._is_buffer(weight, module, own))
        return found

    @cached_property
    def _modules_by_name(self) -> dict[str, Any]:
        return dict(self.code.named_modules(remove_duplicate=False))

    def _is_buffer(self, weight: ModelWeight, module: Any, name: str) -> bool:
        """Return whether a tensor is not learned, as is a mask or a table of positions."""
        if name in module._buffers:
            # A frozen batch norm holds its weight and bias as buffers too.
            return not (name in _NORM_TENSORS and "running_var" in module._buffers)
        # People also keep masks and tables as parameters that have no gradient.
        of_a_layer = weight.role != "other" or (name in _NORM_TENSORS and len(weight.shape) == 1)
        return not (weight.trainable or of_a_layer) and self._has_trainable

    @cached_property
    def _has_trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.code.parameters())

    def read(self, name: str) -> Any:
        owner, _, own = name.rpartition(".")
        return numpy_values(getattr(self._modules_by_name[owner], own))

    def bind(self, adapter: Any, values: Callable[[str], Any], use: Use) -> Bound:
        module = dict(self._modules())[use.module]
        self._initial_buffers = self._initial_buffers or _save_buffers(self.code)
        _restore_buffers(self._initial_buffers)
        inside = {id(tensor) for tensor in chain(module.parameters(), module.buffers())}
        named = self._tensors().items()
        tensors = {name: t for name, t in named if id(t) in inside and name in self._weights}
        wanted = "float32" if use.dtype.startswith("mixed_") else use.dtype
        module.to(adapter.device)
        for name, tensor in tensors.items():
            # A model that mixes dtypes keeps its mix, unless another dtype is asked for.
            dtype = self._weights[name].dtype if wanted == self._main_dtype else wanted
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
        if use.watcher:
            call = _within(partial(self._watched, use.watcher), call)
        weights = {name: t for name, t in tensors.items() if t.requires_grad and use.gradients}
        return Bound(
            self._in_context(call, adapter, use),
            weights=weights,
            restore=partial(_restore_buffers, _save_buffers(module)),
            tensors=lambda state: dict(chain(module.named_parameters(), module.named_buffers())),
        )

    def script(self, use: Use) -> str:
        lines = [] if use.training else ["model.eval()"]
        if use.dtype != self._main_dtype and not use.dtype.startswith("mixed_"):
            lines.append(f"model.to(torch.{use.dtype})")
        return "\n".join(
            [*lines, "weights, call = [w for w in model.parameters() if w.requires_grad], model"]
        )

    @cached_property
    def _main_dtype(self) -> str:
        """The dtype of the model's first trainable weight, or float32 if it has none."""
        return next((w.dtype for w in self._weights.values() if w.trainable), "float32")

    def _modules(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        """Return each module with its path. Of two with the same path, the later is the one to
        use."""
        # A compiled submodule shares its path with its original, which comes later and so wins. The
        # root is repeated last, so that the empty path stays the model itself.
        found = [(_path(name), module) for name, module in self.code.named_modules()]
        return chain(found, found[:1])

    @contextmanager
    def _watched(self, watcher: Watcher) -> Iterator[None]:
        """Within the context, run eagerly and pass each submodule's call through `watcher`."""

        def watching(path: tuple[str, ...], module: Any, plain: Any) -> Callable[..., Any]:
            return lambda *args, **kwargs: watcher.call(
                path, module, args, kwargs, partial(plain, *args, **kwargs)
            )

        with ExitStack() as undo:
            if "torch._dynamo" in sys.modules:
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            for path, module in dict(self._modules()).items():
                if path and not isinstance(module, torch.jit.ScriptModule):
                    # `Module.__call__` defers to this attribute. A hook would turn fused paths off.
                    call = watching(path, module, module._call_impl)
                    undo.enter_context(patch.object(module, "_compiled_call_impl", call))
            yield


def _save_buffers(model: Any) -> list[_SavedBuffer]:
    return [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]


def _restore_buffers(buffers: Sequence[_SavedBuffer]) -> None:
    """Restore saved buffers, which a call may have written to or replaced with other tensors."""
    for module, name, buffer, saved in buffers:
        if (buffer.dtype, buffer.shape, buffer.device) == (saved.dtype, saved.shape, saved.device):
            if buffer.layout == torch.strided and not torch.equal(buffer, saved):
                buffer.data.copy_(saved)
        else:
            buffer.data = saved.clone()
        if getattr(module, name, None) is not buffer:
            setattr(module, name, buffer)


def _path(name: str) -> tuple[str, ...]:
    """Split a dotted module name, leaving out the `_orig_mod` that torch.compile adds."""
    return tuple(part for part in name.split(".") if part not in ("", "_orig_mod"))


def _on_copies(module: Any) -> Callable[..., Any]:
    """Return a function that calls `module` on copies of the inputs that need gradients.

    Autograd forbids writing to a leaf, as `ReLU(inplace=True)` does. Only backward is timed, where
    the copy costs nothing.
    """

    def copied(value: Any) -> Any:
        return value.clone() if torch.is_tensor(value) and value.requires_grad else value

    return lambda *args, **kwargs: module(*map(copied, args), **kwargs)


def _with_layout(weight: ModelWeight, module: Any, name: str) -> ModelWeight:
    """Return `weight` with the role, axis order and places that match it across frameworks."""
    role: Any = "bias" if "bias" in name else "matrix"
    if isinstance(module, nn.RNNBase | nn.RNNCellBase) and (
        match := _RECURRENT_WEIGHT.fullmatch(name)
    ):
        gates = weight.shape[0] // module.hidden_size
        hidden = match[2] == "hh"
        first = gates if hidden and role == "matrix" else 0
        places = list(range(first, first + gates))
        if role == "bias" and hidden and gates == 3:
            places[2] = 3  # A GRU's reset gate scales this bias, so it has its own place.
        # Each layer has two directions, and each direction has room for eight places.
        cell = 2 * int(match[3] or 0) + (1 if match[4] else 0)
        return replace(weight, role=role, places=tuple(8 * cell + place for place in places))
    if isinstance(module, nn.MultiheadAttention) and name[: name.rfind("_")] in _PROJECTIONS:
        return replace(weight, role=role, places=_PROJECTIONS[name[: name.rfind("_")]])
    if name != "weight":
        return weight
    if isinstance(module, nn.Embedding):
        return replace(weight, role="table")
    if isinstance(module, _TRANSPOSED) or type(module).__name__ == "Conv1D":
        # The Conv1D of `transformers` is a dense layer with a transposed weight.
        return replace(weight, role="matrix", axes=(1, 0, *range(2, len(weight.shape))))
    if isinstance(module, (nn.Linear, *_CONVOLUTIONS)):
        return replace(weight, role="matrix")
    return weight
