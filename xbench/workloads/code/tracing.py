"""Record the calls of a model's modules, in a worker."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from xbench.ops import BUILTIN_OPS
from xbench.ops.base import Array, Op
from xbench.plugin.adapter import Adapter
from xbench.plugin.model import ModulePath
from xbench.workloads.code.nesting import Arguments, Slot, is_tensor, leaves, mapped
from xbench.workloads.code.trial import ModuleCall, Route, Value

_QUANTILES = 33
_SETTINGS = {
    "eps": ("eps", "epsilon", "variance_epsilon"),
    "padding": ("padding",),
    "stride": ("stride", "strides"),
    "dilation": ("dilation", "dilation_rate", "kernel_dilation"),
}
_ACTIVATIONS: dict[str, Op] = {
    "the exact GELU": BUILTIN_OPS["gelu"](),
    "the tanh form of GELU": BUILTIN_OPS["gelu"].model_validate({"approximate": True}),
    "ReLU": BUILTIN_OPS["relu"](),
    "SiLU": BUILTIN_OPS["silu"](),
    "tanh": BUILTIN_OPS["tanh"](),
    "a sigmoid": BUILTIN_OPS["sigmoid"](),
}
_PLAIN = (type(None), bool, int, float, str, slice, Enum, type, np.dtype, Slot)


def summarized(array: Array, dtype: str, route: Route = ()) -> Value:
    ordered = np.sort(array[np.isfinite(array)].astype(np.float64))
    picks = np.linspace(0, len(ordered) - 1, _QUANTILES if len(ordered) else 0).astype(int)
    return Value(route=route, shape=array.shape, dtype=dtype, quantiles=ordered[picks].tolist())


@dataclass(frozen=True)
class Captured:
    """What one call of a module got."""

    path: ModulePath
    arguments: Arguments
    arrays: list[Array]
    dtypes: list[str]
    writes: bool


class Tracer:
    """The Watcher. With `capture`, it keeps the modules' arguments in place of summaries."""

    def __init__(self, adapter: Adapter, capture: bool, activate: list[int]) -> None:
        self._adapter, self._capture, self._activate = adapter, capture, activate
        self.calls: list[ModuleCall] = []
        self.captured: dict[int, Captured] = {}
        self.activated: dict[str, list[Value]] = {name: [] for name in _ACTIVATIONS}
        self._open: list[int] = []

    def _values(self, tensors: list[tuple[Route, Any]], index: int | None = None) -> list[Value]:
        found = []
        for route, tensor in [] if self._capture else tensors:
            array, dtype = self._adapter.to_host(tensor), self._adapter.dtype_of(tensor)
            found.append(summarized(array, dtype, route))
            if index in self._activate and found[-1].is_float:
                for name, op in _ACTIVATIONS.items():
                    made = op.forward([array.astype(np.float64)], {})
                    self.activated[name].append(summarized(made, dtype))
        return found

    def call(
        self, path: ModulePath, module: Any, args: Any, kwargs: Any, run: Callable[[], Any]
    ) -> Any:
        # One tensor that is given twice stays one, as self-attention may look for that.
        slots: dict[int, tuple[Slot, Any]] = {}

        def slot(value: Any) -> Any:
            if not is_tensor(value):
                return value
            return slots.setdefault(id(value), (Slot(len(slots)), value))[0]

        arguments, index = mapped((list(args), dict(kwargs)), slot), len(self.calls)
        tensors = [tensor for _, tensor in slots.values()]
        try:
            arrays = [np.array(self._adapter.to_host(tensor)) for tensor in tensors]
        except Exception:  # within a scan or a vmap, tensors have no values
            self.calls[self._open[-1]].hidden.append(path)
            return run()
        others: list[Any] = []
        mapped(arguments, others.append)
        odd = (type(value).__name__ for value in others if not isinstance(value, _PLAIN))
        self.calls.append(
            ModuleCall(
                path=path,
                kind=type(module).__name__,
                caller=self._open[-1] if self._open else None,
                inputs=self._values([((), tensor) for tensor in tensors], index),
                settings=_settings(module),
                obstacle=next(odd, None),
            )
        )
        self._open.append(index)
        try:
            output = run()
        finally:
            self._open.pop()
        given = [(route, leaf) for route, leaf in leaves(output) if is_tensor(leaf)]
        ending = {"outputs": self._values(given, index), "end": len(self.calls)}
        self.calls[index] = self.calls[index].model_copy(update=ending)
        if self._capture:
            now = map(self._adapter.to_host, tensors)
            writes = not all(np.array_equal(*pair) for pair in zip(arrays, now, strict=True))
            dtypes = list(map(self._adapter.dtype_of, tensors))
            self.captured[index] = Captured(path, arguments, arrays, dtypes, writes)
        return output

    def note(self, tensor: Any) -> None:
        with suppress(Exception):  # as in `call`
            self.calls[self._open[-1]].inner.extend(self._values([((), tensor)], self._open[-1]))


def _settings(module: Any) -> dict[str, str]:
    found = {}
    for setting, names in _SETTINGS.items():
        for value in (getattr(module, name, None) for name in names):
            if isinstance(value, int | float | str | tuple | list):
                numbers = [leaf for _, leaf in leaves(value)]
                same = len(set(map(str, numbers))) == 1
                found[setting] = str(numbers[0] if same else numbers).lower().replace("valid", "0")
    return found
