"""A model as `xbench import` reads it: plain steps, with the values of one real forward pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from xbench.errors import InputError, first_names
from xbench.ops.base import MASKING, Array, Shape

Origin = Literal["constant", "parameter", "input"]
# Inputs are tried in these, until the model is defined on them: floats, and the most ids.
_RANGES = ((None, 2**31), ((0.1, 0.9), 2**31), ((1.1, 3.0), 2**31), (None, 1), ((0.1, 0.9), 1))
_SAME = 1e-3
_ORIGINS: tuple[Origin, ...] = ("constant", "parameter", "input")


@dataclass(frozen=True, eq=False)
class ExportedTensor:
    array: Array
    # What it is computed from. An input outranks a parameter, which outranks a constant.
    origin: Origin = "constant"
    name: str = ""
    # Of parameters: none that it is computed from is trained.
    frozen: bool = False

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def varies(self) -> bool:
        return self.origin == "input"


def result_of(inputs: Sequence[Any], array: Array) -> ExportedTensor:
    given: list[ExportedTensor] = [tensor for tensor in inputs if tensor is not None and array.size]
    origin = _ORIGINS[max((_ORIGINS.index(tensor.origin) for tensor in given), default=0)]
    frozen = all(tensor.frozen for tensor in given if tensor.origin == "parameter")
    return ExportedTensor(np.asarray(array), origin, frozen=frozen)


def distance(found: Array, expected: Array) -> float:
    """The relative L2 error. A mask's huge values need only be huge in both."""
    if found.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        masked = (np.abs(expected) >= MASKING) & (np.sign(expected) * found >= MASKING)
        masked |= np.isnan(expected) & np.isnan(found)
        found[masked] = expected[masked] = 0
        # Below this, float32 has lost its digits.
        floor = 1e-34 * expected.size**0.5
        return float(np.linalg.norm(found - expected) / max(np.linalg.norm(expected), floor))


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


def output_gradient(output: Array) -> Array:
    """What the check of gradients sends back into an output. It follows from the values alone, so
    it is the same however they are laid out."""
    values = np.where(np.abs(output) < MASKING, output, 0).astype(np.float64)
    spread = np.sqrt(np.mean(np.square(values))) if values.size else 0.0
    return np.asarray(np.sin(3 * values / (spread or 1.0) + 0.5) * (np.abs(output) < MASKING))


@dataclass(frozen=True)
class SourceGradients:
    """What the source gives, in inference mode, for the `output_gradient` of each output."""

    # For each of `Export.inputs`. None for one that is not floating point.
    inputs: Sequence[Array | None]
    # Trainable weights, each with its gradient, or None if it gets none. Some may be left out.
    weights: Sequence[tuple[Array, Array | None]]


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
    # Inputs that the user fixed, by name.
    constants: Mapping[str, Array] = field(default_factory=dict)
    # False if the inputs have no common batch axis, or the outputs show that samples mix.
    per_sample: bool = True
    # The lowest and highest value of each input that is not a normal one.
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Some of it is computed in 16 bits.
    coarse: bool = False
    _range: int = 0
    # Weights whose layers get `quantize`, with its value. The steps are in floating point.
    quantized: dict[ExportedTensor, str] = field(default_factory=dict)
    # Of a source that trains. The suite's are held against them.
    gradients: SourceGradients | None = None

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.source}: {problem}")

    def sample(self, name: str, shape: Shape, dtype: str, ids_below: int = 2) -> Array:
        """Seeded values for an input, with one sample more than `batch` where that is allowed.

        The steps see the first `batch` samples and the source sees all, so a model that depends
        on the size of its batch fails the proof.
        """
        return self.whole_sample(
            name, (self.batch + (not self.fixed_batch), *shape), dtype, ids_below
        )

    def whole_sample(self, name: str, shape: Shape, dtype: str, ids_below: int = 2) -> Array:
        generator = np.random.default_rng(list(name.encode(errors="replace")))
        (floats, most_ids), whole = _RANGES[self._range], np.dtype(dtype).kind in "iu"
        ids_below = min(ids_below, most_ids)
        self.bounds.pop(name, None)
        if dtype != "bool" and (whole or floats):
            self.bounds[name] = (0, ids_below - 1) if whole or not floats else floats
        if dtype == "bool" or (whole and ids_below == 2):
            mask = np.atleast_1d(generator.random(shape) < 0.8)
            mask[..., -1], mask[..., 0] = False, True  # whichever hides a key, some are left
            return mask.reshape(shape).astype(dtype)
        if whole:
            return np.asarray(generator.integers(ids_below, size=shape), dtype)
        values = generator.uniform(*floats, shape) if floats else generator.standard_normal(shape)
        return np.asarray(values, dtype)

    def ranges(self) -> Iterator[None]:
        """Each pass makes `sample` draw from another range. Stop where the model is defined."""
        for self._range in range(len(_RANGES)):
            yield
        self._range = 0

    def changed_precision(self, old: str, new: str) -> None:
        self.coarse |= "16" in old + new

    def would_lose(self, losses: Sequence[str]) -> InputError:
        """Each of `losses` is a phrase such as "a cast to float64"."""
        return self.error(
            f"a suite would lose {first_names(losses)}, and so take another time; time the model "
            "as it is with `xbench race`"
        )

    def add_input(self, name: str, array: Array) -> ExportedTensor:
        self.inputs.append(ExportedTensor(array, "input", name))
        return self.inputs[-1]

    def add_parameter(self, name: str, array: Array, frozen: bool = False) -> ExportedTensor:
        self.parameters.append(ExportedTensor(array, "parameter", name, frozen))
        return self.parameters[-1]

    def add_output(self, tensor: ExportedTensor, returned: Array) -> None:
        grown = sum(a != b for a, b in zip(returned.shape, tensor.shape, strict=False))
        if returned.ndim == tensor.array.ndim:
            returned = np.asarray(returned[tuple(map(slice, tensor.shape))])
        if tensor.varies and not self.fixed_batch and self.per_sample:
            limit = _SAME * (20 if self.coarse or returned.dtype == np.float16 else 1)
            self.per_sample = grown < 2 and distance(tensor.array, returned) <= limit
        self.outputs.append((tensor, returned))

    def enter(self, scope: Sequence[str], op: str, place: str) -> None:
        """The steps that follow stand for this op of the source."""
        self._site = Site(tuple(scope), op, place)

    def step(
        self, op: str, inputs: Sequence[Any], result: Array, **attributes: Any
    ) -> ExportedTensor:
        """Record that `op` gives `result`. A step on constants alone is folded away."""
        output = result_of(inputs, result)
        if output.origin != "constant":
            self.steps.append(Step(op, tuple(inputs), output, attributes, self._site))
        return output

    def refuse(self, inputs: Sequence[Any], result: Array, reason: str = "") -> ExportedTensor:
        """Record an op that has no translation. Reading goes on, so that all are listed."""
        return self.step("unsupported", inputs, result, reason=reason)
