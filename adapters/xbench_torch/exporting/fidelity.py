"""Finds what a trace would drop from a torch module that affects its speed or its gradients."""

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
class TraceOmissions:
    """What a trace would drop from a model, as phrases such as "a cast to float64, at
    model.py:7"."""

    # Dropping these would change every call.
    always: list[str]
    # Dropping these would change only the backward pass.
    in_training: list[str]


@dataclass(eq=False)
class _SeenCast:
    """One change of dtype in a model, and what kinds of op then ran in the new dtype."""

    description: str
    normalizes: bool = False
    multiplies: bool = False


def _source_location() -> str:
    """Return ", at file:line" for the model's running line, or "" if xbench's own code is
    running."""
    frames = reversed(traceback.extract_stack())
    own = (frame for frame in frames if not frame.filename.startswith(_OWN_FOLDERS))
    frame = next(own)
    is_model = "xbench" not in Path(frame.filename).parts[-3:]
    return f", at {Path(frame.filename).name}:{frame.lineno}" if is_model else ""


class _OmissionFinder(TorchFunctionMode):  # type: ignore[misc]
    """A torch function mode that notes casts, sparse gradients and gradient hooks in a call."""

    def __init__(self, dtype: Any, sources: Iterable[Tensor]) -> None:
        super().__init__()
        self._dtype = dtype
        # Each tensor that is computed from the sources, with the cast that it comes from, if any.
        self._computed = WeakIdKeyDictionary(dict.fromkeys(sources))
        self.casts: list[_SeenCast] = []
        self.in_training: list[str] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        kwargs = kwargs or {}
        if name.startswith("embedding") and kwargs.get("sparse") and args[1].requires_grad:
            self.in_training.append(f"an embedding's sparse gradient{_source_location()}")
        elif name == "register_hook":
            self.in_training.append(f"a hook on a gradient{_source_location()}")
        result = function(*args, **kwargs)
        read = [
            x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x in self._computed
        ]
        if read:
            for tensor in filter(torch.is_tensor, tree_leaves(result)):
                self._computed[tensor] = self._cast_behind(tensor, name, read)
        return result

    def _cast_behind(self, tensor: Tensor, name: str, read: Sequence[Tensor]) -> _SeenCast | None:
        """Return the cast that gave `tensor` its dtype, if any. The op `name` made the tensor from
        the tensors in `read`."""
        has_floats = any(x.is_floating_point() for x in read)
        if tensor.dtype == self._dtype or not (tensor.is_floating_point() and has_floats):
            return None
        casts: list[_SeenCast] = [cast for x in read if (cast := self._computed[x])]
        if not casts:
            if all(x.dtype != self._dtype for x in read):
                return None  # It was made from integers, as a mask is.
            dtype = str(tensor.dtype).removeprefix("torch.")
            casts = [_SeenCast(f"a cast to {dtype}{_source_location()}")]
            self.casts += casts
        for cast in casts:
            is_float32 = tensor.dtype == torch.float32 and self._dtype.itemsize == 2
            cast.normalizes |= is_float32 and any(word in name for word in _NORMALIZING)
            cast.multiplies |= name.strip("_") in _PRODUCTS
        return casts[0]


def find_omissions(model: Any, inputs: Sequence[Tensor], dtype: Any) -> TraceOmissions:
    """Call a model once, and return what a trace of it would drop. The model must return a tuple of
    tensors, and `dtype` is the dtype of its weights."""
    # In 16 bits, a norm widens its weight as it does its input.
    finder = _OmissionFinder(dtype, [*inputs, *(model.parameters() if dtype.itemsize > 2 else ())])
    plain: Callable[..., Any] = getattr(checkpoint, _CHECKPOINT_START)

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        finder.in_training.append(f"its recomputation in backward{_source_location()}")
        return plain(*args, **kwargs)

    with patch.object(checkpoint, _CHECKPOINT_START, checkpointed), torch.enable_grad(), finder:
        outputs = model(*inputs)
    casts = [cast.description for cast in finder.casts if cast.multiplies or not cast.normalizes]
    in_training = [*finder.in_training, *_custom_backwards(outputs)]
    return TraceOmissions(list(dict.fromkeys(casts)), list(dict.fromkeys(in_training)))


def _custom_backwards(outputs: Iterable[Tensor]) -> Iterator[str]:
    """Describe each checkpoint and hand-written backward in the autograd graph of `outputs`."""
    waiting = [y.grad_fn for y in outputs]
    seen = set()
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
