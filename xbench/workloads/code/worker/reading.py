"""Copy the values that a call returned or changed to the host."""

import hashlib
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter
from xbench.plugin.arrays import HostArray
from xbench.plugin.discovery import Plugins
from xbench.workloads.code.arguments.given import host_array
from xbench.workloads.code.nesting import (
    field_names,
    is_array,
    is_number,
    is_number_list,
    joined,
    key_text,
    parts,
)
from xbench.workloads.code.results import ResultNode, before_label, change_label, output_label

# A sparse array with more elements than this is folded into this many.
_MAX_DENSE_ELEMENTS = 2**24 + 43


@dataclass(frozen=True, eq=False)
class Leaf:
    """One value from a nested result: an array or a number on the host, or else a text for it."""

    values: Array | None = None
    dtype: str = ""
    text: str = ""
    is_array: bool = False
    # True for a dense array of the target's own framework.
    is_native: bool = False

    def equals(self, other: "Leaf") -> bool:
        if self.values is None or other.values is None:
            return self.values is other.values and self.text == other.text
        return np.array_equal(self.values, other.values) or np.array_equal(
            self.values, other.values, equal_nan=True
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.values is None else self.values.shape


def dense(host: HostArray) -> Array:
    """Return an array's values in dense form. A huge sparse array is folded into a smaller one."""
    if host.indices is None:
        return host.values
    sparse_axes = len(host.indices)
    outer, inner = host.shape[:sparse_axes], host.shape[sparse_axes:]
    places = np.zeros(host.indices.shape[1], np.int64)
    for size, index in zip(outer, host.indices, strict=True):
        places = places * size + index
    length = min(prod(outer), max(_MAX_DENSE_ELEMENTS // max(prod(inner), 1), 1))
    found = np.zeros((length, *inner), host.values.dtype)
    np.add.at(found, places % max(length, 1), host.values)
    return found.reshape(host.shape) if length == prod(outer) else found


def _text(value: Any) -> str | None:
    """Return a text that is equal for equal values in any process, or None if there is none."""
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    if isinstance(value, str | bytes) or " at 0x" not in repr(value):
        return repr(value)
    with suppress(Exception):
        return f"{type(value).__name__} {hashlib.sha256(pickle.dumps(value)).hexdigest()[:8]}"
    return None


class Reader:
    """A converter from any framework's arrays, and from plain Python values, to host values."""

    def __init__(self, adapter: Adapter, framework: str, plugins: Plugins) -> None:
        self._adapter, self._framework, self._plugins = adapter, framework, plugins

    def host(self, tensor: Any) -> HostArray:
        if found := host_array(tensor, self._plugins):
            return found
        # A table or an array of strings is no framework's tensor.
        if isinstance(tensor, np.ndarray) or hasattr(tensor, "to_numpy"):
            values = np.ma.filled(tensor, 0) if np.ma.isMaskedArray(tensor) else np.asarray(tensor)
            return HostArray(
                values=values, dtype=values.dtype.name, shape=values.shape, framework="numpy"
            )
        values, dtype = self._adapter.to_host(tensor), self._adapter.dtype_of(tensor)
        return HostArray(values=values, dtype=dtype, shape=values.shape, framework=self._framework)

    def leaf(self, value: Any, copy: bool = False) -> Leaf | None:
        """Read one value to the host. Returns None if it cannot be compared, as an open file."""
        if is_array(value):
            host = self.host(value)
            if host.values.dtype.kind not in "biufc":
                return Leaf(text=repr(host.values.tolist()))
            values = np.array(dense(host)) if copy else dense(host)
            is_native = host.framework == self._framework and host.layout == "dense"
            return Leaf(values, host.dtype, is_array=True, is_native=is_native)
        if is_number(value) or is_number_list(value):
            values = np.array(value)
            if values.dtype.kind in "biufc":
                return Leaf(values, values.dtype.name)
        text = _text(value)
        return None if text is None else Leaf(text=text)


@dataclass
class ArrayCollector:
    """The arrays of one call's results by label, gathered while their structure is described."""

    reader: Reader
    arrays: dict[str, Array] = field(default_factory=dict)
    # The outputs that must lie on the target's device, by label.
    on_device: dict[str, Any] = field(default_factory=dict)

    def output(
        self,
        value: Any,
        concrete: Callable[[Any], Any],
        axes: Mapping[str, tuple[int, ...]],
        name: str = "",
        outer: tuple[int, ...] = (),
    ) -> ResultNode:
        """Collect the arrays of a nested output, and return its structure. `concrete` maps a
        compiler's stand-in to the real array, and `axes` gives a permutation by output name."""
        inside = parts(value)
        if inside is None:
            return self._output_leaf(concrete(value), name, axes.get(name, ()))
        if id(value) in outer:
            return ResultNode(kind="value", text="...")
        keys = [key_text(key, position) for position, key in enumerate(inside)]
        items = {
            key: self.output(item, concrete, axes, joined(name, key), (*outer, id(value)))
            for key, item in zip(keys, inside.values(), strict=True)
        }
        integer_keys = all(type(key) is int for key in inside)
        return ResultNode(kind=_container_kind(value), items=items, integer_keys=integer_keys)

    def _output_leaf(self, value: Any, name: str, axes: tuple[int, ...]) -> ResultNode:
        leaf = self.reader.leaf(value)
        if leaf is None:
            raise Unsupported(
                f"its {output_label(name)} is a {type(value).__name__}, which cannot be compared; "
                "return what it holds"
            )
        node = self._node(leaf, name, output_label(name))
        # A framework may keep integers and lone values on the host.
        if leaf.is_native and leaf.shape and "float" in leaf.dtype:
            self.on_device[node.label] = value
        if axes and len(axes) == len(leaf.shape):
            self.arrays[node.label] = self.arrays[node.label].transpose(axes)
        return node

    def change(self, name: str, subject: str, now: Leaf, before: Leaf | None) -> ResultNode:
        """Collect the new and the old values of an argument or state that a call may have
        changed."""
        node = self._node(now, name, change_label(subject))
        if node.label and before and before.values is not None and before.shape == now.shape:
            self.arrays[before_label(node.label)] = before.values
        return node

    def _node(self, leaf: Leaf, name: str, label: str) -> ResultNode:
        if leaf.values is None:
            return ResultNode(kind="value", name=name, text=leaf.text)
        while label in self.arrays:  # A key may hold a dot.
            label += "'"
        self.arrays[label] = leaf.values
        kind: Any = "array" if leaf.is_array else "number"
        return ResultNode(kind=kind, name=name, label=label, dtype=leaf.dtype, shape=leaf.shape)


def _container_kind(value: Any) -> Any:
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, tuple):
        return "named tuple" if field_names(value) else "tuple"
    return "list" if hasattr(value, "append") and hasattr(value, "index") else "object"
