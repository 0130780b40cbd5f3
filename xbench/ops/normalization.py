"""Normalization layers."""

from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from xbench.ops.attributes import Count, Fraction, Integers, Positive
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
    require_axes,
    resolve_axes,
)
from xbench.ops.shared import Weighted


class Normalization(Weighted):
    """The base of norms, which standardize over some axes and then apply a scale and a shift."""

    float32_weights = True
    traits = Traits(standardizes=lambda op, x, weights: op.scale_and_mean(x, weights))
    centred: ClassVar[bool] = True

    eps: Positive = 1e-5

    @property
    def _learned(self) -> tuple[str, ...]:
        """The names of the trainable weights."""
        raise NotImplementedError

    def _feature_axes(self, rank: int) -> Shape:
        return (1,)

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        shape = tuple(shapes[0][axis] for axis in self._feature_axes(len(shapes[0])))
        return {name: Weight(shape, 0.1, mean=float(name == "weight")) for name in self._learned}

    def _grouped(self, x: Array) -> tuple[Array, Shape]:
        """Return `x` reshaped for its statistics, and the axes over which they are computed."""
        return x, self._feature_axes(x.ndim)

    def _along_features(self, weight: Array, x: Array) -> Array:
        return np.expand_dims(weight, self._other_axes(x))

    def _other_axes(self, x: Array) -> Shape:
        return tuple(axis for axis in range(x.ndim) if axis not in self._feature_axes(x.ndim))

    def _standardized(self, x: Array, weights: Weights) -> tuple[Array, Array]:
        """Return the standardized values, and the reciprocal standard deviation that was used."""
        x, axes = self._grouped(x)
        if self.centred:
            x = x - x.mean(axes, keepdims=True)
        scale = (np.mean(x * x, axes, keepdims=True) + self.eps) ** -0.5
        return x * scale, scale

    def scale_and_mean(self, x: Array, weights: Weights) -> tuple[Array, Array]:
        """Return, for each value, the factor that scales it and the size of its scaled mean."""
        unit, scale = self._standardized(x, weights)
        mean = np.abs(self._grouped(x)[0] * scale - unit)
        return np.broadcast_to(scale, unit.shape).reshape(x.shape), mean.reshape(x.shape)

    def _through_statistics(self, gradient: Array, unit: Array) -> Array:
        """Add to a gradient the terms that flow back through the mean and the variance."""
        gradient, axes = self._grouped(gradient)
        dx = gradient - unit * np.mean(gradient * unit, axes, keepdims=True)
        return np.asarray(dx - gradient.mean(axes, keepdims=True) if self.centred else dx)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x = inputs[0]
        y = self._standardized(x, weights)[0].reshape(x.shape)
        if "weight" in weights:
            y *= self._along_features(weights["weight"], x)
        if "bias" in weights:
            y += self._along_features(weights["bias"], x)
        return y

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        unit, scale = self._standardized(x, weights)
        scaled = dy * self._along_features(weights["weight"], x) if self._learned else dy
        dx = self._through_statistics(scaled, unit) * scale
        terms = {"weight": dy * unit.reshape(x.shape), "bias": dy}
        return [dx.reshape(x.shape)], {n: terms[n].sum(self._other_axes(x)) for n in self._learned}


class OverAxes(Normalization):
    """The base of norms that standardize the given `axes`, and have weights along the same axes."""

    axes: Integers = (-1,)
    elementwise_affine: bool = True

    def resolve(self, shapes: Shapes) -> Self:
        axes = resolve_axes(self.axes, shapes[0])
        return self.model_copy(update={"axes": (-1,) if axes == (len(shapes[0]) - 1,) else axes})

    def _feature_axes(self, rank: int) -> Shape:
        return tuple(axis % rank for axis in self.axes)

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        return {**dict(self), "axes": self._feature_axes(len(shapes[0])), "weight": None}


class LayerNorm(OverAxes):
    """Standardize `axes`."""

    name = "layer_norm"

    bias: bool = True

    @property
    def _learned(self) -> tuple[str, ...]:
        if not self.elementwise_affine:
            return ()
        return ("weight", "bias") if self.bias else ("weight",)


class RmsNorm(OverAxes):
    """Divide by the root mean square over `axes`. It has no bias."""

    name = "rms_norm"
    centred = False

    @property
    def _learned(self) -> tuple[str, ...]:
        return ("weight",) if self.elementwise_affine else ()


