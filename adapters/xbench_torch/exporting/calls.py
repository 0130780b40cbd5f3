"""Defines one call of an ATen op, and the table of readers that translate such calls.

A reader records the call as steps of an `Export`, and returns the steps' output. It returns None
if it cannot translate that call.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbench.plugin import Export, ExportedTensor


@dataclass(frozen=True)
class AtenCall:
    """One call of an ATen op, with its arguments and its result, to be recorded as steps."""

    export: Export
    # The arguments by their names in the op's schema, with defaults. Tensors are ExportedTensors.
    arguments: Mapping[str, Any]
    result: Any
    # True if the graph was traced in training mode.
    training: bool
    # The same arguments, with torch's own tensors.
    real: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def x(self) -> Any:
        """The op's first argument."""
        return next(iter(self.arguments.values()))

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def tensors(self, *names: str) -> list[Any]:
        """Return the named arguments, with each plain number wrapped as a constant tensor."""
        values = map(self.arguments.get, names)
        return [ExportedTensor(np.array(v)) if isinstance(v, int | float) else v for v in values]

    def axis(self, name: str = "dim") -> int:
        """Return the named argument as an axis that is not negative."""
        return int(self[name] % max(self.rank, 1))

    def axes(self, name: str = "dim") -> list[int]:
        """Return the axes in the named argument, or all axes if the call gives none."""
        return [self[name]] if isinstance(self[name], int) else list(self[name] or range(self.rank))

    def per_axis(self, name: str) -> list[int]:
        """Return the named argument as a list with one value for each spatial axis."""
        sizes = list(self[name]) if isinstance(self[name], Sequence) else [self[name]]
        return sizes * (self.rank - 2) if len(sizes) == 1 else sizes

    def step(self, op: str, inputs: Sequence[Any] = (), **attributes: Any) -> ExportedTensor:
        """Record a step that gives this call's result. Its input defaults to the first argument."""
        return self.export.step(op, inputs or [self.x], self.result, **attributes)

    def refuse(self, reason: str, result: Any = None) -> Any:
        """Record that this call, or its given `result`, has no translation."""
        read = [x for x in self.arguments.values() if isinstance(x, ExportedTensor)]
        return self.export.refuse(read, self.result if result is None else result, reason)

    def reshaped(self, x: ExportedTensor, shape: Sequence[int]) -> ExportedTensor:
        return self.export.step("reshape", [x], x.array.reshape(shape))


Reader = Callable[[AtenCall], Any]
READERS: dict[str, Reader] = {}


def reads(ops: str) -> Callable[[Reader], Reader]:
    """Register the decorated function as the reader of these space-separated ATen ops."""

    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(ops.split(), reader))
        return reader

    return register


def name_pairs(spellings: str) -> list[tuple[str, str]]:
    """Parse words of the form `aten_op=step` into pairs. A lone name stands for both."""
    return [(word.partition("=")[0], word.rpartition("=")[2]) for word in spellings.split()]


def with_arguments(op: str, **names: str) -> Reader:
    """Return a reader that records `op` on the first operand. `names` maps each attribute of the
    step to the ATen argument that gives its value."""
    return lambda call: call.step(op, **{key: call[name] for key, name in names.items()})
