"""The base class of ops, and the helpers that ops share for shapes and weights."""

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
# A value at least this large belongs to a mask, and stands for infinity.
MASKING = 1e30


class Precision(NamedTuple):
    """The relative rounding error and the largest value of a dtype."""

    rounding: float
    largest: float


# A domain turns normally distributed values into ones on which an op is defined.
Domain = Callable[[Array, Precision], Array]


class ShapeError(ValueError):
    """The error that an op raises when its attributes do not fit its inputs.

    The message should say what would fit. xbench adds the layer's place in the suite.

    Example:
        >>> from xbench.plugin import Op, ShapeError
        >>> class Halve(Op):
        ...     name = "halve"
        ...
        ...     def output_shape(self, shapes):
        ...         batch, features = shapes[0]
        ...         if features % 2:
        ...             raise ShapeError(f"gets {features} features; give it an even number")
        ...         return batch, features // 2
        >>> Halve().output_shape([(32, 5)])
        Traceback (most recent call last):
        xbench.ops.base.ShapeError: gets 5 features; give it an even number
    """


@dataclass(frozen=True)
class Weight:
    """The description of a tensor that a layer owns. xbench draws it from a normal distribution.

    Attributes:
        shape: The tensor's shape.
        std: The standard deviation of its values.
        mean: The mean of its values.
        trainable: True if the tensor gets a gradient.
        updated: True if the forward pass gives the tensor a new value, as with running statistics.

    Example:
        >>> from xbench.plugin import Op, Weight
        >>> class Scale(Op):
        ...     name = "scale"
        ...
        ...     def weights(self, shapes):
        ...         return {"weight": Weight(shapes[0][1:], std=0.1, mean=1.0)}
        >>> Scale().weights([(32, 8)])["weight"].shape
        (8,)
    """

    shape: Shape
    std: float
    mean: float = 0.0
    trainable: bool = True
    updated: bool = False


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The properties of a built-in op that xbench treats specially. A plugin's op needs none."""

    # Only a loss has this function, which returns the target's shape for a prediction's.
    loss_target: Callable[[Shape], Shape] | None = None
    # The op only reorders axes, and so takes its input in any layout.
    permutes_axes: bool = False
    # A framework with strides may give the output, or the gradients, as a view that is not dense.
    strided_output: bool = False
    strided_gradients: bool = False
    # The op only joins a sample's axes, in whatever order the layers after it accept.
    flattens: bool = False
    # The op is affine in each sample, and contracts axis 1 of its weight with this input axis.
    contracted_axis: int | None = None
    # The op takes its features in any order, as its weight can be permuted beforehand.
    any_feature_order: bool = False
    # The weight has an image's axes, and follows the target's layout.
    image_weight: bool = False
    # The op zeroes a random share `rate` of its values, and scales up the rest.
    random_mask: bool = False
    # The reference holds an attention score for each of the `heads` and each pair of tokens.
    holds_scores: bool = False
    # For a norm, a function of the op, its input and its weights. It returns the factor that
    # scales each value, and the mean that is subtracted from the value, after that scaling.
    standardizes: Callable[[Any, Array, Weights], tuple[Array, Array]] | None = None
    # The op has gates that saturate. A gradient is then a large input times (1 - nearly 1).
    gated: bool = False
    # Each output value is a cumulative sum along an axis.
    running_sum: bool = False
    # The gradient is exp(input - output), and so inherits the output's rounding error.
    undoes_exponential: bool = False
    # The output is a step function of the inputs, or is detached from them.
    no_gradient: bool = False
    # Inputs with fewer axes get axes of size 1, after the batch.
    aligns_axes: bool = False
    # These inputs, by position, may be the same for every sample. None stands for all inputs.
    shared_inputs: tuple[int, ...] | None = ()
    # The output holds values of the first input, so a limit on ids applies to that input too.
    moves_values: bool = False
    # Axis 0 may be a different multiple of the batch in the output than in the input.
    reshapes_batch: bool = False
    # The output may hold a given number, such as a mask's -inf.
    fills: bool = False
    # The op `may_be_free`, but is not linear: its gradient depends on its input.
    bends: bool = False
    # The op's `constants`, such as indices, keep their kind. Others get the benchmark's dtype.
    typed_tables: bool = False


