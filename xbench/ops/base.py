"""What every op defines: attributes, shapes, weights, cost and a float64 reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Array = NDArray[Any]
Shape = tuple[int, ...]
Shapes = Sequence[Shape]
Arrays = Sequence[Array]
Weights = Mapping[str, Array]
Gradients = tuple[Sequence[Array | None], Weights]
Kind = Literal["float", "int", "bool"]
# A value this large is a mask's, and stands for infinity.
MASKING = 1e30


class Precision(NamedTuple):
    """The relative rounding error and the largest value of a dtype."""

    rounding: float
    largest: float


# Turns normally distributed values into ones on which an op is defined.
Domain = Callable[[Array, Precision], Array]


class ShapeError(ValueError):
    """The attributes do not fit the inputs. The message says what would."""


@dataclass(frozen=True)
class Weight:
    """A tensor that a layer owns, drawn from a normal distribution."""

    shape: Shape
    std: float
    mean: float = 0.0
    trainable: bool = True
    # The forward pass gives it a new value, as with running statistics.
    updated: bool = False


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What the core must know of a built-in op to treat it specially. No plugin needs any."""

    # Makes it a loss: the shape of its target, given the prediction's.
    loss_target: Callable[[Shape], Shape] | None = None
    # It only reorders axes, and so takes its input as it lies.
    permutes_axes: bool = False
    # A framework with strides may give its output, or its gradients, as a view that is not dense.
    strided_output: bool = False
    strided_gradients: bool = False
    # It only joins a sample's axes, in whatever order its readers accept.
    flattens: bool = False
    # It is affine in each sample, and axis 1 of its weight meets this axis of its input.
    contracted_axis: int | None = None
    # It takes its features in any order, as its weight can be permuted beforehand.
    any_feature_order: bool = False
    # Its weight has an image's axes, and follows the target's layout.
    image_weight: bool = False
    # It zeroes a random share `rate` of its values, and scales up the rest.
    random_mask: bool = False
    # Its reference holds a score for each of its `heads` and each pair of tokens.
    holds_scores: bool = False
    # Given the op, its input and its weights: for each value, what it is multiplied by, and the
    # mean that is taken off it, in those units.
    standardizes: Callable[[Any, Array, Weights], tuple[Array, Array]] | None = None
    # Its gates saturate, and a gradient is then a large input times 1 less nearly 1.
    gated: bool = False
    # Each value of its output sums all those before it on an axis.
    running_sum: bool = False
    # Its gradient is the exponential of its input less its output, which was rounded.
    undoes_exponential: bool = False
    # Its output is a step function of its inputs, or is cut off from them.
    no_gradient: bool = False
    # Inputs with fewer axes get axes of size 1, after the batch.
    aligns_axes: bool = False
    # The inputs that may be the same for every sample. None is all of them.
    shared_inputs: tuple[int, ...] | None = ()
    # Its output holds values of its first input, so a limit on ids holds for that too.
    moves_values: bool = False
    # Axis 0 of its output may be another multiple of the batch than its input's.
    reshapes_batch: bool = False
    # Its output may hold a given number, such as a mask's -inf.
    fills: bool = False
    # Though it `may_be_free`, its gradient depends on its input.
    bends: bool = False
    # Its `constants` keep their kind, such as indices. Other ops' get the benchmark's dtype.
    typed_tables: bool = False


def fan_in_weight(shape: Shape, fan_in: float) -> Weight:
    """A weight that keeps the variance of its input, so that deep networks stay finite."""
    return Weight(shape, std=fan_in**-0.5)


def bias_weight(size: int) -> Weight:
    # Not zero, or the check could not see a bias that is left out.
    return Weight((size,), std=0.1)


def kind_of(array: Array) -> Kind:
    return "bool" if array.dtype == bool else "int" if array.dtype.kind in "iu" else "float"


def one_kind(kinds: Sequence[Kind]) -> Kind:
    """Return the kind that all inputs share. Raise ShapeError if they differ."""
    if len(set(kinds)) > 1:
        raise ShapeError(
            f"gets {' and '.join(dict.fromkeys(kinds))} inputs; put a `cast` before it"
        )
    return kinds[0]


def describe(shape: Shape) -> str:
    """A shape as suites write it: without the batch."""
    return str(list(shape[1:]))


def require_axes(shape: Shape, *names: str) -> None:
    if len(shape) - 1 != len(names):
        raise ShapeError(
            f"needs an input of shape [{', '.join(names)}] but gets {describe(shape)}; "
            "change the input or put a reshape before it"
        )


