"""Build a race's arguments from --input, --tensor and --data, or from the inputs that a model
declares."""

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
from xbench.workloads.code.arguments.declared import batch_axis, fit_to_declared, fixed_batch
from xbench.workloads.code.arguments.given import Arguments, host_array
from xbench.workloads.code.dtypes import kind_of
from xbench.workloads.code.nesting import is_array
from xbench.workloads.code.trial import Operand

DEFAULT_BATCH = 8
_MAX_VALUES = 2**30
_MORE_DTYPES = ("int8", "int16", "uint8", "uint16", "uint32", "uint64", "complex64", "complex128")
# At most this many samples of --data are kept, to calibrate and test a quantized model.
_MAX_SAMPLES = 512
Declared = Sequence[DeclaredInput]


@dataclass
class Shapes:
    """The values of --input or --tensor: a text for each shape, and the real array, by position,
    wherever the user passed one."""

    texts: list[str] = field(default_factory=list)
    arrays: dict[int, Array] = field(default_factory=dict)


def shapes_from(value: Any, batched: bool, plugins: Plugins) -> Shapes:
    """Read --input or --tensor from a text, a shape or an array, or from lists and mappings of
    them."""
    found = Shapes()
    if value is None:
        return found
    several = isinstance(value, list | tuple) and not _is_shape(value)
    items = value if several else [value]
    for item in items:
        for name, leaf in _named(item, ""):
            if is_array(leaf):
                array = _values(leaf, name or "input", plugins)
                found.arrays[len(found.texts)] = array
                sizes = ",".join(map(str, array.shape[1:] if batched else array.shape))
                leaf = sizes if sizes and array.dtype.kind == "f" else f"{sizes}:{_dtype(array)}"
            text = ",".join(map(str, leaf)) if isinstance(leaf, list | tuple) else str(leaf)
            found.texts.append(f"{name}={text}" if name else text)
    return found


def _is_shape(value: Sequence[Any]) -> bool:
    return all(isinstance(size, Integral) for size in value)


def _named(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each text, shape or array in nested lists and mappings, with its dotted name."""
    if isinstance(value, list | tuple) and not _is_shape(value):
        value = dict(enumerate(value))
        name = name or "input"
    if not isinstance(value, Mapping):
        yield name, value
        return
    for key, item in value.items():
        yield from _named(item, f"{name}.{key}" if name else str(key))


def _values(tensor: Any, name: str, plugins: Plugins) -> Array:
    """Copy a dense array of any framework into a NumPy array."""
    host = host_array(tensor, plugins)
    if host and host.layout != "dense":
        raise InputError(f"{name} is no dense array, as `input` needs; give it in `args`")
    return _usable(np.array(host.values if host else tensor), name)


def _usable(array: Array, where: str) -> Array:
    """Return the array, or raise InputError if it is empty or does not hold numbers."""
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
    """Return the arguments that the shapes, the `data` file and a model's declared inputs describe.

    `parameters` are the baseline's. A parameter's name may show that an unnamed input is a mask.
    """
    stored = read_arrays(Path(data)) if data else {}
    if data and not stored:
        raise InputError(f"{data}: it holds no array; save the inputs in it by name")
    shapes, unbatched = read_shapes(inputs, tensors)
    if stored and not (shapes or unbatched):
        shapes, unbatched = _from_file(stored, declared)
    wanted = fit_to_declared(shapes, unbatched, declared)
    real = list(inputs.arrays.values())
    if shapes and not inputs.texts:
        real.append(stored[shapes[0].name])
    lengths = [len(array) for array in real if array.ndim and len(array)]
    batch = batch or fixed_batch(declared) or next(iter(lengths), DEFAULT_BATCH)
    has_inner_batch = all(one.batch_axis != 0 for one in wanted) and any(
        x.batch_axis for x in wanted
    )
    found = Arguments(batch=batch if has_inner_batch else None)
    for number, shape in enumerate(wanted):
        batched = shape.batch_axis == 0
        name = shape.name or ("input" if not number else f"input {number + 1}")
        if any(name == own for own, _, _ in declared):
            name = parameter_name(name)  # In a file's names, a dot means no nesting.
        sizes = shape.sizes(batch)
        _require_room(name, sizes, found.operands)
        is_input = number < len(shapes)
        array = inputs.arrays.get(number) if is_input else tensors.arrays.get(number - len(shapes))
        where = name
        dtype = shape.dtype
        if key := _key_in(stored, shape.name, number, batched):
            where = f"{data}: {key}"
            array = _usable(stored[key], where)
        if array is not None:
            samples = array[:_MAX_SAMPLES] if batched and array.ndim else array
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
    """Return the floating-point dtype that a shape names, if any. The whole race then runs in
    it."""
    for given, shapes in zip((inputs, tensors), read_shapes(inputs, tensors), strict=True):
        for number, shape in enumerate(shapes):
            if "float" in shape.dtype and number not in given.arrays:
                return shape.dtype
    return None


def _key_in(stored: Mapping[str, Array], name: str, number: int, batched: bool) -> str | None:
    """Return the key of an input's values in the data file: its name, or x and y for the first
    two."""
    usual = {0: "x", 1: "y" if batched else ""}.get(number, "")
    return next((key for key in (name, usual) if key and key in stored), None)


def _dtype_for(array: Array, asked: str, where: str) -> str:
    """Return the dtype in which to pass an array. Raises InputError if `asked` cannot hold its
    values."""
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
    """Raise InputError if an array is too large, or its dotted name clashes with another's."""
    if prod(sizes) > _MAX_VALUES:
        raise InputError(
            f"{name} {list(sizes)} is over the limit of {_MAX_VALUES:,} values; "
            "use a smaller --batch"
        )
    for other in others:
        if f"{name}.".startswith(f"{other.name}.") or other.name.startswith(f"{name}."):
            raise InputError(f"the tensor {name} clashes with {other.name}; rename one")


def _from_file(
    stored: Mapping[str, Array], declared: Declared
) -> tuple[list[InputShape], list[InputShape]]:
    """Return the shapes of a data file's arrays: those with the batch as first axis, and the
    others.

    In a file of only x and y, y is taken for labels and left out, unless the model declares two
    inputs.
    """
    names = ["x"] if stored.keys() <= {"x", "y"} and len(declared) < 2 else list(stored)
    whole = {one[0] for one in declared if batch_axis(one, declared) != 0}
    return (
        [InputShape(n, stored[n].shape[1:], "") for n in names if n in stored and n not in whole],
        [InputShape(n, stored[n].shape, "") for n in names if n in whole],
    )
