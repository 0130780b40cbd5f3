"""Record the calls of a model's modules, in a worker."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from xbench.ops import BUILTIN_OPS
from xbench.ops.base import Array, Op
from xbench.plugin.arrays import HostArray
from xbench.plugin.model import ModulePath
from xbench.workloads.code.dtypes import real_dtype
from xbench.workloads.code.nesting import TensorPlaceholder, is_array, leaves, mapped, named_arrays
from xbench.workloads.code.rounding import rounded
from xbench.workloads.code.trial import Draw, ModuleCall, Trial, Value
from xbench.workloads.code.worker.drawing import (
    DrawnArguments,
    DrawnArray,
    FilledArguments,
    dtype_in,
)
from xbench.workloads.code.worker.reading import Reader, dense

# A module's second set of inputs is its real ones times this, which keeps them in their range.
_SECOND_DRAW_SCALE = 0.75
_QUANTILES = 33
# The attribute names under which frameworks keep each setting of a module.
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
# Arguments of these types hold no state, so a module can be given them again.
_STATELESS_TYPES = (
    type(None),
    bool,
    int,
    float,
    str,
    slice,
    Enum,
    type,
    np.dtype,
    TensorPlaceholder,
)


def summarized(array: Array, dtype: str, name: str = "") -> Value:
    """Summarize an array by the quantiles of its finite values, which no layout changes."""
    finite = array[np.isfinite(array)]
    ordered = np.sort((np.abs(finite) if np.iscomplexobj(array) else finite).astype(np.float64))
    picks = np.linspace(0, len(ordered) - 1, _QUANTILES if len(ordered) else 0).astype(int)
    return Value(name=name, shape=array.shape, dtype=dtype, quantiles=ordered[picks].tolist())


def _input_name(index: int) -> str:
    return f"input {index + 1}"


@dataclass(frozen=True)
class CapturedCall:
    """The arguments of one call of a module, kept so that the call can be repeated alone."""

    path: ModulePath
    # The args and kwargs, with a placeholder for each array.
    arguments: tuple[list[Any], dict[str, Any]]
    arrays: list[HostArray]
    # The share that counts as overwritten, by the name of each array that the module writes to.
    writes: dict[str, float]

    def drawn(self, trial: Trial, draw: Draw) -> DrawnArguments:
        """Return the captured arguments in the trial's dtype, scaled down for any other draw than
        the usual one."""
        arrays = []
        for index, host in enumerate(self.arrays):
            name, values = _input_name(index), host.values
            rounds_to = dtype_in(trial.but(precision=trial.dtype), host.dtype, trial.own_dtype)
            if real := real_dtype(rounds_to):
                values = values if draw == "usual" else np.asarray(values * _SECOND_DRAW_SCALE)
                values = rounded(trial, name, values, real, seeded=True)
            host = replace(host, values=values, dtype=dtype_in(trial, host.dtype, trial.own_dtype))
            arrays.append(DrawnArray(name, host, index in trial.varying))
        return DrawnArguments(arrays, self._fill)

    def _fill(self, tensors: Sequence[Any]) -> FilledArguments:
        args, kwargs = mapped(
            self.arguments,
            lambda item: tensors[item.index] if isinstance(item, TensorPlaceholder) else item,
        )
        return FilledArguments(
            {_input_name(n): tensor for n, tensor in enumerate(tensors)}, args, kwargs
        )


class Tracer:
    """A watcher that records each module call of a forward pass, with summaries of its tensors.
    With `capture`, it keeps the modules' arguments in place of summaries."""

    def __init__(self, reader: Reader, capture: bool, activate: list[int]) -> None:
        self._reader, self._capture, self._activate = reader, capture, activate
        self.calls: list[ModuleCall] = []
        self.captured: dict[int, CapturedCall] = {}
        self.activated: dict[str, list[Value]] = {name: [] for name in _ACTIVATIONS}
        # The source files that define the modules' classes.
        self.files: set[str] = set()
        # The indices of the calls that have begun and not yet returned.
        self._open: list[int] = []

    def _values(self, tensors: list[tuple[str, Any]], index: int | None = None) -> list[Value]:
        """Summarize the numeric tensors of call `index`, and apply the known activations to them if
        that call is listed in `activate`."""
        if self._capture:
            return []
        found = []
        for name, tensor in tensors:
            host = self._reader.host(tensor)
            if (array := dense(host)).dtype.kind not in "biufc":
                continue
            found.append(summarized(array, host.dtype, name))
            if index in self._activate and array.dtype.kind == "f":
                for activation, op in _ACTIVATIONS.items():
                    made = np.asarray(op.forward([array.astype(np.float64)], {}))
                    self.activated[activation].append(summarized(made, host.dtype))
        return found

    def call(
        self, path: ModulePath, module: Any, args: Any, kwargs: Any, run: Callable[[], Any]
    ) -> Any:
        """Record one call of a module, which `run` carries out, and return its output."""
        if file := getattr(sys.modules.get(type(module).__module__), "__file__", None):
            self.files.add(file)
        # One tensor that is given twice stays one, as self-attention may look for that.
        slots: dict[int, tuple[TensorPlaceholder, Any]] = {}

        def slot(value: Any) -> Any:
            if not is_array(value):
                return value
            return slots.setdefault(id(value), (TensorPlaceholder(len(slots)), value))[0]

        arguments = mapped((list(args), dict(kwargs)), slot)
        index = len(self.calls)
        tensors = [tensor for _, tensor in slots.values()]
        try:
            arrays = [self._copy_of(tensor) for tensor in tensors]
        except Exception:  # Within a scan or a vmap, tensors have no values.
            self.calls[self._open[-1]].hidden.append(path)
            return run()
        others: list[Any] = []
        mapped(arguments, others.append)
        odd = (type(value).__name__ for value in others if not isinstance(value, _STATELESS_TYPES))
        self.calls.append(
            ModuleCall(
                path=path,
                kind=type(module).__name__,
                caller=self._open[-1] if self._open else None,
                inputs=self._values([("", tensor) for tensor in tensors], index),
                settings=_settings(module),
                obstacle=next(odd, None),
            )
        )
        self._open.append(index)
        try:
            output = run()
        finally:
            self._open.pop()
        ending = {"outputs": self._values(named_arrays(output), index), "end": len(self.calls)}
        self.calls[index] = self.calls[index].model_copy(update=ending)
        if self._capture and index:
            now = (self._reader.host(tensor).values for tensor in tensors)
            same = [np.array_equal(a.values, b) for a, b in zip(arrays, now, strict=True)]
            writes = {_input_name(n): 1.0 for n, is_same in enumerate(same) if not is_same}
            self.captured[index] = CapturedCall(path, arguments, arrays, writes)
        return output

    def _copy_of(self, tensor: Any) -> HostArray:
        host = self._reader.host(tensor)
        return replace(host, values=np.array(host.values), requires_grad=None)

    def note(self, tensor: Any) -> None:
        """Record a tensor that is computed inside the current module call."""
        with suppress(Exception):  # Within a scan or a vmap, tensors have no values.
            self.calls[self._open[-1]].inner.extend(self._values([("", tensor)], self._open[-1]))


def _settings(module: Any) -> dict[str, str]:
    """Read a module's eps, padding, stride and dilation as text that frameworks can be compared
    by."""
    found = {}
    for setting, names in _SETTINGS.items():
        for value in (getattr(module, name, None) for name in names):
            if isinstance(value, int | float | str | tuple | list):
                numbers = [leaf for _, leaf in leaves(value)]
                same = len(set(map(str, numbers))) == 1
                found[setting] = str(numbers[0] if same else numbers).lower().replace("valid", "0")
    return found
