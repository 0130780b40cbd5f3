"""Produce the values of a call's arguments, which are the same in every contender's worker."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from math import log
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xbench.errors import InputError
from xbench.graph.dtypes import compute_dtype, item_bytes, largest
from xbench.graph.model import Graph, Tensor
from xbench.graph.values import OVERFLOW_AT, WIDE_SHIFT, Values, normal
from xbench.lowering.placement import Placement, channels_last_axes
from xbench.ops.base import Array
from xbench.plugin.arrays import HostArray
from xbench.plugin.model import Model
from xbench.spec.user_code import located
from xbench.workloads.code.arguments.binding import Binding, bind_inputs, nested_inputs
from xbench.workloads.code.dtypes import kind_of, real_dtype, with_real_dtype
from xbench.workloads.code.nesting import mapped
from xbench.workloads.code.pickling import unpickled
from xbench.workloads.code.rounding import rounded
from xbench.workloads.code.trial import SMALL_SCALE, Draw, Operand, SavedArguments, Trial


class FilledArguments(NamedTuple):
    """The args and kwargs for a call, with the framework's tensors filled in."""

    # The same objects as in `args` and `kwargs`, by the names that all contenders share.
    named: dict[str, Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class DrawnArray:
    """One array among a call's arguments, with its values on the host."""

    name: str
    # The values, with the axes and the dtype that the contender gets.
    host: HostArray
    # Whether a step takes its gradient.
    varies: bool
    placement: Placement | None = None

    def as_written(self, array: Array) -> Array:
        """Move an array from this argument's layout back to the axes that the user wrote."""
        if self.placement and array.shape == self.host.shape:
            return self.placement.from_target(array)
        return array


@dataclass(frozen=True)
class DrawnArguments:
    """One set of values for a call's arguments, still on the host."""

    arrays: list[DrawnArray]
    # Given a tensor for each array, this function builds a fresh set of arguments.
    fill: Callable[[Sequence[Any]], FilledArguments]
    # Everything in the arguments that is not an array.
    constants: Hashable = None

    def fits(self, other: "DrawnArguments") -> bool:
        """Return whether a call that was compiled for these arguments can also take `other`."""
        forms = [
            [(a.name, a.host.values.shape, a.host.shape, a.host.dtype) for a in drawn.arrays]
            for drawn in (self, other)
        ]
        return forms[0] == forms[1] and self.constants == other.constants


def dtype_in(trial: Trial, dtype: str, as_written: str) -> str:
    """Return the dtype that an array gets in a trial, given that it has `dtype` when the code runs
    in the dtype `as_written`."""
    real = real_dtype(dtype)
    wanted = compute_dtype(trial.precision)
    if not real or trial.precision == as_written:
        return dtype
    widened = item_bytes(wanted) > max(item_bytes(trial.dtype), item_bytes(real))
    if widened or real == compute_dtype(as_written):
        return with_real_dtype(dtype, wanted)
    return dtype


def saved_for(trial: Trial, draw: Draw) -> SavedArguments:
    """Return the saved arguments to use: the fresh set, if there is one, for a new draw or an odd
    batch, and otherwise the usual set."""
    is_fresh = draw == "new" or trial.batch_number % 2
    return trial.fresh if is_fresh and trial.fresh else trial.arguments


def draw_arguments(
    trial: Trial, draw: Draw, model: Model, layout: str, source: str
) -> DrawnArguments:
    """Produce a trial's arguments on the host, in the target's `layout`. `source` names the
    contender in errors."""
    saved = saved_for(trial, draw)
    templates = [(Path(one.file).read_bytes(), one.first) for one in saved.templates]
    inputs = nested_inputs(saved.operands)
    # The first `fill` binds the inputs to the parameters, and later ones reuse that binding.
    bindings: list[Binding] = []

    def fill(tensors: Sequence[Any]) -> FilledArguments:
        args, kwargs = _unpickled(templates, tensors)
        if not inputs:
            return FilledArguments(
                dict(zip(saved.positional, args, strict=True)) | kwargs, args, kwargs
            )
        if not bindings:
            bindings.append(bind_inputs(model.signature(), saved.operands, kwargs, source))
        named = mapped(inputs, lambda slot: tensors[slot.index])
        keywords = {parameter: named[name] for parameter, name in bindings[0].keywords.items()}
        return FilledArguments(
            named | kwargs, [named[n] for n in bindings[0].positional], keywords | kwargs
        )

    has_floats = any(operand.kind in ("float", "complex") for operand in saved.operands)
    arrays = []
    for operand in saved.operands:
        # Integers beside floating point are often offsets, whose order matters.
        stays = draw == "reordered" and has_floats and operand.kind in ("int", "bool")
        host = _host_array(trial, operand, "usual" if stays else draw)
        placement = None
        if layout == "channels_last" and _is_image(operand):
            placement = _channels_last(len(operand.shape), model.strided)
            values = placement.to_target(host.values)
            host = replace(host, values=values, shape=values.shape, strides=None)
        wanted = trial.input_gradients or operand.origin == "args"
        arrays.append(DrawnArray(operand.name, host, wanted and operand.has_gradient, placement))
    return DrawnArguments(arrays, fill, tuple(templates))


def _unpickled(
    templates: Sequence[tuple[bytes, int]], tensors: Sequence[Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Rebuild the user's pickled args and kwargs, with `tensors` in the places of their arrays."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for data, first in templates:
        try:
            more, keywords = unpickled(data, tensors[first:])
        except Exception as error:
            raise InputError(
                f"a worker cannot rebuild the arguments ({located(error)}); define their classes "
                "in a file that it can import, or give plain containers"
            ) from None
        args, kwargs = [*args, *more], kwargs | keywords
    return args, kwargs


def _is_image(operand: Operand) -> bool:
    return operand.batched and operand.kind == "float" and len(operand.shape) > 2


def _channels_last(rank: int, strided: bool) -> Placement:
    if strided:
        return Placement(tuple(range(rank)), channels_last_strides=True)
    return Placement(channels_last_axes(rank))


def _host_array(trial: Trial, operand: Operand, draw: Draw) -> HostArray:
    """Load or draw one operand's values, and round them to the trial's dtype."""
    if operand.file and trial.batch_number:
        values = _later_batch(operand, operand.file, trial.batch_number)
    elif operand.file:
        values = _given(operand, np.load(operand.file), draw)
    elif trial.batch_number:
        renamed = operand.model_copy(update={"name": f"{operand.name} {trial.batch_number}"})
        values = _seeded(renamed, draw, trial.dtype)
    else:
        values = _seeded(operand, draw, trial.dtype)
    dtype, rounds_to = compute_dtype(trial.precision), compute_dtype(trial.dtype)
    if operand.dtype:
        as_written = trial.args_dtype if operand.origin == "args" else trial.own_dtype
        dtype = dtype_in(trial, operand.dtype, as_written)
        rounds_to = dtype_in(trial.but(precision=trial.dtype), operand.dtype, as_written)
    if real := real_dtype(rounds_to):
        is_drawn = not (operand.file or operand.is_mask)
        values = rounded(trial, operand.name, values, real, is_drawn)
    indices = np.load(operand.indices_file) if operand.indices_file else None
    fields = {**operand.fields, "strides": tuple(operand.fields.get("strides") or ()) or None}
    return HostArray(values=values, dtype=dtype, shape=operand.shape, indices=indices, **fields)


def _given(operand: Operand, values: Array, draw: Draw) -> Array:
    """Return the user's own values for a draw. They are never changed, and at most reordered."""
    if draw == "reordered":
        axis = next((axis for axis, size in enumerate(values.shape) if size > 1), None)
        return values if axis is None else np.roll(values, 1, axis)
    if draw != "usual" and operand.origin == "data" and operand.batched:
        return np.roll(values, 1, 0)
    return values


def _later_batch(operand: Operand, file: str, number: int) -> Array:
    """Return batch `number` of the user's data. Data that holds only one batch is reordered."""
    if not operand.samples_file:
        is_batch = operand.origin == "data" and operand.batched
        return np.asarray(np.roll(np.load(file), number, 0) if is_batch else np.load(file))
    size = operand.shape[0]
    start = number % (operand.samples // size) * size
    return np.array(np.load(operand.samples_file, mmap_mode="r")[start : start + size])


def _seeded(operand: Operand, draw: Draw, dtype: str) -> Array:
    """Draw random values for an operand, from a seed that its name determines."""
    name = operand.name if draw == "usual" else f"{operand.name} new"
    shape = operand.shape
    generator = np.random.RandomState(zlib.crc32(name.encode()))
    if operand.kind == "bool" and shape[-1:] > (1,):
        return Values(Graph({name: Tensor(shape, "bool")}, ()), "float32").input(name)
    if operand.is_mask or operand.kind == "bool":
        return _padding_mask(shape, generator)
    if operand.kind == "int":
        ids = np.asarray(generator.randint(0, operand.limit, shape, np.int64))
        # Mistakes tend to lie at the ends of a range, so the ids include both ends.
        ends = generator.choice(ids.size, min(ids.size, 2), replace=False)
        ids.flat[ends] = (operand.limit - 1, 0)[: len(ends)]
        return ids
    values = normal(name, shape)
    if operand.kind == "complex":
        values = np.asarray(values + 1j * normal(f"{name} imag", shape))
    if draw == "wide":
        most = largest("float32" if dtype == "float64" else dtype)
        return np.asarray((values + WIDE_SHIFT) * (log(most) / OVERFLOW_AT))
    return np.asarray(values * SMALL_SCALE) if draw == "small" else values


def _padding_mask(shape: tuple[int, ...], generator: np.random.RandomState) -> Array:
    """Draw a mask whose rows hold ones and then up to a quarter of zeros, with at least one of each
    if there is room."""
    if shape[-1:] <= (1,):
        return np.ones(shape, np.int64)
    padding = generator.randint(1, max(shape[-1] // 4, 1) + 1, (*shape[:-1], 1))
    return np.asarray(np.arange(shape[-1]) < shape[-1] - padding, np.int64)


def needs_64_bits(drawn: DrawnArguments) -> bool:
    """Return whether any argument is float64, or holds integers that do not fit 32 bits. Ids often
    have 64 bits that they do not need."""
    for host in (array.host for array in drawn.arrays):
        if real_dtype(host.dtype) == "float64":
            return True
        if kind_of(host.dtype) == "int" and host.dtype.endswith("64") and host.values.size:
            narrow = np.iinfo(host.dtype.replace("64", "32"))
            if host.values.min() < narrow.min or host.values.max() > narrow.max:
                return True
    return False
