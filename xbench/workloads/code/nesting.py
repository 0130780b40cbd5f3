"""Walk nested arguments and results: containers, dataclasses and other objects.

A pytree library such as optree does not fit here: `leaves` must enter arbitrary objects and survive
cycles, and `mapped` and `arrays_in` run inside the clock, where optree takes several times as long
once it is told to enter only plain containers.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from enum import Enum
from functools import cache
from inspect import isroutine
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np

# The attribute in which a backward pass leaves a gradient on a tensor.
GRAD = "grad"
_ARRAY_METHODS = ("__array__", "__dlpack__", "numpy", "dense_shape")
_LEAF_TYPES = (Number, np.generic, str, bytes, Enum, type, ModuleType, set, frozenset)
# A longer list of numbers counts as one array.
_MAX_SINGLE_NUMBERS = 64
# A torch module keeps its attributes in these, and its users never write their names.
_TORCH_INTERNAL_KEYS = ("_modules", "_parameters", "_buffers")


@dataclass(frozen=True)
class TensorPlaceholder:
    """A marker that takes a tensor's place among nested arguments, and holds the tensor's index."""

    index: int


@cache
def _is_array_type(kind: type) -> bool:
    if issubclass(kind, np.generic | tuple | Mapping) or is_dataclass(kind):
        return False
    # Flax and Keras wrap an array in a variable, which passes for one.
    if isinstance(getattr(kind, "value", None), property):
        return False
    converts = any(hasattr(kind, method) for method in _ARRAY_METHODS)
    return hasattr(kind, "todense") or (converts and hasattr(kind, "shape"))


def is_array(value: Any) -> bool:
    """Return whether `value` is an array of any framework, or a compiler's tracer for one."""
    kind: Any = type(value)
    return _is_array_type(kind)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number | np.bool_) and not isinstance(
        value, Enum
    )


def is_number_list(value: Any) -> bool:
    """Return whether `value` is a list or tuple of numbers long enough to count as one array."""
    is_long = type(value) in (list, tuple) and len(value) > _MAX_SINGLE_NUMBERS
    return is_long and all(map(is_number, value))


def field_names(value: Any) -> tuple[str, ...]:
    """Return the field names of a named tuple, or () for any other value. The named tuples that
    torch returns have no `_fields`."""
    names = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
    return tuple(names) if isinstance(value, tuple) and len(names) == len(value) else ()


def slot_names(kind: type) -> list[str]:
    """Return the attributes that a class and its bases declare in `__slots__`, except dunders."""
    listed = (vars(base).get("__slots__", ()) for base in kind.__mro__)
    names = [name for slots in listed for name in ([slots] if isinstance(slots, str) else slots)]
    return [name for name in names if not name.startswith("__")]


def parts(value: Any) -> dict[Any, Any] | None:
    """Return what a container or an object holds, by key, index or attribute. Return None for a
    leaf."""
    if value is None or is_array(value) or isinstance(value, _LEAF_TYPES) or is_number_list(value):
        return None
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple | deque):
        return dict(zip(field_names(value) or range(len(value)), value, strict=True))
    if isroutine(value):
        return None
    slots = {name: getattr(value, name) for name in slot_names(type(value)) if hasattr(value, name)}
    return {**slots, **getattr(value, "__dict__", {})} or None


def key_text(key: Any, position: int) -> str:
    """Return the text of a key for use in a dotted name, or its position if it has no stable text.
    An optimizer's state, for example, has tensors as keys."""
    return str(key) if isinstance(key, str | int | float | tuple | Enum) else str(position)


def joined(name: str, key: str) -> str:
    """Append `key` to a dotted name, unless it is one of torch's internal keys such as
    `_modules`."""
    if key in _TORCH_INTERNAL_KEYS:
        return name
    return f"{name}.{key}" if name else key


def leaves(tree: Any, name: str = "", outer: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each leaf of a nested value with its dotted name, such as `batch.ids` or `pair.0`.

    `outer` has the ids of the enclosing containers, so that a cycle is not followed.
    """
    inside = parts(tree)
    if inside is None:
        yield name, tree
    elif id(tree) not in outer:
        for position, (key, item) in enumerate(inside.items()):
            yield from leaves(item, joined(name, key_text(key, position)), (*outer, id(tree)))


def named_arrays(tree: Any) -> list[tuple[str, Any]]:
    """Return each array in a nested value, with its dotted name."""
    if is_array(tree):
        return [("", tree)]
    return [(name, leaf) for name, leaf in leaves(tree) if is_array(leaf)]


def arrays_in(tree: Any) -> tuple[Any, ...]:
    """Return the arrays in a nested value. Plain containers take a fast path, since this runs
    inside the clock."""
    if is_array(tree):
        return (tree,)
    if type(tree) in (tuple, list, dict):
        items = tree.values() if type(tree) is dict else tree
        return tuple([array for item in items for array in arrays_in(item)])
    return tuple(array for _, array in named_arrays(tree))


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of nested plain lists, tuples and dicts, with `change` applied to every other
    value, in order."""
    if type(tree) in (list, tuple):
        return type(tree)(mapped(item, change) for item in tree)
    if type(tree) is dict:
        return {key: mapped(item, change) for key, item in tree.items()}
    return change(tree)