def fan_in_weight(shape: Shape, fan_in: float) -> Weight:
    """Return a weight that keeps the variance of its input, so that deep networks stay finite."""
    return Weight(shape, std=fan_in**-0.5)


def bias_weight(size: int) -> Weight:
    # A bias of zeros would hide from the check that a kernel leaves the bias out.
    return Weight((size,), std=0.1)


def kind_of(array: Array) -> Kind:
    """Return the kind of an array's values: "bool", "int" or "float"."""
    return "bool" if array.dtype == bool else "int" if array.dtype.kind in "iu" else "float"


def one_kind(kinds: Sequence[Kind]) -> Kind:
    """Return the kind that all inputs share. Raise ShapeError if they differ."""
    if len(set(kinds)) > 1:
        raise ShapeError(
            f"gets {' and '.join(dict.fromkeys(kinds))} inputs; put a `cast` before it"
        )
    return kinds[0]


def describe(shape: Shape) -> str:
    """Return a shape as suites write it, without the batch."""
    return str(list(shape[1:]))


def require_axes(shape: Shape, *names: str) -> None:
    """Raise ShapeError unless the shape has one axis for each name, beside the batch."""
    if len(shape) - 1 != len(names):
        raise ShapeError(
            f"needs an input of shape [{', '.join(names)}] but gets {describe(shape)}; "
            "change the input or put a reshape before it"
        )


def resolve_axes(axes: Sequence[int], shape: Shape) -> Shape:
    """Return the axes as positive numbers, sorted and without repeats."""
    return tuple(sorted({resolve_axis(axis, shape) for axis in axes}))


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return the shape with one axis replaced by axes of the given sizes, or by none."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def resolve_axis(axis: int, shape: Shape) -> int:
    """Return an axis as a positive number. Raise ShapeError if it is the batch or out of range."""
    resolved = axis + len(shape) if axis < 0 else axis
    if not 1 <= resolved < len(shape):
        raise ShapeError(
            f"axis {axis} is not an axis of {describe(shape)}; "
            f"the batch is axis 0, so use 1 to {len(shape) - 1}"
        )
    return resolved


