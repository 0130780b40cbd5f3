"""The tensors of a race, from --input, --tensor and --data, or from what a model declares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from xbench.errors import InputError
from xbench.ops.base import Array, Kind
from xbench.plugin.export import InputShape
from xbench.spec.data_files import first_samples, read_arrays
from xbench.spec.inputs import read_inputs
from xbench.workloads.code.loading import Identity
from xbench.workloads.code.nesting import is_tensor
from xbench.workloads.code.trial import Input

DEFAULT_BATCH = 8
_MOST_VALUES = 2**30


@dataclass
class Given:
    """--input or --tensor as texts, and by position the values of those that were arrays."""

    texts: list[str] = field(default_factory=list)
    arrays: dict[int, Array] = field(default_factory=dict)


def given_as(value: Any, batched: bool) -> Given:
    """From a text, a shape or an array, or from lists and mappings of them."""
    found = Given()
    several = isinstance(value, list | tuple) and not _is_shape(value)
    for item in [] if value is None else value if several else [value]:
        for name, leaf in _named(item, ""):
            if is_tensor(leaf):
                array = found.arrays[len(found.texts)] = _on_host(leaf)
                sizes = ",".join(map(str, array.shape[batched:]))
                leaf = sizes if array.dtype.kind == "f" else f"{sizes}:{_kind(str(array.dtype))}"
            text = ",".join(map(str, leaf)) if isinstance(leaf, list | tuple) else str(leaf)
            found.texts.append(f"{name}={text}" if name else text)
    return found


def _is_shape(value: Sequence[Any]) -> bool:
    return all(isinstance(size, Integral) for size in value)


def _named(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and not _is_shape(value):
        value, name = dict(enumerate(value)), name or "input"
    if not isinstance(value, Mapping):
        yield name, value
        return
    for key, item in value.items():
        yield from _named(item, f"{name}.{key}" if name else str(key))


def _on_host(tensor: Any) -> Array:
    return np.array(tensor.detach().cpu().numpy() if hasattr(tensor, "detach") else tensor)


def _kind(dtype: str) -> Kind:
    return "bool" if dtype == "bool" else "int" if "int" in dtype else "float"


@dataclass(frozen=True)
class Tensors:
    inputs: list[Input]
    # The real values, by name.
    arrays: dict[str, Array]
    # What --input asked its floating point to be.
    dtype: str | None


def settle_tensors(
    inputs: Given,
    tensors: Given,
    data: str | None,
    batch: int | None,
    identities: Sequence[Identity],
) -> Tensors:
    stored = read_arrays(Path(data)) if data else {}
    declared = next((identity.inputs for identity in identities if identity.inputs), [])
    shapes = read_inputs(inputs.texts, scalars=True)
    wholes = read_inputs(tensors.texts, "--tensor", scalars=True)
    if not (shapes or wholes):
        shapes = _from_file(stored, declared) if stored else _declared(declared)
    if not (shapes or wholes):
        raise InputError("no input is given; add one without its batch, as in --input 3,224,224")
    real = [*inputs.arrays.values(), *list(stored.values())[: not inputs.texts]]
    fixed = [shape[0] for _, shape, _ in declared if shape and shape[0]]
    batch = batch or next(iter([*fixed, *(len(a) for a in real if a.ndim)]), DEFAULT_BATCH)
    found, arrays = list[Input](), {}
    for number, shape in enumerate([*shapes, *wholes]):
        batched = number < len(shapes)
        known = {name: dtype for name, _, dtype in declared}
        dtype = (
            shape.dtype
            or known.get(shape.name)
            or (declared[number][2] if declared[number:] and not shape.name else "")
        )
        name = shape.name or ("input" if not number else f"input {number + 1}")
        sizes = (batch, *shape.shape) if batched else shape.shape
        _require_room(name, sizes, found)
        key = next(
            (
                k
                for k in (shape.name, "x" * (number == 0), "y" * (number == 1 and batched))
                if k in stored
            ),
            None,
        )
        array = inputs.arrays.get(number) if batched else tensors.arrays.get(number - len(shapes))
        array = stored[key] if key else array
        if array is not None and not dtype and array.dtype.kind in "ib":
            dtype = "bool" if array.dtype.kind == "b" else "int64"
        kind = _kind(dtype)
        if array is not None:
            where = f"{data}: {key}" if key else name
            arrays[name] = first_samples(array, sizes, where) if sizes else array
        own = "" if kind == "float" else dtype
        found.append(
            Input(
                name=name,
                named=bool(shape.name),
                shape=sizes,
                kind=kind,
                dtype=own,
                batched=batched,
            )
        )
    if stored and not arrays:
        names = ", ".join(one.name for one in found if one.named) or "x"
        raise InputError(
            f"{data}: none of its arrays ({', '.join(stored)}) is called {names}; rename one"
        )
    asked = (shape.dtype for shape in (*shapes, *wholes) if "float" in shape.dtype)
    return Tensors(found, arrays, next(asked, None))


def _require_room(name: str, sizes: Sequence[int], others: Sequence[Input]) -> None:
    if prod(sizes) > _MOST_VALUES:
        raise InputError(
            f"{name} {list(sizes)} is over the limit of {_MOST_VALUES:,} values; "
            "use a smaller --batch"
        )
    for other in others:
        if f"{name}.".startswith(f"{other.name}.") or other.name.startswith(f"{name}."):
            raise InputError(f"the tensor {name} clashes with {other.name}; rename one")


def _from_file(stored: Mapping[str, Array], declared: Sequence[Any]) -> list[InputShape]:
    """In a file of x and y, y holds labels that no model takes."""
    names = ["x"] if stored.keys() <= {"x", "y"} and len(declared) < 2 else list(stored)
    return [InputShape(name, stored[name].shape[1:], "") for name in names if name in stored]


def _declared(declared: Sequence[tuple[str, Sequence[int | None], str]]) -> list[InputShape]:
    for name, shape, _ in declared:
        if not all(shape[1:]):
            raise InputError(
                f"the model leaves a size of {name} open; give it as --input {name}=SHAPE"
            )
    return [
        InputShape(name, tuple(size or 1 for size in shape[1:]), dtype)
        for name, shape, dtype in declared
    ]
