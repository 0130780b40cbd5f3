"""Prepares a torch model for the run-times' exporters, and finds the source line of each op."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from xbench.plugin import Frame


class FlatModule(torch.nn.Module):  # type: ignore[misc]
    """A module that calls the user's code on flat inputs. It holds the user's model as a child, so
    that an exporter finds the weights as parameters."""

    def __init__(self, model: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model if isinstance(model, torch.nn.Module) else None
        self.function = function
        self.training = False

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


def op_stacks(model: Any, inputs: Sequence[Any]) -> dict[str, list[Frame]]:
    """Call the model once, and return the Python stack of each op's first use, by op name.

    An exporter may name an op as the user wrote it or as torch decomposes it, so both are recorded.
    """
    stacks: dict[str, list[Frame]] = {}

    def note(name: str) -> None:
        if name not in stacks:
            frames = traceback.extract_stack()
            stacks[name] = [Frame(one.filename, one.lineno or 0, one.name) for one in frames]

    class FunctionRecorder(TorchFunctionMode):  # type: ignore[misc]
        """Records each torch function as the user called it."""

        def __torch_function__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            note(f"aten.{getattr(op, '__name__', '')}")
            return op(*args, **(kwargs or {}))

    class AtenRecorder(TorchDispatchMode):  # type: ignore[misc]
        """Records each ATen op that torch dispatches."""

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            note(str(op.overloadpacket))
            return op(*args, **(kwargs or {}))

    with FunctionRecorder(), AtenRecorder():
        model(*inputs)
    return stacks
