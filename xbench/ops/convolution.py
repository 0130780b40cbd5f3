"""Convolutions in one to three dimensions, and transposed ones."""

from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator

from xbench.ops.attributes import Count, Counts, Naturals, Padding, folded
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weight,
    Weights,
    bias_weight,
    fan_in_weight,
    require_axes,
)
from xbench.ops.patches import Patches
from xbench.ops.quantization import Int8, Quantizable
from xbench.ops.structure import Pad
from xbench.ops.windows import AXIS_NAMES, dilated, explicit_padding, per_axis, split_padding


class Convolution(Quantizable):
    """The base of ordinary and transposed convolutions, over one to three spatial axes."""

    layout = "image"
    traits = Traits(contracted_axis=1, image_weight=True)
    axes: ClassVar[int]

    filters: Count
    kernel: Counts
    stride: Counts = (1,)
    padding: Padding = ((0, 0),)
    dilation: Counts = (1,)
    groups: Count = 1
    bias: bool = True

    def resolve(self, shapes: Shapes) -> Self:
        image = shapes[0]
        require_axes(image, "channels", *AXIS_NAMES[self.axes])
        if image[1] % self.groups or self.filters % self.groups:
            raise ShapeError(
                f"groups ({self.groups}) must divide both the input's channels ({image[1]}) "
                f"and filters ({self.filters})"
            )
        kernel = per_axis("kernel", self.kernel, self.axes)
        stride = per_axis("stride", self.stride, self.axes)
        dilation = per_axis("dilation", self.dilation, self.axes)
        edges = self._resolved_padding(image[2:], dilated(kernel, dilation), stride)
        return self.model_copy(
            update={"kernel": kernel, "stride": stride, "dilation": dilation, **edges}
        )

    def _resolved_padding(self, sizes: Shape, span: Shape, stride: Shape) -> dict[str, Any]:
        """Return the padding attributes as explicit numbers."""
        return {"padding": explicit_padding(self.padding, sizes, span, stride)}

    def _patches(self, image: Shape) -> Patches:
        return Patches(image, self.kernel, self.stride, self.padding, self.dilation, self.groups)

    def output_shape(self, shapes: Shapes) -> Shape:
        return (shapes[0][0], self.filters, *self._patches(shapes[0]).counts)

    def _weight(self, channels: int) -> Weight:
        shape = (self.filters, channels // self.groups, *self.kernel)
        return fan_in_weight(shape, prod(shape[1:]))

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        bias = {"bias": bias_weight(self.filters)} if self.bias else {}
        return {"weight": self._weight(shapes[0][1]), **bias}

    def macs(self, shapes: Shapes) -> int:
        return prod(self.output_shape(shapes)) * shapes[0][1] // self.groups * prod(self.kernel)

    def _linear(self, x: Array, weight: Array) -> Array:
        return self._patches(x.shape).convolve(x, weight)

    def _adjoints(self, dy: Array, x: Array, weight: Array) -> tuple[Array, Array]:
        """Return the gradients of the input and of the weight."""
        patches = self._patches(x.shape)
        return patches.image_gradient(dy, weight), patches.weight_gradient(x, dy)

    def in_float(self, inputs: Arrays, weights: Weights) -> Array:
        y = self._linear(inputs[0], weights["weight"])
        if self.bias:
            y += weights["bias"].reshape(-1, *[1] * self.axes)
        return y

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx, dweight = self._adjoints(dy, inputs[0], weights["weight"])
        bias = {"bias": dy.sum((0, *range(2, dy.ndim)))} if self.bias else {}
        return [dx], {"weight": dweight, **bias}


class Direct(Convolution):
    """The base of ordinary convolutions, which also have padding modes and int8 quantization."""

    padding_mode: Annotated[
        Literal["zeros", "reflect", "replicate", "circular"], BeforeValidator(folded)
    ] = "zeros"
    quantize: Int8 = None

    def resolve(self, shapes: Shapes) -> Self:
        op = super().resolve(shapes)
        op.split_in_two(shapes)
        return op

    def split_in_two(self, shapes: Shapes) -> tuple[Op, Self] | None:
        """Return a pad op and an unpadded convolution, unless the padding is zeros.

        No framework's convolution kernel pads with anything but zeros.
        """
        if self.padding_mode == "zeros":
            return None
        pad = Pad(padding=((0, 0), *self.padding), mode=self.padding_mode).resolve(shapes)
        rest = {"padding": ((0, 0),) * self.axes, "padding_mode": "zeros"}
        return pad, self.model_copy(update=rest)

    def in_float(self, inputs: Arrays, weights: Weights) -> Array:
        if steps := self.split_in_two([inputs[0].shape]):
            return steps[1].in_float([steps[0].forward(inputs, {})], weights)
        return super().in_float(inputs, weights)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        if steps := self.split_in_two([inputs[0].shape]):
            (dx,), dweights = steps[1].backward(dy, [steps[0].forward(inputs, {})], weights)
            assert dx is not None
            return steps[0].backward(dx, inputs, {})[0], dweights
        return super().backward(dy, inputs, weights)


class Conv1d(Direct):
    """Convolution over [channels, length]."""

    name = "conv1d"
    axes = 1


class Conv2d(Direct):
    """Convolution over [channels, height, width]."""

    name = "conv2d"
    axes = 2


class Conv3d(Direct):
    """Convolution over [channels, depth, height, width]."""

    name = "conv3d"
    axes = 3


class Transposed(Convolution):
    """The base of transposed convolutions, each the adjoint of an ordinary convolution."""

    traits = Traits(image_weight=True)

    output_padding: Naturals = (0,)

    def _resolved_padding(self, sizes: Shape, span: Shape, stride: Shape) -> dict[str, Any]:
        extra = per_axis("output_padding", self.output_padding, self.axes)
        if any(e >= s for e, s in zip(extra, stride, strict=True)):
            raise ShapeError(
                f"output_padding {list(extra)} must be smaller than stride {list(stride)}"
            )
        if self.padding != "same":
            return {**super()._resolved_padding(sizes, span, stride), "output_padding": extra}
        excess = [k + e - s for k, e, s in zip(span, extra, stride, strict=True)]
        return {
            "padding": tuple(map(split_padding, excess)),
            "output_padding": tuple(e + max(-n, 0) for e, n in zip(extra, excess, strict=True)),
        }

    def output_shape(self, shapes: Shapes) -> Shape:
        span = dilated(self.kernel, self.dilation)
        sizes = [
            (size - 1) * s + k - sum(pair) + extra
            for size, s, k, pair, extra in zip(
                shapes[0][2:], self.stride, span, self.padding, self.output_padding, strict=True
            )
        ]
        if min(sizes) < 1:
            raise ShapeError(f"the padding leaves an output of {sizes}; use less padding")
        return (shapes[0][0], self.filters, *sizes)

    def _weight(self, channels: int) -> Weight:
        fan_in = channels // self.groups * max(prod(self.kernel) / prod(self.stride), 1)
        return fan_in_weight((channels, self.filters // self.groups, *self.kernel), fan_in)

    def macs(self, shapes: Shapes) -> int:
        return prod(shapes[0]) * self.filters // self.groups * prod(self.kernel)

    def _linear(self, x: Array, weight: Array) -> Array:
        return self._patches(self.output_shape([x.shape])).image_gradient(x, weight)

    def _adjoints(self, dy: Array, x: Array, weight: Array) -> tuple[Array, Array]:
        patches = self._patches(dy.shape)
        return patches.convolve(dy, weight), patches.weight_gradient(dy, x)


class ConvTranspose1d(Transposed):
    """The adjoint of `conv1d`. With `same` padding the output is size x stride."""

    name = "conv_transpose1d"
    axes = 1


class ConvTranspose2d(Transposed):
    """The adjoint of `conv2d`. With `same` padding the output is size x stride."""

    name = "conv_transpose2d"
    axes = 2


class ConvTranspose3d(Transposed):
    """The adjoint of `conv3d`. With `same` padding the output is size x stride."""

    name = "conv_transpose3d"
    axes = 3
