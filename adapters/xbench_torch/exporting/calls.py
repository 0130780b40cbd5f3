"""One ATen op as its reader sees it. A reader gives its steps, or None where it does not apply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbench.plugin import Export, ExportedTensor


@dataclass(frozen=True)
class AtenCall:
    export: Export
    # By their names in the op's schema, defaults included.
    arguments: Mapping[str, Any]
    result: Any
    # The graph was traced in training mode.
    training: bool
    # The arguments as torch had them.
    real: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def x(self) -> Any:
        return next(iter(self.arguments.values()))

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def tensors(self, *names: str) -> list[Any]:
        values = map(self.arguments.get, names)
        return [ExportedTensor(np.array(v)) if isinstance(v, int | float) else v for v in values]

    def axis(self, name: str = "dim") -> int:
        return int(self[name] % max(self.rank, 1))

    def axes(self, name: str = "dim") -> list[int]:
        """All of them, if none is given."""
        return [self[name]] if isinstance(self[name], int) else list(self[name] or range(self.rank))

    def per_axis(self, name: str) -> list[int]:
        sizes = list(self[name]) if isinstance(self[name], Sequence) else [self[name]]
        return sizes * (self.rank - 2) if len(sizes) == 1 else sizes

    def step(self, op: str, inputs: Sequence[Any] = (), **attributes: Any) -> ExportedTensor:
        return self.export.step(op, inputs or [self.x], self.result, **attributes)

    def refuse(self, reason: str, result: Any = None) -> Any:
        read = [x for x in self.arguments.values() if isinstance(x, ExportedTensor)]
        return self.export.refuse(read, self.result if result is None else result, reason)

    def reshaped(self, x: ExportedTensor, shape: Sequence[int]) -> ExportedTensor:
        return self.export.step("reshape", [x], x.array.reshape(shape))


Reader = Callable[[AtenCall], Any]
READERS: dict[str, Reader] = {}


def reads(ops: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(ops.split(), reader))
        return reader

    return register


def named(spellings: str) -> list[tuple[str, str]]:
    """From `name` or `name=step`."""
    return [(word.partition("=")[0], word.rpartition("=")[2]) for word in spellings.split()]


def with_arguments(op: str, **names: str) -> Reader:
    """On the first operand, with attributes from the arguments of these names."""
    return lambda call: call.step(op, **{key: call[name] for key, name in names.items()})