def resolve_axes(axes: Sequence[int], shape: Shape) -> Shape:
    return tuple(sorted({resolve_axis(axis, shape) for axis in axes}))


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def resolve_axis(axis: int, shape: Shape) -> int:
    resolved = axis + len(shape) if axis < 0 else axis
    if not 1 <= resolved < len(shape):
        raise ShapeError(
            f"axis {axis} is not an axis of {describe(shape)}; "
            f"the batch is axis 0, so use 1 to {len(shape) - 1}"
        )
    return resolved


class Op(BaseModel):
    """One kind of layer. Its fields are the attributes that a suite may set.

    Shapes here include the batch, and images are always [batch, channels, ...].
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    name: ClassVar[str]
    # The fewest and the most inputs; None is any number.
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    # "image" ops run in the target's layout, "plain" ops on axes as written, "any" on either.
    layout: ClassVar[Literal["image", "plain", "any"]] = "plain"
    # Treats each value by itself, so the order of the values does not matter.
    elementwise: ClassVar[bool] = False
    # Under a mixed dtype its weights are not cast down.
    float32_weights: ClassVar[bool] = False
    # The spread of seeded inputs; wider where unit variance would miss a bend in the function.
    input_std: ClassVar[float] = 1.0
    # A framework may answer with a view, and so in no time at all.
    may_be_free: ClassVar[bool] = False
    # The kinds of value that it computes on, the default first.
    value_kinds: ClassVar[tuple[Kind, ...]] = ("float",)
    traits: ClassVar[Traits] = Traits()

    def resolve(self, shapes: Shapes) -> Self:
        """The same op with every default made explicit. Raises ShapeError if it cannot fit."""
        return self

    def output_shape(self, shapes: Shapes) -> Shape:
        return shapes[0]

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return self.value_kinds

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        """Return the kind of the output. Raise ShapeError if the inputs' kinds do not fit."""
        return "float" if self.value_kinds == ("float",) else one_kind(kinds)

    def takes_ids(self, position: int) -> bool:
        """Return whether integers at this input are indices, which lie below `id_limit`."""
        kinds = self.input_kinds(position)
        return kinds == ("int",) or ("int" in kinds and "int" not in self.value_kinds)

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        """Return a function that moves random inputs into the op's domain, if it needs one."""
        return None

    def id_limit(self, shapes: Shapes) -> int:
        """For an op with an integer input: ids lie below this."""
        raise NotImplementedError

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        return {}

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        """Tables that a good user would compute once, outside the clock."""
        return {}

    def macs(self, shapes: Shapes) -> int:
        """Forward multiply-adds, for the whole batch."""
        return 0

    def backward_macs(self, shapes: Shapes, inputs: int, weights: bool) -> int:
        """Multiply-adds for the gradients of that many inputs, and of the weights or not."""
        return self.macs(shapes) * (inputs + weights)

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        """What an adapter's kernel may ask for by keyword."""
        return dict(self)

    def number_operands(self, shapes: Shapes) -> list[float]:
        """Return the attributes that its kernel gets as further inputs, such as `other`."""
        return []

    def split_in_two(self, shapes: Shapes) -> "tuple[Op, Op] | None":
        """Return two ops that do this one's work in turn, if it has to be run that way."""
        return None

    def is_frozen(self, weight: str) -> bool:
        """Return whether the suite has excluded this weight from training."""
        return False

    @property
    def kernel_name(self) -> str:
        """The name of its kernel, which an attribute such as `quantize` can change."""
        return self.name

    @property
    def fills_batch(self) -> bool:
        """Whether it repeats, for every sample, a tensor that is the same for all."""
        return self.arity == (0, 0)

    @property
    def inference_only_attribute(self) -> str | None:
        """The name of the attribute that rules out training, if one does."""
        return None

    @property
    def quantization_scheme(self) -> str | None:
        """How its weight is quantized, such as "int8". None if it is not."""
        return None

    @property
    def cache_weights(self) -> tuple[str, ...]:
        """The weights that each call writes in place, and always at the same positions."""
        return ()

    @property
    def random(self) -> bool:
        return False

    def without_randomness(self) -> Self:
        return self

    def for_inference(self) -> Self:
        return self.without_randomness()

    def on_axes(self, order: Shape) -> Self:
        """The same op for inputs whose axis i holds what is written as axis order[i]."""
        return self

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        raise NotImplementedError

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        """The gradient of each input (None for ids) and of each trainable weight. Optional:
        without it, gradients are checked against central differences of `forward`."""
        raise NotImplementedError

    def next_state(self, inputs: Arrays, weights: Weights) -> Weights:
        """New values for the weights that are `updated`."""
        return {}


def sum_to(array: Array, shape: Shape) -> Array:
    """Undo broadcasting, for a gradient."""
    axes = tuple(i for i, size in enumerate(shape) if size == 1 and array.shape[i] != 1)
    return np.asarray(array.sum(axes, keepdims=True)) if axes else array
