"""Detect what a call changes in its arguments, closure and attributes, and undo the changes."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, MutableMapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from inspect import isfunction, ismethod, isroutine
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from xbench.plugin.arrays import Arrays, HostArray
from xbench.spec.user_code import is_library
from xbench.workloads.code.nesting import (
    GRAD,
    arrays_in,
    is_array,
    is_number,
    is_number_list,
    joined,
    key_text,
    leaves,
    parts,
    slot_names,
)
from xbench.workloads.code.worker.reading import Leaf, Reader

# A global may lead to all of a process, so only so many of the nearest objects are looked at.
_MAX_PRIVATE_OBJECTS = 20_000


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _variables(function: FunctionType) -> dict[str, Any]:
    """Return the global and closure variables that a function refers to, by name."""
    scope = function.__globals__
    found = {name: scope[name] for name in _global_names(function.__code__) if name in scope}
    for name, cell in _cells(function).items():
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def _is_users_function(value: Any) -> bool:
    return isfunction(value) and not is_library(value.__code__.co_filename, value.__module__ or "")


def _contents(value: Any) -> dict[Any, Any] | None:
    """Return the items that a call could replace in a container, object or function, by key.
    Returns None for a leaf."""
    if _is_users_function(value):
        return _variables(value)
    if isinstance(value, set):
        return dict.fromkeys(value)
    if type(value) is list:
        return dict(enumerate(value))
    # What a compiler keeps in its wrapper is no state of the user's.
    if isinstance(value, partial) or ismethod(value) or _wrapped(value):
        return {}
    if (found := parts(value)) is not None:
        return found
    # An object that has no attributes yet may get some.
    has_attributes = type(getattr(value, "__dict__", None)) is dict
    return {} if has_attributes and type(value).__module__ != "builtins" else None


def _wrapped(value: Any) -> Any:
    is_wrapper = callable(value) and not isinstance(value, type)
    return getattr(value, "__dict__", {}).get("__wrapped__") if is_wrapper else None


def _also_reached(value: Any) -> dict[str, Any]:
    """Return the further objects that a callable refers to, such as its defaults or its `self`. A
    call cannot replace these, but it can change what they hold."""
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if ismethod(value):
        return {"self": value.__self__, "func": value.__func__}
    if _is_users_function(value):
        return {"defaults": (value.__defaults__, value.__kwdefaults__), "vars": vars(value)}
    if wrapped := _wrapped(value):
        return {"": wrapped}
    methods = (vars(type(value)).get(name) for name in ("__call__", "forward"))
    return {method.__name__: method for method in methods if method and _is_users_function(method)}


def _set_contents(holder: Any, contents: dict[Any, Any]) -> None:
    """Write `contents` back into a container, an object's attributes or a function's variables."""
    if isfunction(holder):
        cells = _cells(holder)
        for name, item in contents.items():
            if name in cells:
                cells[name].cell_contents = item
            else:
                holder.__globals__[name] = item
    elif isinstance(holder, list | deque):
        holder.clear()
        holder.extend(contents.values())
    elif isinstance(holder, MutableMapping | set):
        holder.clear()
        holder.update(contents)
    else:
        slots = slot_names(type(holder))
        for name in contents.keys() & slots:
            object.__setattr__(holder, name, contents[name])
        if hasattr(holder, "__dict__"):
            vars(holder).clear()
            vars(holder).update({k: item for k, item in contents.items() if k not in slots})


def _rewinder(value: Any) -> "partial[Any] | None":
    """Return a call that resets a random generator to its present state. Returns None for any other
    value."""
    if isinstance(value, np.random.Generator):
        return partial(setattr, value.bit_generator, "state", deepcopy(value.bit_generator.state))
    for read, write in (("get_state", "set_state"), ("getstate", "setstate")):
        if all(hasattr(type(value), method) for method in (read, write, "seed")):
            with suppress(NotImplementedError):  # SystemRandom has no state.
                return partial(getattr(value, write), getattr(value, read)())
    return None


def _state_text(state: Any) -> str:
    return repr([leaf.tolist() if is_array(leaf) else leaf for _, leaf in leaves(state)])


class Snapshot:
    """A record of the arrays, numbers and containers that are reachable from a root object, from
    which they can be restored."""

    def __init__(
        self, root: Any, reader: Reader, arrays: Arrays, private: bool, skip: Collection[int] = ()
    ) -> None:
        """Record everything under `root`. With `private`, the root is code, and its closures and
        globals count too. `skip` holds the ids of arrays that are restored elsewhere."""
        self._root, self._reader, self._arrays = root, reader, arrays
        self._private, self._skip = private, skip
        # Each container that was reached, with its contents at the start.
        self._holders: list[tuple[Any, dict[Any, Any]]] = []
        self._rewinders: list[Callable[[], Any]] = []
        self._replaced: list[tuple[Any, Any]] | None = None
        # The leaves themselves, and copies of their values, by name.
        self.objects = self.find(root, keep=True)
        self.first = self.read(self.objects, copy=True)
        self._gradients = {
            name: arrays.gradient_of(leaf) for name, leaf in self.objects.items() if is_array(leaf)
        }

    def find(self, root: Any, keep: bool = False) -> dict[str, Any]:
        """Return the arrays, numbers and other leaves under `root`, by dotted name. With `keep`,
        also note how to restore the containers and random generators on the way."""
        found: dict[str, Any] = {}
        seen: dict[int, Any] = {}
        waiting = deque([("", root)])
        count = 0
        while waiting:
            name, value = waiting.popleft()
            if is_number(value) or isinstance(value, str):
                found[name] = value
            elif id(value) not in seen and id(value) not in self._skip:
                seen[id(value)] = value
                found |= self._leaves_of(name, value)
                items = self._items_of(value, keep)
                if not self._private or count + len(items) <= _MAX_PRIVATE_OBJECTS:
                    count += len(items)
                    waiting += [(joined(name, key).rstrip("."), item) for key, item in items]
        return found

    def _leaves_of(self, name: str, value: Any) -> dict[str, Any]:
        if is_array(value) and (gradient := self._arrays.gradient_of(value)) is not None:
            return {name: value, joined(name, GRAD): gradient}
        if rewinder := _rewinder(value):
            # A generator counts by its state, which is the last argument of its rewinder.
            return {name: _state_text(rewinder.args[-1])}
        is_leaf = is_array(value) or is_number_list(value) or isinstance(value, set)
        return {name: value} if is_leaf else {}

    def _items_of(self, value: Any, keep: bool) -> list[tuple[str, Any]]:
        if value is None or is_array(value) or (isroutine(value) and not self._private):
            return []
        if rewinder := _rewinder(value):
            if keep:
                self._rewinders.append(rewinder)
            return []
        if (contents := _contents(value)) is None:
            return []
        if keep:
            self._holders.append((value, contents))
        if is_number_list(value) or isinstance(value, set):
            return []
        items = [*contents.items(), *(_also_reached(value).items() if self._private else ())]
        return [(key_text(key, position), item) for position, (key, item) in enumerate(items)]

    def read(self, objects: dict[str, Any], copy: bool = False) -> dict[str, Leaf]:
        """Bring the values of `objects` to the host, skipping any that cannot be read, such as an
        array that a call has used up."""
        found = {}
        for name, value in objects.items():
            if not self._arrays.is_deleted(value):
                # A module that is not built yet has arrays without values.
                with suppress(RuntimeError, ValueError, TypeError, AttributeError):
                    if leaf := self._reader.leaf(value, copy):
                        found[name] = leaf
        return found

    def replaced_items(self) -> list[Any]:
        """Return the current items in the places where the first call replaced arrays. This runs
        inside the clock, so the places are searched for only once."""
        if self._replaced is None:
            self._replaced = [
                (holder, key)
                for holder, first in self._holders
                for key, item in (_contents(holder) or {}).items()
                if key in first and item is not first[key] and arrays_in(item)
            ]
        return [(_contents(holder) or {}).get(key) for holder, key in self._replaced]

    def restore_numbers(self) -> None:
        """Reset counters and lists. Other additions stay, such as an optimizer's moments."""
        for holder, first in self._holders:
            numbers = {key: item for key, item in first.items() if is_number(item)}
            if isinstance(holder, list | deque) and len(holder) != len(first):
                _set_contents(holder, first)
            elif numbers:
                now = _contents(holder) or {}
                if any(key in now and now[key] is not item for key, item in numbers.items()):
                    _set_contents(
                        holder, now | {key: item for key, item in numbers.items() if key in now}
                    )

    def restore(self) -> None:
        """Restore all containers, array values, gradients and random generators to the snapshot."""
        for holder, first in self._holders:
            now = _contents(holder) or {}
            same = list(map(id, now.values())) == list(map(id, first.values()))
            if not (same and len(now.keys() & first.keys()) == len(first)) and _is_mutable(holder):
                _set_contents(holder, first)
        arrays = {name: leaf for name, leaf in self.objects.items() if is_array(leaf)}
        for name, leaf in self.read(arrays).items():
            first_leaf = self.first.get(name)
            if first_leaf and first_leaf.values is not None and not leaf.equals(first_leaf):
                self._write(arrays[name], first_leaf.values, first_leaf.dtype)
        for name, gradient in self._gradients.items():
            if self._arrays.gradient_of(arrays[name]) is not gradient:
                self._arrays.set_gradient(arrays[name], gradient)
        for rewind in self._rewinders:
            rewind()

    def _write(self, array: Any, values: Any, dtype: str) -> None:
        if isinstance(array, np.ndarray):
            array[...] = values
        else:
            self._arrays.write(array, HostArray(values=values, dtype=dtype, shape=values.shape))


def _is_mutable(holder: Any) -> bool:
    """Return whether a container's items can be written back. A read-only view such as a frozen
    dict makes its items anew on each access, so they only seem to have changed."""
    return isinstance(holder, MutableMapping) or not (
        isinstance(holder, tuple) or hasattr(holder, "keys")
    )


def changed(first: dict[str, Leaf], now: dict[str, Leaf]) -> dict[str, Leaf]:
    """Return the leaves of `now` that are missing from `first` or have other values there.

    The gradient on a tensor that has itself changed is left out: the update has used it.
    """
    found = {k: leaf for k, leaf in now.items() if k not in first or not leaf.equals(first[k])}
    used = {joined(name, GRAD) for name in found}
    return {name: leaf for name, leaf in found.items() if name not in used}
