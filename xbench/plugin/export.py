"""The record of a model that `xbench import` reads: steps, with the values of a forward pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from xbench.errors import InputError, first_names
from xbench.ops.base import MASKING, Array, Shape

TensorOrigin = Literal["constant", "parameter", "input"]
# Inputs are drawn from each of these in order, until the model is defined on them. Each entry has
# the range of floats (None for a normal distribution) and the limit on ids.
_INPUT_RANGES = (
    (None, 2**31),
    ((0.1, 0.9), 2**31),
    ((1.1, 3.0), 2**31),
    (None, 1),
    ((0.1, 0.9), 1),
)
# Outputs count as the same up to this relative error.
_SAME_OUTPUT_ERROR = 1e-3
# A step's result has the last of these origins that any of its inputs has.
_ORIGINS: tuple[TensorOrigin, ...] = ("constant", "parameter", "input")


@dataclass(frozen=True, eq=False)
class ExportedTensor:
    """One tensor of a model that is being imported, with its values in the recorded pass.

    Tensors compare by identity. The methods of `Export` make them, and a constant is made directly.

    Attributes:
        array: The tensor's values.
        origin: "input" if the tensor depends on an input, or else "parameter" if it depends on a
            parameter, or else "constant".
        name: The name of an input or a parameter.
        frozen: True if none of the parameters that the tensor depends on is trained.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import ExportedTensor
        >>> tensor = ExportedTensor(np.ones((2, 3)))
        >>> tensor.shape, tensor.origin, tensor.varies
        ((2, 3), 'constant', False)
    """

    array: Array
    origin: TensorOrigin = "constant"
    name: str = ""
    frozen: bool = False

    @property
    def shape(self) -> Shape:
        """The shape of the tensor's values."""
        return tuple(self.array.shape)

    @property
    def varies(self) -> bool:
        """Whether the tensor depends on an input of the model."""
        return self.origin == "input"


def result_of(inputs: Sequence[Any], array: Array) -> ExportedTensor:
    """Return the tensor that a step computes from `inputs`, with the origin that they imply."""
    given: list[ExportedTensor] = [tensor for tensor in inputs if tensor is not None and array.size]
    origin = _ORIGINS[max((_ORIGINS.index(tensor.origin) for tensor in given), default=0)]
    frozen = all(tensor.frozen for tensor in given if tensor.origin == "parameter")
    return ExportedTensor(np.asarray(array), origin, frozen=frozen)


def distance(found: Array, expected: Array) -> float:
    """Return the relative L2 error of `found`, or infinity if the shapes differ. A mask's huge
    values need only be huge in both arrays, and NaN matches NaN."""
    if found.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        masked = (np.abs(expected) >= MASKING) & (np.sign(expected) * found >= MASKING)
        masked |= np.isnan(expected) & np.isnan(found)
        found[masked] = expected[masked] = 0
        # Values below this floor have lost their precision in float32.
        floor = 1e-34 * expected.size**0.5
        return float(np.linalg.norm(found - expected) / max(np.linalg.norm(expected), floor))


@dataclass(frozen=True)
class Site:
    """The place in the imported model that a recorded step came from."""

    # The names of the layers around it, outermost first.
    scope: tuple[str, ...] = ()
    # The op and its location, as the model's own framework names them.
    op: str = ""
    place: str = ""


@dataclass(frozen=True, eq=False)
class Step:
    """One recorded op of an imported model, with its inputs, output and attributes."""

    op: str
    # An optional operand that is absent is None.
    inputs: tuple[Any, ...]
    output: ExportedTensor
    attributes: Mapping[str, Any]
    site: Site


@dataclass(frozen=True)
class InputShape:
    """The value of one `--input` flag. Its name and dtype are empty unless the user gave them."""

    name: str
    shape: Shape
    dtype: str


