"""Normalization layers."""

from math import prod
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from xbench.ops.attributes import Count, Positive, Real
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
    require_axes,
)


class Normalization(Op):
    """Standardize over some axes, then scale and shift along one."""

    float32_weights = True
    traits = Traits(standardizes=lambda op, x, weights: op.scale_and_mean(x, weights))
    feature_axis: ClassVar[int]
    centred: ClassVar[bool] = True

    eps: Positive = 1e-5

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        size = shapes[0][self.feature_axis]
        bias = {"bias": bias_weight(size)} if self.centred else {}
        return {"weight": Weight((size,), std=0.1, mean=1.0), **bias}

    def _grouped(self, x: Array) -> tuple[Array, Shape]:
        """`x`, shaped so that statistics run over the returned axes."""
        return x, (-1,)

    def _along_features(self, vector: Array, x: Array) -> Array:
        return vector.reshape(-1, *[1] * (x.ndim - 1 - self.feature_axis % x.ndim))

    def _other_axes(self, x: Array) -> Shape:
        return tuple(axis for axis in range(x.ndim) if axis != self.feature_axis % x.ndim)

    def _standardized(self, x: Array, weights: Weights) -> tuple[Array, Array]:
        x, axes = self._grouped(x)
        if self.centred:
            x = x - x.mean(axes, keepdims=True)
        scale = (np.mean(x * x, axes, keepdims=True) + self.eps) ** -0.5
        return x * scale, scale

    def scale_and_mean(self, x: Array, weights: Weights) -> tuple[Array, Array]:
        unit, scale = self._standardized(x, weights)
        mean = np.abs(self._grouped(x)[0] * scale - unit)
        return np.broadcast_to(scale, unit.shape).reshape(x.shape), mean.reshape(x.shape)

    def _through_statistics(self, gradient: Array, unit: Array) -> Array:
        gradient, axes = self._grouped(gradient)
        dx = gradient - unit * np.mean(gradient * unit, axes, keepdims=True)
        return np.asarray(dx - gradient.mean(axes, keepdims=True) if self.centred else dx)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        x = inputs[0]
        y = self._standardized(x, weights)[0].reshape(x.shape)
        y *= self._along_features(weights["weight"], x)
        if self.centred:
            y += self._along_features(weights["bias"], x)
        return y

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        x = inputs[0]
        unit, scale = self._standardized(x, weights)
        dx = self._through_statistics(dy * self._along_features(weights["weight"], x), unit) * scale
        others = self._other_axes(x)
        bias = {"bias": dy.sum(others)} if self.centred else {}
        return [dx.reshape(x.shape)], {"weight": (dy * unit.reshape(x.shape)).sum(others), **bias}


class LayerNorm(Normalization):
    """Standardize the last axis."""

    name = "layer_norm"
    feature_axis = -1


class RmsNorm(Normalization):
    """Divide the last axis by its root mean square. It has no bias."""

    name = "rms_norm"
    feature_axis = -1
    centred = False


class GroupNorm(Normalization):
    """Standardize each group of channels, sample by sample."""

    name = "group_norm"
    layout = "image"
    feature_axis = 1

    groups: Count

    def resolve(self, shapes: Shapes) -> Self:
        if shapes[0][1] % self.groups:
            raise ShapeError(f"groups ({self.groups}) must divide the channels ({shapes[0][1]})")
        return self

    def _grouped(self, x: Array) -> tuple[Array, Shape]:
        return x.reshape(len(x), self.groups, -1), (-1,)


class BatchNorm(Normalization):
    """Standardize each channel over the batch, and update the running statistics.

    The running variance is the unbiased one. `frozen` uses them and leaves them unchanged.
    """

    name = "batch_norm"
    layout = "image"
    feature_axis = 1

    momentum: Annotated[Real, Field(ge=0, le=1)] = 0.1
    frozen: bool = False

    def resolve(self, shapes: Shapes) -> Self:
        if not self.frozen and prod(shapes[0]) == shapes[0][1]:
            raise ShapeError("training needs two values or more per channel; use a larger batch")
        return self

    def for_inference(self) -> Self:
        return self.model_copy(update={"frozen": True})

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        shape, updated = (shapes[0][1],), not self.frozen
        return {
            **super().weights(shapes),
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
