"""Track a source's reshapes and transposes as views, so that only the needed ones become layers.

A source may put its batch on any axis, or merge it with another; a suite keeps it on axis 0.
Where the batch cannot be tracked, or a tensor has none, all of it is one sample of the suite.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from xbench.ops.base import Array, Kind, Shape
from xbench.plugin.export import Step


class Untranslatable(Exception):
    """A step has no equivalent in a suite. The message, if there is one, gives the reason."""


class AcrossBatch(Exception):
    """A step mixes samples, so it cannot be translated while the batch axis is tracked."""


@dataclass(eq=False)
class DraftLayer:
    """A layer of the suite that is being written. With an empty `op`, it is an input of the
    suite."""

    op: str
    # The output's shape, without the batch.
    shape: Shape
    inputs: Sequence["DraftLayer"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    share: "DraftLayer | None" = None
    scope: tuple[str, ...] = ()
    name: str = ""
    kind: Kind = "float"
    # The size of its axis 0, for each sample.
    rows: int = 1
    # Whether the output is the same for every sample, and is held only once.
    shared: bool = False


class StridedAxis(NamedTuple):
    """A run of `size` values that lie `stride` apart within a sample. Stride 0 marks the batch."""

    size: int
    stride: int


@dataclass(frozen=True)
class BatchPosition:
    """The position of the batch in a source tensor: on `axis`, inside `outer` items of that
    axis."""

    batch: int
    axis: int
    outer: int
    # Whether the axis holds more than the batch. The suite's tensor then keeps the rest of it.
    merged: bool
    # If this is false, `batch` is the size of the source's axis 0, which is also the layer's.
    tracked: bool = True

    @classmethod
    def of_rows(cls, rows: int) -> "BatchPosition":
        """Return an untracked position, where the source's axis 0 of `rows` is the layer's too."""
        return cls(rows, 0, 1, False, tracked=False)

    @property
    def rows(self) -> int:
        return 1 if self.tracked else self.batch

    def sample_shape(self, shape: Shape) -> Shape:
        """Return the suite's shape, without the batch, for a source tensor of `shape`."""
        if self.axis < 0:
            return shape or (1,)
        rest = (max(shape[self.axis] // self.batch, 1),) if self.merged else ()
        return (*shape[: self.axis], *rest, *shape[self.axis + 1 :]) or (1,)

    def suite_axis(self, axis: int) -> int:
        """Return the suite's number for an axis of the source. The batch axis raises
        AcrossBatch."""
        if axis == self.axis:
            raise AcrossBatch
        # The suite's axis 0 shifts an axis by one, unless the batch axis was removed before it.
        is_shifted = axis < self.axis or self.merged or self.axis < 0
        return axis + 1 if is_shifted else axis

    def one_sample(self, array: Array) -> Array:
        """Return one sample of a fixed tensor that is broadcast or repeated along the batch."""
        if self.axis >= 0 and array.shape[self.axis] > 1:
            parts = array.reshape(prod(array.shape[: self.axis]) * self.outer, self.batch, -1)
            if not (parts == parts[:, :1]).all():
                raise AcrossBatch
            return parts[:, 0].reshape(self.sample_shape(array.shape))
        return array.reshape(self.sample_shape(array.shape))

    def view(self, layer: DraftLayer, shape: Shape) -> "TensorView":
        """Return a view of a layer's output as a source tensor of `shape`, with its batch here."""
        if not self.tracked:
            return TensorView(
                layer, shape, _joined([StridedAxis(layer.rows * prod(layer.shape), 1)])
            )
        outer = prod(shape[: self.axis]) * self.outer
        inner = prod(layer.shape) // outer
        return TensorView(
            layer,
            shape,
            _joined([StridedAxis(outer, inner), StridedAxis(self.batch, 0), StridedAxis(inner, 1)]),
        )


# The whole source tensor is one sample: all of its axes come after the suite's axis 0.
ONE_SAMPLE = BatchPosition(1, -1, 1, False, tracked=False)


@dataclass(frozen=True)
class TensorView:
    """A source tensor of `shape`, described as the output of `layer` read in the order of
    `runs`."""

    layer: DraftLayer
    shape: Shape
    runs: tuple[StridedAxis, ...]
    # The step that produced the tensor. Layers that carry out the view are named after it.
    step: Step | None = None

    @property
    def tracked(self) -> bool:
        return any(not run.stride for run in self.runs)

    @property
    def frame(self) -> BatchPosition:
        """The position of the batch in the source tensor."""
        if not self.tracked:
            as_held = len(self.shape) > 1 and self.shape[0] in (1, self.layer.rows)
            return BatchPosition.of_rows(self.shape[0]) if as_held else ONE_SAMPLE
        position = [run.stride for run in self.runs].index(0)
        batch, outer = self.runs[position].size, prod(run.size for run in self.runs[:position])
        before = [1, *accumulate(self.shape, mul)]
        axes = [
            axis
            for axis in range(len(self.shape))
            if outer % before[axis] == 0 and before[axis + 1] % (outer * batch) == 0
        ]
        if not axes:
            raise AcrossBatch
        # A batch of one fits in several places; an axis of its own is the likeliest.
        axis = next((axis for axis in axes if self.shape[axis] == batch), axes[-1])
        return BatchPosition(batch, axis, outer // before[axis], self.shape[axis] > batch)

    def reshaped(self, shape: Shape) -> "TensorView":
        return replace(self, shape=shape)

    def transposed(self, axes: Sequence[int]) -> "TensorView | None":
        """Return the transposed view, or None if earlier transposes must be carried out first."""
        groups = _grouped(self.runs, self.shape, self.frame.axis if self.tracked else -1)
        if groups is None:
            return None
        runs = _joined([run for axis in axes for run in groups[axis]])
        return replace(self, shape=tuple(self.shape[axis] for axis in axes), runs=runs)

    def moves(self, shape: Shape, rows: int = 1) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the op and attributes of each reshape or transpose that carries out the view.

        The last one gives `rows` items of `shape` for each sample.
        """
        held, held_rows = self.layer.shape, self.layer.rows
        runs = _joined([run for run in self.runs if run.stride])
        if len(runs) > 1 and held_rows > 1:
            size, stride = runs[0]
            if size * stride == held_rows * prod(held) and size % held_rows == 0:
                runs = _joined([StridedAxis(size // held_rows, stride), *runs[1:]])
            else:
                held, held_rows = (held_rows, *held), 1
                yield "reshape_batch", {"shape": list(held)}
        if len(runs) > 1:
            axes = _as_permutation(runs, held)
            if axes is None:
                groups = _grouped(runs, shape) if rows == held_rows else None
                runs = tuple(run for group in groups or [list(runs)] for run in group)
                stored = sorted(runs, key=lambda run: -run.stride)
                held, axes = tuple(run.size for run in stored), list(map(stored.index, runs))
                yield "reshape", {"shape": list(held)}
            held = tuple(held[axis] for axis in axes)
            yield "transpose", {"axes": [axis + 1 for axis in axes]}
        if rows != held_rows:
            yield "reshape_batch", {"shape": list(shape)}
        elif held != shape:
            yield ("reshape", {"shape": list(shape)}) if shape[1:] else ("flatten", {})

    def read(self, output: Array) -> Array:
        """Rearrange the layer's output into the source's tensor."""
        sample = prod(self.layer.shape)
        strides = [run.stride or sample + 1 for run in self.runs]
        stored = sorted(range(len(strides)), key=lambda run: -strides[run])
        output = output.reshape([self.runs[run].size for run in stored])
        return output.transpose(np.argsort(stored)).reshape(self.shape)


def _joined(runs: Sequence[StridedAxis]) -> tuple[StridedAxis, ...]:
    """Merge adjacent runs that are contiguous, and drop those of size 1 except the batch."""
    joined: list[StridedAxis] = []
    for run in runs:
        if run.size == 1 and run.stride:
            continue
        if joined and run.stride and joined[-1].stride == run.size * run.stride:
            run = StridedAxis(joined.pop().size * run.size, run.stride)
        joined.append(run)
    return tuple(joined)


def _grouped(
    runs: Sequence[StridedAxis], shape: Shape, batch_axis: int = -1
) -> list[list[StridedAxis]] | None:
    """Split the runs into one group for each axis of `shape`. Return None if sizes do not
    divide."""
    pending = list(runs)
    groups: list[list[StridedAxis]] = []
    for axis, size in enumerate(shape):
        groups.append([])
        while pending and (size > 1 or (axis == batch_axis and not pending[0].stride)):
            run = pending.pop(0)
            if size % run.size:
                if run.size % size or not run.stride:
                    return None
                pending.insert(0, StridedAxis(run.size // size, run.stride))
                run = StridedAxis(size, run.stride * pending[0].size)
            groups[-1].append(run)
            size //= run.size
    return groups


def _as_permutation(runs: Sequence[StridedAxis], shape: Shape) -> list[int] | None:
    """Return the order in which the runs read the axes of `shape`, or None if they split one."""
    axes = [axis for axis, size in enumerate(shape) if size == 1]
    for run in runs:
        inside = [
            axis
            for axis, size in enumerate(shape)
            if size > 1 and run.stride <= prod(shape[axis + 1 :]) < run.stride * run.size
        ]
        if prod(shape[axis] for axis in inside) != run.size:
            return None
        axes += inside
    return axes if sorted(axes) == list(range(len(shape))) else None