def output_gradient(output: Array) -> Array:
    """Return the gradient that an import's check sends back into an output of the model.

    Each entry depends only on the output's values, so the gradient is the same however those are
    laid out. A mask's huge values get 0.

    Args:
        output: The values of one output.

    Returns:
        A float64 array of the same shape, with values from -1 to 1.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import output_gradient
        >>> output_gradient(np.array([1.0, -1.0])).round(2).tolist()
        [-0.35, -0.6]
    """
    values = np.where(np.abs(output) < MASKING, output, 0).astype(np.float64)
    spread = np.sqrt(np.mean(np.square(values))) if values.size else 0.0
    return np.asarray(np.sin(3 * values / (spread or 1.0) + 0.5) * (np.abs(output) < MASKING))


@dataclass(frozen=True)
class SourceGradients:
    """The gradients of the original model, against which those of the imported suite are checked.

    They are taken in inference mode, with `output_gradient` sent back into each output.

    Attributes:
        inputs: The gradient of each of `Export.inputs`, or None for one that is not floating point.
        weights: Pairs of a trainable weight and its gradient, which is None if it gets none. Some
            weights may be left out.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import SourceGradients, output_gradient
        >>> x, w = np.ones((2, 3)), np.ones((3, 4))
        >>> dy = output_gradient(x @ w)
        >>> gradients = SourceGradients(inputs=[dy @ w.T], weights=[(w, x.T @ dy)])
        >>> gradients.inputs[0].shape
        (2, 3)
    """

    inputs: Sequence[Array | None]
    weights: Sequence[tuple[Array, Array | None]]


