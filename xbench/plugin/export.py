"""A model as `xbench import` reads it: plain steps, with the values of one real forward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from xbench.errors import InputError
from xbench.ops.base import Array, Shape

Origin = Literal["constant", "parameter", "input"]
_ORIGINS: tuple[Origin, ...] = ("constant", "parameter", "input")


@dataclass(frozen=True, eq=False)
class ExportedTensor:
    array: Array
    # What it is computed from. An input outranks a parameter, which outranks a constant.
    origin: Origin = "constant"
    name: str = ""

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def varies(self) -> bool:
        return self.origin == "input"


@dataclass(frozen=True)
class Site:
    """Where in the source a step stands."""

    # The names of the layers around it, outermost first.
    scope: tuple[str, ...] = ()
    # The op and its place, in the source's own words.
    op: str = ""
    place: str = ""


@dataclass(frozen=True, eq=False)
class Step:
    op: str
    # An optional operand that is absent is None.
    inputs: tuple[Any, ...]
    output: ExportedTensor
    attributes: Mapping[str, Any]
    site: Site


@dataclass(frozen=True)
class InputShape:
    """One --input. Its name and dtype are empty unless the user gave them."""

    name: str
    shape: Shape
    dtype: str


@dataclass
class Export:
    """The record that an exporter fills; see docs/importing.md."""

    source: str
    requested: Sequence[InputShape]
    # The batch that the steps are recorded at, and whether the source allows no other.
    batch: int = 2
    fixed_batch: bool = False
    train: bool = False
    dtype: str = "float32"
    inputs: list[ExportedTensor] = field(default_factory=list)
    parameters: list[ExportedTensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # Each output of the steps, with what the source itself returns for it.
    outputs: list[tuple[ExportedTensor, Array]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _site: Site = field(default_factory=Site)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.source}: {problem}")

    def sample(self, name: str, shape: Shape, dtype: str, ids_below: int = 2) -> Array:
        """Seeded values for an input, with one sample more than `batch` where that is allowed.

        The steps see the first `batch` samples and the source sees all, so a model that depends
        on the size of its batch fails the proof.
        """
        generator = np.random.default_rng(list(name.encode(errors="replace")))
        size = (self.batch + (not self.fixed_batch), *shape)
        if dtype == "bool":
            mask = generator.random(size) < 0.8
            mask[..., 0] = True
            return mask
        if np.dtype(dtype).kind in "iu":
            return generator.integers(ids_below, size=size).astype(dtype)
        return generator.standard_normal(size).astype(dtype)

    def add_input(self, name: str, array: Array) -> ExportedTensor:
        self.inputs.append(ExportedTensor(array, "input", name))
        return self.inputs[-1]

    def add_parameter(self, name: str, array: Array) -> ExportedTensor:
        self.parameters.append(ExportedTensor(array, "parameter", name))
        return self.parameters[-1]

    def add_output(self, tensor: ExportedTensor, returned: Array) -> None:
        if returned.ndim == tensor.array.ndim:
            returned = np.asarray(returned[tuple(map(slice, tensor.shape))])
        self.outputs.append((tensor, returned))

    def enter(self, scope: Sequence[str], op: str, place: str) -> None:
        """The steps that follow stand for this op of the source."""
        self._site = Site(tuple(scope), op, place)

    def step(
        self, op: str, inputs: Sequence[Any], result: Array, **attributes: Any
    ) -> ExportedTensor:
        """Record that `op` gives `result`. A step on constants alone is folded away."""
        origins = [tensor.origin for tensor in inputs if tensor is not None]
        output = ExportedTensor(result, max(origins, key=_ORIGINS.index, default="constant"))
        if output.origin != "constant":
            self.steps.append(Step(op, tuple(inputs), output, attributes, self._site))
        return output

    def refuse(self, inputs: Sequence[Any], result: Array, reason: str = "") -> ExportedTensor:
        """Record an op that has no translation. Reading goes on, so that all are listed."""
        return self.step("unsupported", inputs, result, reason=reason)