class Op(BaseModel):
    """The base class of ops. An op is one kind of layer, with its shapes, weights, cost and
    reference.

    A subclass sets `name`, declares the attributes that a suite may set as pydantic fields, and
    defines `forward` in float64 NumPy. The hook `xbench_ops` offers it. Shapes include the batch,
    and images are always [batch, channels, ...].

    Attributes:
        name: The op's name in suites.
        arity: The fewest and the most inputs. None stands for any number.
        layout: "image" ops run in the target's layout, "plain" ops on the axes as written, and
            "any" ops on either.
        elementwise: True if the op treats each value by itself, so that their order does not
            matter.
        float32_weights: True if the weights stay in float32 under a mixed dtype.
        input_std: The standard deviation of seeded inputs. Raise it if unit variance would miss a
            bend in the function.
        may_be_free: True if a framework may return a view, and so take almost no time.
        value_kinds: The kinds of value that the op computes on, of "float", "int" and "bool". The
            first is the default.
        traits: The special properties of a built-in op. A plugin's op needs none.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import Op
        >>> class Power(Op):
        ...     name = "power"
        ...     exponent: int = 2
        ...
        ...     def forward(self, inputs, weights):
        ...         return inputs[0] ** self.exponent
        >>> Power(exponent=3).forward([np.array([[1.0, 2.0]])], {}).tolist()
        [[1.0, 8.0]]
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    name: ClassVar[str]
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    layout: ClassVar[Literal["image", "plain", "any"]] = "plain"
    elementwise: ClassVar[bool] = False
    float32_weights: ClassVar[bool] = False
    input_std: ClassVar[float] = 1.0
    may_be_free: ClassVar[bool] = False
    value_kinds: ClassVar[tuple[Kind, ...]] = ("float",)
    traits: ClassVar[Traits] = Traits()

    def resolve(self, shapes: Shapes) -> Self:
        """Return the op with every default made explicit for these input shapes. Raise ShapeError
        if the op cannot fit them."""
        return self

    def output_shape(self, shapes: Shapes) -> Shape:
        """Return the output's shape for these input shapes. The default is the first input's."""
        return shapes[0]

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        """Return the kinds of value that the input at `position` may hold, the default first."""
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
        """Return the number that ids must lie below. Only an op that takes ids defines this."""
        raise NotImplementedError

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        """Describe the tensors that the layer owns, by the names under which a kernel gets them."""
        return {}

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        """Return, by name, the tables that a careful user would compute once, outside the
        timing."""
        return {}

    def macs(self, shapes: Shapes) -> int:
        """Return the multiply-adds of the forward pass, for the whole batch."""
        return 0

    def backward_macs(self, shapes: Shapes, inputs: int, weights: bool) -> int:
        """Return the multiply-adds of the gradients of `inputs` inputs, and of the weights too if
        `weights` is true."""
        return self.macs(shapes) * (inputs + weights)

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        """Return the values that a kernel may ask for by keyword. The default is the attributes."""
        return dict(self)

    def number_operands(self, shapes: Shapes) -> list[float]:
        """Return the attributes that the kernel gets as further inputs, such as `other`."""
        return []

    def split_in_two(self, shapes: Shapes) -> "tuple[Op, Op] | None":
        """Return two ops to run one after the other in place of this one, or None. For example, a
        convolution with reflected padding runs as a pad and a convolution."""
        return None

    def is_frozen(self, weight: str) -> bool:
        """Return whether the suite has excluded this weight from training."""
        return False

    @property
    def kernel_name(self) -> str:
        """The name of the op's kernel, which an attribute such as `quantize` can change."""
        return self.name

    @property
    def fills_batch(self) -> bool:
        """Whether the op repeats one tensor for every sample of the batch."""
        return self.arity == (0, 0)

    @property
    def inference_only_attribute(self) -> str | None:
        """The name of the attribute that rules out training, if one does."""
        return None

    @property
    def quantization_scheme(self) -> str | None:
        """How the op's weight is quantized, such as "int8", or None if it is not."""
        return None

    @property
    def cache_weights(self) -> tuple[str, ...]:
        """The names of the weights that each call writes in place, always at the same positions."""
        return ()

    @property
    def random(self) -> bool:
        """Whether the op's output is random, as dropout's is in training."""
        return False

    def without_randomness(self) -> Self:
        """Return a version of the op whose output is not random."""
        return self

    def for_inference(self) -> Self:
        """Return the op as it runs in inference. The default is `without_randomness()`."""
        return self.without_randomness()

    def on_axes(self, order: Shape) -> Self:
        """Return the op for transposed inputs, whose axis `i` holds the suite's axis `order[i]`."""
        return self

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        """Compute the reference output in float64 NumPy. Every op defines this."""
        raise NotImplementedError

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        """Return the gradient of each input (None for ids), and of each trainable weight by name.

        `dy` is the output's gradient. This method is optional: without it, gradients are checked
        against central differences of `forward`.
        """
        raise NotImplementedError

    def next_state(self, inputs: Arrays, weights: Weights) -> Weights:
        """Return the new values, by name, of the weights that are marked `updated`."""
        return {}


def sum_to(array: Array, shape: Shape) -> Array:
    """Sum a gradient over the axes along which an input of `shape` was broadcast."""
    axes = tuple(i for i, size in enumerate(shape) if size == 1 and array.shape[i] != 1)
    return np.asarray(array.sum(axes, keepdims=True)) if axes else array