@dataclass
class Export:
    """The record of one forward pass of a model, from which `xbench import` writes a suite.

    xbench makes an empty record, and the function that the hook `xbench_exporter` returns fills it
    in.

    Attributes:
        source: The model's name in error messages.
        requested: The inputs that the user gave with `--input`. Each has a `shape`, and a `name`
            and a `dtype` that may be empty.
        batch: The batch size at which the steps are recorded.
        fixed_batch: True if the model allows no other batch size.
        train: True if the suite is to train.
        dtype: The dtype that the model runs in.
        inputs: The inputs that `add_input` recorded.
        parameters: The weights that `add_parameter` recorded.
        steps: The ops that `step` recorded, in order.
        outputs: Each output of the steps, with the values that the model itself returned for it.
        notes: Sentences to show the user about the import.
        constants: The inputs that the user fixed with `--constant`, by name.
        per_sample: False if the inputs have no common batch axis, or if the outputs show that
            samples affect each other.
        bounds: The lowest and highest value of each input that is not normally distributed.
        coarse: True if some of the model is computed in 16 bits.
        quantized: The weights whose layers get the attribute `quantize`, each with its value. The
            steps are still in floating point.
        gradients: The model's own gradients, if it trains.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import Export
        >>> export = Export("my_model", requested=[])
        >>> values = export.sample("x", (4,), "float32")
        >>> x = export.add_input("x", values[: export.batch])
        >>> y = export.step("tanh", [x], np.tanh(x.array))
        >>> export.add_output(y, np.tanh(values))
        >>> [step.op for step in export.steps], export.per_sample
        (['tanh'], True)
    """

    source: str
    requested: Sequence[InputShape]
    batch: int = 2
    fixed_batch: bool = False
    train: bool = False
    dtype: str = "float32"
    inputs: list[ExportedTensor] = field(default_factory=list)
    parameters: list[ExportedTensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[tuple[ExportedTensor, Array]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _site: Site = field(default_factory=Site)
    constants: Mapping[str, Array] = field(default_factory=dict)
    per_sample: bool = True
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    coarse: bool = False
    _range_index: int = 0
    quantized: dict[ExportedTensor, str] = field(default_factory=dict)
    gradients: SourceGradients | None = None

    def error(self, problem: str) -> InputError:
        """Return an InputError that names the model and the problem."""
        return InputError(f"{self.source}: {problem}")

    def sample(self, name: str, shape: Shape, dtype: str, ids_below: int = 2) -> Array:
        """Return seeded values for an input whose `shape` leaves out the batch.

        Unless the batch is fixed, there is one sample more than `batch`. The steps see the first
        `batch` samples and the model sees all, so a model that depends on its batch size fails the
        check. Integers lie below `ids_below`.
        """
        return self.whole_sample(
            name, (self.batch + (not self.fixed_batch), *shape), dtype, ids_below
        )

    def whole_sample(self, name: str, shape: Shape, dtype: str, ids_below: int = 2) -> Array:
        """Return seeded values of exactly this shape for an input, and note their range in
        `bounds`."""
        generator = np.random.default_rng(list(name.encode(errors="replace")))
        floats, most_ids = _INPUT_RANGES[self._range_index]
        is_integer = np.dtype(dtype).kind in "iu"
        ids_below = min(ids_below, most_ids)
        self.bounds.pop(name, None)
        if dtype != "bool" and (is_integer or floats):
            self.bounds[name] = (0, ids_below - 1) if is_integer or not floats else floats
        if dtype == "bool" or (is_integer and ids_below == 2):
            mask = np.atleast_1d(generator.random(shape) < 0.8)
            # Each row gets both values, so some keys stay visible whichever value hides a key.
            mask[..., -1] = False
            mask[..., 0] = True
            return mask.reshape(shape).astype(dtype)
        if is_integer:
            return np.asarray(generator.integers(ids_below, size=shape), dtype)
        values = generator.uniform(*floats, shape) if floats else generator.standard_normal(shape)
        return np.asarray(values, dtype)

    def ranges(self) -> Iterator[None]:
        """Yield once for each range of values that `sample` can draw from. Break out of the loop at
        the first range on which the model is defined."""
        for index in range(len(_INPUT_RANGES)):
            self._range_index = index
            yield
        self._range_index = 0

    def changed_precision(self, old: str, new: str) -> None:
        """Note a cast between two dtypes, and set `coarse` if either has 16 bits."""
        self.coarse |= "16" in old + new

    def would_lose(self, losses: Sequence[str]) -> InputError:
        """Return the InputError for a model with work that a suite would leave out. Each of
        `losses` is a phrase such as "a cast to float64"."""
        return self.error(
            f"a suite would lose {first_names(losses)}, and so take another time; time the model "
            "as it is with `xbench race`"
        )

    def add_input(self, name: str, array: Array) -> ExportedTensor:
        """Record an input of the model, and return its tensor."""
        self.inputs.append(ExportedTensor(array, "input", name))
        return self.inputs[-1]

    def add_parameter(self, name: str, array: Array, frozen: bool = False) -> ExportedTensor:
        """Record a weight of the model, and return its tensor. A `frozen` weight is not trained."""
        self.parameters.append(ExportedTensor(array, "parameter", name, frozen))
        return self.parameters[-1]

    def add_output(self, tensor: ExportedTensor, returned: Array) -> None:
        """Record an output of the steps, with the values that the model itself returned for it.
        Clear `per_sample` if the extra sample changed the others' values."""
        differing_axes = sum(a != b for a, b in zip(returned.shape, tensor.shape, strict=False))
        if returned.ndim == tensor.array.ndim:
            returned = np.asarray(returned[tuple(map(slice, tensor.shape))])
        if tensor.varies and not self.fixed_batch and self.per_sample:
            limit = _SAME_OUTPUT_ERROR * (20 if self.coarse or returned.dtype == np.float16 else 1)
            self.per_sample = differing_axes < 2 and distance(tensor.array, returned) <= limit
        self.outputs.append((tensor, returned))

    def enter(self, scope: Sequence[str], op: str, place: str) -> None:
        """Say which op of the model the following steps stand for. `scope` names the layers around
        the op, outermost first, and `op` and `place` are for messages."""
        self._site = Site(tuple(scope), op, place)

    def step(
        self, op: str, inputs: Sequence[Any], result: Array, **attributes: Any
    ) -> ExportedTensor:
        """Record that `op` computes `result` from `inputs`, and return the result's tensor. A step
        on constants alone is folded away."""
        output = result_of(inputs, result)
        if output.origin != "constant":
            self.steps.append(Step(op, tuple(inputs), output, attributes, self._site))
        return output

    def refuse(self, inputs: Sequence[Any], result: Array, reason: str = "") -> ExportedTensor:
        """Record an op that has no translation, and return its result's tensor. Recording goes on,
        so that one error can list all such ops."""
        return self.step("unsupported", inputs, result, reason=reason)
