"""Fit the inputs that the user gave to those that a model declares, and fill in the rest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xbench.errors import InputError
from xbench.plugin.export import InputShape
from xbench.plugin.model import DeclaredInput

_BATCH_NAME = re.compile(r"(?i).*batch.*|[bn]|bs|bsz")


@dataclass(frozen=True)
class SeededInput:
    """An input array to make. `shape` lacks the batch, which goes at `batch_axis` if there is
    one."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    batch_axis: int | None

    def sizes(self, batch: int) -> tuple[int, ...]:
        """Return the array's full shape at this batch size."""
        if self.batch_axis is None:
            return self.shape
        return (*self.shape[: self.batch_axis], batch, *self.shape[self.batch_axis :])


def fixed_batch(declared: Sequence[DeclaredInput]) -> int | None:
    """Return the batch size that a model's declared inputs fix, which is the first size of the
    first input that has one. Return None if any input leaves the batch open."""
    shapes = [shape for _, shape, _ in declared if shape]
    if not shapes or any(_open_batch_axis(shape) is not None for shape in shapes):
        return None
    return shapes[0][0] if isinstance(shapes[0][0], int) else None


def _open_batch_axis(shape: Sequence[int | str | None]) -> int | None:
    """Return the axis of a dynamic batch: one with a name such as `batch`, or else a dynamic first
    axis. Return None if the shape has neither."""
    for axis, size in enumerate(shape):
        if isinstance(size, str) and _BATCH_NAME.fullmatch(size):
            return axis
    return None if isinstance(shape[0], int) else 0


def batch_axis(one: DeclaredInput, declared: Sequence[DeclaredInput]) -> int | None:
    """Return the batch axis of a declared input, or None if it has no batch, as with a scalar or an
    image's size."""
    shape = one[1]
    if not shape:
        return 0 if shape is None else None
    if batch := fixed_batch(declared):
        return 0 if shape[0] == batch else None
    batch_names = {
        other[axis]
        for _, other, _ in declared
        if other and (axis := _open_batch_axis(other)) is not None
    }
    axis = _open_batch_axis(shape)
    if axis is not None:
        return axis
    # A recurrent state has its layers first, as in [2, batch, 128].
    return next((axis for axis, size in enumerate(shape) if size in batch_names), None)


def fit_to_declared(
    inputs: Sequence[InputShape], tensors: Sequence[InputShape], declared: Sequence[DeclaredInput]
) -> list[SeededInput]:
    """Return the arrays to make: those of --input, those of --tensor, and then the remaining inputs
    that the model declares.

    Each given array pairs with a declared input by name, or else in order. Raises InputError for a
    size that the model leaves open and nothing settles.
    """
    given = [*inputs, *tensors]
    free = [one for one in declared if one[0] not in {shape.name for shape in given}]
    by_name = {one[0]: one for one in declared}
    found = []
    sizes: dict[str, int] = {}
    for number, shape in enumerate(given):
        own = by_name.get(shape.name) or (free.pop(0) if free else None)
        axis = 0 if number < len(inputs) else None
        if own and axis == 0 and own[1] is not None:
            declared_axis = batch_axis(own, declared)
            batch_axes = 0 if declared_axis is None else 1
            if len(shape.shape) == len(own[1]) - batch_axes:
                axis = declared_axis
        found.append(
            SeededInput(shape.name, shape.shape, shape.dtype or (own[2] if own else ""), axis)
        )
        if own and own[1]:
            names = [size for place, size in enumerate(own[1]) if place != axis]
            pairs = zip(names, shape.shape, strict=False)
            sizes |= {name: size for name, size in pairs if isinstance(name, str)}
    return [*found, *(_completed(one, batch_axis(one, declared), sizes) for one in free)]


def _completed(declared: DeclaredInput, axis: int | None, known: Mapping[str, int]) -> SeededInput:
    """Fill in the dynamic sizes of a declared input from the sizes `known` by name from other
    inputs. Raises InputError if any size stays open."""
    name, shape, dtype = declared
    written = [size for place, size in enumerate(shape or ()) if place != axis]
    sizes = [known.get(size) if isinstance(size, str) else size for size in written]
    if shape is None or None in sizes:
        flag = "--tensor" if axis is None else "--input"
        form = ",".join(str(size or "?") for size in written) or "SHAPE"
        raise InputError(
            f"the model leaves a size of {name} open; give it as {flag} {name}={form}, with a "
            "number for each size"
        )
    return SeededInput(name, tuple(size or 1 for size in sizes), dtype, axis)
