"""Follow a source's reshapes and transposes on paper, and write only those that remain.

A source may put its batch on any axis, or merge it with another; a suite keeps it on axis 0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from xbench.ops.base import Array, Shape
from xbench.plugin.export import Step


class Untranslatable(Exception):
    """A step has no equal in a suite. The message, if there is one, says what is in the way."""


@dataclass(eq=False)
class Draft:
    """A layer of the suite that is being written; with no op, one of its inputs."""

    op: str
    # Without the batch.
    shape: Shape
    inputs: Sequence["Draft"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    share: "Draft | None" = None
    scope: tuple[str, ...] = ()
    name: str = ""
    kind: str = "float"


class Run(NamedTuple):
    """`size` values of a sample that lie `stride` apart. The batch is the run with no stride."""

    size: int
    stride: int


@dataclass(frozen=True)
class Frame:
    """Where a source tensor has its batch: on `axis`, inside `outer` items of that axis."""

    batch: int
    axis: int
    outer: int
    # The axis holds more than the batch, so the suite's tensor keeps the rest of it.
    merged: bool

    def sample_shape(self, shape: Shape) -> Shape:
        rest = (max(shape[self.axis] // self.batch, 1),) if self.merged else ()
        return (*shape[: self.axis], *rest, *shape[self.axis + 1 :]) or (1,)

    def suite_axis(self, axis: int) -> int:
        if axis == self.axis:
            raise Untranslatable("it works across the batch")
        return axis + (axis < self.axis or self.merged)

    def one_sample(self, array: Array) -> Array:
        """Of a fixed tensor that is broadcast over the batch, or repeated along it."""
        if array.shape[self.axis] > 1:
            parts = array.reshape(prod(array.shape[: self.axis]) * self.outer, self.batch, -1)
            if not (parts == parts[:, :1]).all():
                raise Untranslatable("its constant differs from sample to sample")
            return parts[:, 0].reshape(self.sample_shape(array.shape))
        return array.reshape(self.sample_shape(array.shape))

    def view(self, layer: Draft, shape: Shape) -> "View":
        outer = prod(shape[: self.axis]) * self.outer
        inner = prod(layer.shape) // outer
        return View(layer, shape, _joined([Run(outer, inner), Run(self.batch, 0), Run(inner, 1)]))


@dataclass(frozen=True)
class View:
    """A source tensor of `shape`: the output of `layer`, read in the order of `runs`."""

    layer: Draft
    shape: Shape
    runs: tuple[Run, ...]
    # The step that gave it, whose name any rearranging layers take.
    step: Step | None = None

    @classmethod
    def batch_first(cls, layer: Draft, batch: int, shape: Shape) -> "View":
        return cls(layer, shape, _joined([Run(batch, 0), Run(prod(layer.shape), 1)]))

    @property
    def frame(self) -> Frame:
        position = [run.stride for run in self.runs].index(0)
        batch, outer = self.runs[position].size, prod(run.size for run in self.runs[:position])
        before = [1, *accumulate(self.shape, mul)]
        axes = [
            axis
            for axis in range(len(self.shape))
            if outer % before[axis] == 0 and before[axis + 1] % (outer * batch) == 0
        ]
        if not axes:
            raise Untranslatable("a reshape before it mixes the samples of the batch")
        # A batch of one fits in several places; an axis of its own is the likeliest.
        axis = next((axis for axis in axes if self.shape[axis] == batch), axes[-1])
        return Frame(batch, axis, outer // before[axis], self.shape[axis] > batch)

    def reshaped(self, shape: Shape) -> "View":
        return replace(self, shape=shape)

    def transposed(self, axes: Sequence[int]) -> "View | None":
        """None if earlier transposes have to be carried out first."""
        groups = _grouped(self.runs, self.shape, self.frame.axis)
        if groups is None:
            return None
        runs = _joined([run for axis in axes for run in groups[axis]])
        return replace(self, shape=tuple(self.shape[axis] for axis in axes), runs=runs)

    def moves(self, shape: Shape) -> Iterator[tuple[str, Shape, dict[str, Any]]]:
        """The op, shape and attributes of each layer that gives these samples in `shape`."""
        held = self.layer.shape
        runs = _joined([run for run in self.runs if run.stride])
        if len(runs) > 1:
            axes = _as_permutation(runs, held)
            if axes is None:
                runs = tuple(
                    run for group in _grouped(runs, shape) or [list(runs)] for run in group
                )
                stored = sorted(runs, key=lambda run: -run.stride)
                held, axes = tuple(run.size for run in stored), list(map(stored.index, runs))
                yield "reshape", held, {"shape": list(held)}
            held = tuple(held[axis] for axis in axes)
            yield "transpose", held, {"axes": [axis + 1 for axis in axes]}
        if held != shape:
            yield (
                ("reshape", shape, {"shape": list(shape)}) if shape[1:] else ("flatten", shape, {})
            )

    def read(self, output: Array) -> Array:
        """The source's tensor, given the layer's output."""
        sample = prod(self.layer.shape)
        strides = [run.stride or sample + 1 for run in self.runs]
        stored = sorted(range(len(strides)), key=lambda run: -strides[run])
        output = output.reshape([self.runs[run].size for run in stored])
        return output.transpose(np.argsort(stored)).reshape(self.shape)


def _joined(runs: Sequence[Run]) -> tuple[Run, ...]:
    joined: list[Run] = []
    for run in runs:
        if run.size == 1 and run.stride:
            continue
        if joined and run.stride and joined[-1].stride == run.size * run.stride:
            run = Run(joined.pop().size * run.size, run.stride)
        joined.append(run)
    return tuple(joined)


def _grouped(runs: Sequence[Run], shape: Shape, batch_axis: int = -1) -> list[list[Run]] | None:
    """The runs, cut so that each lies within one axis; None if the sizes do not divide."""
    pending = list(runs)
    groups: list[list[Run]] = []
    for axis, size in enumerate(shape):
        groups.append([])
        while pending and (size > 1 or (axis == batch_axis and not pending[0].stride)):
            run = pending.pop(0)
            if size % run.size:
                if run.size % size or not run.stride:
                    return None
                pending.insert(0, Run(run.size // size, run.stride))
                run = Run(size, run.stride * pending[0].size)
            groups[-1].append(run)
            size //= run.size
    return groups


def _as_permutation(runs: Sequence[Run], shape: Shape) -> list[int] | None:
    """The order of whole axes of `shape` that the runs read, if they cut none."""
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
