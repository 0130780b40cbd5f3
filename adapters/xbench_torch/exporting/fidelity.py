"""Find what a module does that a trace drops, and that decides its speed or its gradients."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

_CHECKPOINT_START = "_checkpoint_without_reentrant_generator"
# In 16 bits, a suite's kernels for these compute in float32 too.
_NORMALIZING = ("softmax", "rsqrt", "norm", "var", "std", "cross_entropy", "nll_loss")
_PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "einsum", "conv1d", "conv2d", "conv3d")
_OWN_FOLDERS = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


@dataclass
class Losses:
    """Each is a phrase such as "a cast to float64, at model.py:7"."""

    # These change every call.
    always: list[str]
    # These change only the backward pass.
    in_training: list[str]


@dataclass(eq=False)
class _Cast:
    """The values that come from one change of dtype."""

    description: str
    normalizes: bool = False
    multiplies: bool = False


def _place() -> str:
    """The line of the model that is running."""
    frames = reversed(traceback.extract_stack())
    own = (frame for frame in frames if not frame.filename.startswith(_OWN_FOLDERS))
    frame = next(own)
    is_model = "xbench" not in Path(frame.filename).parts[-3:]
    return f", at {Path(frame.filename).name}:{frame.lineno}" if is_model else ""


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, dtype: Any, sources: Iterable[Tensor]) -> None:
        super().__init__()
        self._dtype = dtype
        # Each tensor that is computed from the sources, with the cast that it comes from, if any.
        self._computed = WeakIdKeyDictionary(dict.fromkeys(sources))
        self.casts: list[_Cast] = []
        self.in_training: list[str] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name.startswith("embedding") and kwargs.get("sparse") and args[1].requires_grad:
            self.in_training.append(f"an embedding's sparse gradient{_place()}")
        elif name == "register_hook":
            self.in_training.append(f"a hook on a gradient{_place()}")
        result = function(*args, **kwargs)
        read = [
            x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x in self._computed
        ]
        for tensor in filter(torch.is_tensor, tree_leaves(result) if read else ()):
            self._computed[tensor] = self._cast_behind(tensor, name, read)
        return result

    def _cast_behind(self, tensor: Tensor, name: str, read: Sequence[Tensor]) -> _Cast | None:
        has_floats = any(x.is_floating_point() for x in read)
        if tensor.dtype == self._dtype or not (tensor.is_floating_point() and has_floats):
            return None
        casts: list[_Cast] = [cast for x in read if (cast := self._computed[x])]
        if not casts:
            if all(x.dtype != self._dtype for x in read):
                return None  # It was made from integers, as a mask is.
            dtype = str(tensor.dtype).removeprefix("torch.")
            casts = [_Cast(f"a cast to {dtype}{_place()}")]
            self.casts += casts
        for cast in casts:
            is_float32 = tensor.dtype == torch.float32 and self._dtype.itemsize == 2
            cast.normalizes |= is_float32 and any(word in name for word in _NORMALIZING)
            cast.multiplies |= name.strip("_") in _PRODUCTS
        return casts[0]


def losses_of(model: Any, inputs: Sequence[Tensor], dtype: Any) -> Losses:
    """Call the model once. It returns a tuple of tensors, and `dtype` is its own."""
    # In 16 bits, a norm widens its weight as it does its input.
    watcher = _Watcher(dtype, [*inputs, *(model.parameters() if dtype.itemsize > 2 else ())])
    plain: Callable[..., Any] = getattr(checkpoint, _CHECKPOINT_START)

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        watcher.in_training.append(f"its recomputation in backward{_place()}")
        return plain(*args, **kwargs)

    with patch.object(checkpoint, _CHECKPOINT_START, checkpointed), torch.enable_grad(), watcher:
        outputs = model(*inputs)
    casts = [cast.description for cast in watcher.casts if cast.multiplies or not cast.normalizes]
    in_training = [*watcher.in_training, *_own_backwards(outputs)]
    return Losses(list(dict.fromkeys(casts)), list(dict.fromkeys(in_training)))


def _own_backwards(outputs: Iterable[Tensor]) -> Iterator[str]:
    waiting, seen = [y.grad_fn for y in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        waiting += [source for source, _ in node.next_functions]
        function = getattr(node, "_forward_cls", None)
        if function is checkpoint.CheckpointFunction:
            yield "its recomputation in backward"
        elif function:
            code = getattr(function.backward, "__wrapped__", function.backward).__code__
            place = f"{Path(code.co_filename).name}:{code.co_firstlineno}"
            yield f"the hand-written backward of {function.__name__}, at {place}"