class OverChannels(Normalization):
    """The base of image norms, which have a weight and a bias for each channel."""

    layout = "image"

    affine: bool = True

    @property
    def _learned(self) -> tuple[str, ...]:
        return ("weight", "bias") if self.affine else ()

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        return {**dict(self), "weight": None}


class GroupNorm(OverChannels):
    """Standardize each group of channels, sample by sample."""

    name = "group_norm"

    groups: Count

    def resolve(self, shapes: Shapes) -> Self:
        if shapes[0][1] % self.groups:
            raise ShapeError(f"groups ({self.groups}) must divide the channels ({shapes[0][1]})")
        return self

    def _grouped(self, x: Array) -> tuple[Array, Shape]:
        return x.reshape(len(x), self.groups, -1), (-1,)


class InstanceNorm(OverChannels):
    """Standardize each channel, sample by sample."""

    name = "instance_norm"

    affine: bool = False

    def resolve(self, shapes: Shapes) -> Self:
        if prod(shapes[0][2:]) < 2:
            raise ShapeError("needs two values or more per channel; use a larger input")
        return self

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        return {**super().arguments(shapes), "groups": shapes[0][1]}

    def _grouped(self, x: Array) -> tuple[Array, Shape]:
        return x.reshape(*x.shape[:2], -1), (-1,)


class BatchNorm(OverChannels):
    """Standardize each channel over the batch, and update the running statistics.

    The running variance is the unbiased one. `frozen` uses them and leaves them unchanged.
    """

    name = "batch_norm"

    momentum: Fraction = 0.1
    frozen: bool = False

    def resolve(self, shapes: Shapes) -> Self:
        if not self.frozen and prod(shapes[0]) == shapes[0][1]:
            raise ShapeError("training needs two values or more per channel; use a larger batch")
        return self

    def for_inference(self) -> Self:
        return self.model_copy(update={"frozen": True})

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        shape, updated = (shapes[0][1],), not self.frozen
        return {
            **super().own_weights(shapes),
            "running_mean": Weight(shape, std=0.1, trainable=False, updated=updated),
            "running_var": Weight(shape, std=0.1, mean=1.0, trainable=False, updated=updated),
        }

    def _grouped(self, x: Array) -> tuple[Array, Shape]:
        return x, self._other_axes(x)

    def _standardized(self, x: Array, weights: Weights) -> tuple[Array, Array]:
        if not self.frozen:
            return super()._standardized(x, weights)
        scale = self._along_features((weights["running_var"] + self.eps) ** -0.5, x)
        return (x - self._along_features(weights["running_mean"], x)) * scale, scale

    def _through_statistics(self, gradient: Array, unit: Array) -> Array:
        return gradient if self.frozen else super()._through_statistics(gradient, unit)

    def next_state(self, inputs: Arrays, weights: Weights) -> Weights:
        if self.frozen:
            return {}
        x, axes = self._grouped(inputs[0])
        batch = {"running_mean": x.mean(axes), "running_var": x.var(axes, ddof=1)}
        return {
            name: (1 - self.momentum) * weights[name] + self.momentum * value
            for name, value in batch.items()
        }


class LocalResponseNorm(Op):
    """x / (k + alpha * the mean square of `size` neighbouring channels) ^ beta."""

    name = "local_response_norm"
    layout = "image"
    input_std = 30.0

    size: Count = 5
    alpha: Positive = 1e-4
    beta: Positive = 0.75
    k: Positive = 1.0

    def resolve(self, shapes: Shapes) -> Self:
        require_axes(shapes[0], "channels", "height", "width")
        if self.size % 2 == 0:
            raise ShapeError(f"size ({self.size}) must be odd, so that the window has a centre")
        return self

    def _neighbourhood(self, x: Array) -> Array:
        """Return alpha times the mean over `size` neighbouring channels, padded with zeros."""
        total = x.copy()
        for shift in range(1, min(self.size // 2 + 1, x.shape[1])):
            total[:, shift:] += x[:, :-shift]
            total[:, :-shift] += x[:, shift:]
        return total * (self.alpha / self.size)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x = inputs[0]
        return np.asarray(x * (self.k + self._neighbourhood(x * x)) ** -self.beta)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        base = self.k + self._neighbourhood(x * x)
        direct = dy * base**-self.beta
        return [direct - 2 * self.beta * x * self._neighbourhood(direct * x / base)], {}
