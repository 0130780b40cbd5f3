"""Arguments from --input, --tensor and --data, or from what a model declares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from xbench.errors import InputError
from xbench.ops.base import Array
from xbench.plugin.arrays import HostArray
from xbench.plugin.discovery import Plugins
from xbench.plugin.export import InputShape
from xbench.plugin.model import DeclaredInput
from xbench.plugin.runtime import parameter_name
from xbench.spec.data_files import first_samples, read_arrays
from xbench.spec.inputs import read_inputs
from xbench.workloads.code.arguments.declared import batch_axis, fitted, fixed_batch
from xbench.workloads.code.arguments.given import Arguments, host_array
from xbench.workloads.code.dtypes import kind_of
from xbench.workloads.code.nesting import is_array
from xbench.workloads.code.trial import Operand

DEFAULT_BATCH = 8
_MOST_VALUES = 2**30
_MORE_DTYPES = ("int8", "int16", "uint8", "uint16", "uint32", "uint64", "complex64", "complex128")
# Of --data, for calibrating and testing a quantized model.
_MOST_SAMPLES = 512
Declared = Sequence[DeclaredInput]


@dataclass
class Shapes:
    """--input or --tensor as texts, and by position the values of those that were arrays."""

    texts: list[str] = field(default_factory=list)
    arrays: dict[int, Array] = field(default_factory=dict)


def shapes_from(value: Any, batched: bool, plugins: Plugins) -> Shapes:
    """From a text, a shape or an array, or from lists and mappings of them."""
    found = Shapes()
    several = isinstance(value, list | tuple) and not _is_shape(value)
    for item in [] if value is None else value if several else [value]:
        for name, leaf in _named(item, ""):
            if is_array(leaf):
                array = found.arrays[len(found.texts)] = _values(leaf, name or "input", plugins)
                sizes = ",".join(map(str, array.shape[batched:]))
                leaf = sizes if sizes and array.dtype.kind == "f" else f"{sizes}:{_dtype(array)}"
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


def _values(tensor: Any, name: str, plugins: Plugins) -> Array:
    host = host_array(tensor, plugins)
    if host and host.layout != "dense":
        raise InputError(f"{name} is no dense array, as `input` needs; give it in `args`")
    return _usable(np.array(host.values if host else tensor), name)


def _usable(array: Array, where: str) -> Array:
    if array.dtype.kind not in "biufc":
        raise InputError(f"{where} holds {array.dtype.name}, not numbers; give numbers")
    if not array.size:
        raise InputError(f"{where} is empty, with shape {list(array.shape)}; give some values")
    return array


def _dtype(array: Array) -> str:
    return "float32" if array.dtype.kind == "f" else array.dtype.name


def read_shapes(inputs: Shapes, tensors: Shapes) -> tuple[list[InputShape], list[InputShape]]:
    return (
        read_inputs(inputs.texts, scalars=True, more_dtypes=_MORE_DTYPES),
        read_inputs(tensors.texts, "--tensor", scalars=True, more_dtypes=_MORE_DTYPES),
    )


def from_shapes(
    inputs: Shapes,
    tensors: Shapes,
    data: str | None,
    batch: int | None,
    declared: Declared = (),
    parameters: Sequence[str] = (),
    for_model: bool = False,
) -> Arguments:
    """`parameters` are the baseline's. One of them may show that an unnamed input is a mask."""
    stored = read_arrays(Path(data)) if data else {}
    if data and not stored:
        raise InputError(f"{data}: it holds no array; save the inputs in it by name")
    shapes, wholes = read_shapes(inputs, tensors)
    if stored and not (shapes or wholes):
        shapes, wholes = _from_file(stored, declared)
    wanted = fitted(shapes, wholes, declared)
    real = [*inputs.arrays.values(), *(stored[s.name] for s in shapes[:1] if not inputs.texts)]
    lengths = [len(array) for array in real if array.ndim and len(array)]
    batch = batch or fixed_batch(declared) or next(iter(lengths), DEFAULT_BATCH)
    is_inner = all(one.batch_axis != 0 for one in wanted) and any(x.batch_axis for x in wanted)
    found = Arguments(batch=batch if is_inner else None)
    for number, shape in enumerate(wanted):
        batched = shape.batch_axis == 0
        name = shape.name or ("input" if not number else f"input {number + 1}")
        if any(name == own for own, _, _ in declared):
            name = parameter_name(name)  # In a file's names, a dot means no nesting.
        sizes = shape.sizes(batch)
        _require_room(name, sizes, found.operands)
        is_input = number < len(shapes)
        array = inputs.arrays.get(number) if is_input else tensors.arrays.get(number - len(shapes))
        where, dtype = name, shape.dtype
        if key := _key_in(stored, shape.name, number, batched):
            where = f"{data}: {key}"
            array = _usable(stored[key], where)
        if array is not None:
            samples = array[:_MOST_SAMPLES] if batched and array.ndim else array
            array = first_samples(array, sizes, where) if sizes else array
            # Images are stored as bytes, and a model's first layer takes floating point.
            is_image = for_model and array.dtype == np.uint8 and array.ndim > 3
            dtype = _dtype_for(array, dtype or ("float32" if is_image else ""), where)
            found.arrays[number] = HostArray(values=array, dtype=array.dtype.name, shape=sizes)
            if batched and len(samples) >= 2 * batch:
                found.samples[number] = samples
        role = shape.name or next(iter(parameters[number:]), "")
        operand = Operand(
            name=name,
            shape=sizes,
            dtype="" if kind_of(dtype) == "float" else dtype,
            origin="seeded" if array is None else "data",
            named=bool(shape.name),
            batched=batched,
            is_mask="mask" in role.lower() and kind_of(dtype) != "complex",
        )
        found.operands.append(operand)
    if stored and not found.arrays:
        names = ", ".join(one.name for one in found.operands if one.named) or "x"
        raise InputError(
            f"{data}: none of its arrays ({', '.join(stored)}) is called {names}; rename one"
        )
    return found


def asked_dtype(inputs: Shapes, tensors: Shapes) -> str | None:
    """The floating point that a shape names, which the whole race then runs in."""
    for given, shapes in zip((inputs, tensors), read_shapes(inputs, tensors), strict=True):
        for number, shape in enumerate(shapes):
            if "float" in shape.dtype and number not in given.arrays:
                return shape.dtype
    return None


def _key_in(stored: Mapping[str, Array], name: str, number: int, batched: bool) -> str | None:
    """In a file, x and y stand for the first two inputs."""
    usual = {0: "x", 1: "y" if batched else ""}.get(number, "")
    return next((key for key in (name, usual) if key and key in stored), None)


def _dtype_for(array: Array, asked: str, where: str) -> str:
    """The dtype that the values are given in. It must hold them as they are."""
    if not asked:
        return _dtype(array)
    with np.errstate(all="ignore"):
        if kind_of(asked) in ("float", "complex"):
            fits = kind_of(asked) == "complex" or array.dtype.kind != "c"
        else:
            fits = array.dtype.kind != "c" and np.array_equal(array.astype(asked), array)
    if not fits:
        raise InputError(f"{where} has values that {asked} cannot hold; give another dtype")
    return asked


def _require_room(name: str, sizes: Sequence[int], others: Sequence[Operand]) -> None:
    if prod(sizes) > _MOST_VALUES:
        raise InputError(
            f"{name} {list(sizes)} is over the limit of {_MOST_VALUES:,} values; "
            "use a smaller --batch"
        )
    for other in others:
        if f"{name}.".startswith(f"{other.name}.") or other.name.startswith(f"{name}."):
            raise InputError(f"the tensor {name} clashes with {other.name}; rename one")


def _from_file(
    stored: Mapping[str, Array], declared: Declared
) -> tuple[list[InputShape], list[InputShape]]:
    """Return those that have the batch as their first axis, and the others.

    In a file of x and y, y holds labels that no model takes.
    """
    names = ["x"] if stored.keys() <= {"x", "y"} and len(declared) < 2 else list(stored)
    whole = {one[0] for one in declared if batch_axis(one, declared) != 0}
    return (
        [InputShape(n, stored[n].shape[1:], "") for n in names if n in stored and n not in whole],
        [InputShape(n, stored[n].shape, "") for n in names if n in whole],
    )
