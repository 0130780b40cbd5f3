"""Scaled dot-product attention, and rotary position encoding."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from xbench.ops.activation import softmax, softmax_gradient
from xbench.ops.attributes import Count, Natural, Positive, Rate
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Kind,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weight,
    Weights,
    describe,
    require_axes,
    sum_to,
)

Operand = TypeVar("Operand")


def _head_size(features: int, heads: int) -> int:
    if features % heads:
        raise ShapeError(f"heads ({heads}) must divide the features ({features})")
    return features // heads


def _qkv(operands: Sequence[Operand]) -> Sequence[Operand]:
    """Return the query, key and value operands. A single operand serves as all three."""
    return operands[:3] if len(operands) > 1 else [operands[0]] * 3


class Attention(Op):
    """Attention without projections, over inputs q, k, v and an optional mask, or one for all.

    The mask is [queries, keys] or [heads, queries, keys], where 1 stands for all heads or queries:
    true lets a pair attend, a float is added to its score. `causal` lets query i see keys 0 to i.
    With `cache`, that many earlier keys and values come first, and the new ones are written after
    them.
    """

    name = "attention"
    arity = (1, 4)
    traits = Traits(holds_scores=True, shared_inputs=(3,))

    heads: Count
    kv_heads: Count | None = None
    causal: bool = False
    scale: Positive | None = None
    dropout: Rate = 0.0
    cache: Natural | None = None

    @property
    def kernel_name(self) -> str:
        return self.name if self.cache is None else "cached_attention"

    @property
    def inference_only_attribute(self) -> str | None:
        return None if self.cache is None else "cache"

    @property
    def cache_weights(self) -> tuple[str, ...]:
        return () if self.cache is None else ("key_cache", "value_cache")

    def _key_count(self, shapes: Shapes) -> int:
        """Return the number of keys, including the cached ones."""
        return (self.cache or 0) + _qkv(shapes)[1][1]

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return ("bool", "float") if position == 3 else ("float",)

    def resolve(self, shapes: Shapes) -> Self:
        if len(shapes) == 2:
            raise ShapeError("takes one input, or three (q, k, v), or four with a mask; not two")
        q, k, v = _qkv(shapes)
        keys = self._key_count(shapes)
        for shape in (q, k, v):
            require_axes(shape, "tokens", "features")
        size, kv_heads = _head_size(q[2], self.heads), self.kv_heads or self.heads
        if self.heads % kv_heads:
            raise ShapeError(f"kv_heads ({kv_heads}) must divide heads ({self.heads})")
        if k[1] != v[1] or k[2] != kv_heads * size or v[2] % kv_heads:
            raise ShapeError(
                f"k is {describe(k)} and v is {describe(v)}; give both as inputs of shape "
                f"[{k[1]}, {kv_heads * size}], for {kv_heads} heads of size {size}"
            )
        masks = [(*h, n, keys) for h in ((), (1,), (self.heads,)) for n in (1, q[1])]
        if len(shapes) == 4 and shapes[3][1:] not in masks:
            raise ShapeError(
                f"the mask is {describe(shapes[3])}; make it [{q[1]}, {keys}] or [1, {keys}], "
                f"with or without {self.heads} heads before those"
            )
        return self.model_copy(update={"kv_heads": kv_heads, "scale": self.scale or size**-0.5})

    def output_shape(self, shapes: Shapes) -> Shape:
        values = shapes[min(2, len(shapes) - 1)][2]
        return (*shapes[0][:2], values // (self.kv_heads or self.heads) * self.heads)

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        heads = self.kv_heads or self.heads
        # Batch and heads are one axis, as XLA copies a cache to drop an axis of size 1.
        return {
            name: Weight(
                (batch * heads, self._key_count(shapes), features // heads),
                std=1.0,
                trainable=False,
                updated=True,
            )
            for name, (batch, _, features) in zip(
                self.cache_weights, _qkv(shapes)[1:], strict=False
            )
        }

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        head_mask = len(shapes) == 4 and len(shapes[3]) == 4
        value_size = self.output_shape(shapes)[2] // self.heads
        return {**dict(self), "head_mask": head_mask, "value_size": value_size}

    def macs(self, shapes: Shapes) -> int:
        batch, queries, features = shapes[0]
        return batch * queries * self._key_count(shapes) * (features + self.output_shape(shapes)[2])

    def backward_macs(self, shapes: Shapes, inputs: int, weights: bool) -> int:
        return 2 * self.macs(shapes) if inputs else 0

    @property
    def random(self) -> bool:
        return self.dropout > 0

    def without_randomness(self) -> Self:
        return self.model_copy(update={"dropout": 0.0})

    def _split(self, x: Array, size: int) -> Array:
        """Reshape [batch, tokens, features] to [batch, kv heads, heads in each, tokens, size]."""
        return np.moveaxis(x.reshape(*x.shape[:2], self.kv_heads or self.heads, -1, size), 1, 3)

    @staticmethod
    def _merged(x: Array) -> Array:
        """Join the heads again, to give [batch, tokens, features]."""
        return np.moveaxis(x, 3, 1).reshape(len(x), x.shape[3], -1)

    def _by_head(self, mask: Array) -> Array:
        """Reshape a mask so that it broadcasts against the scores."""
        if mask.ndim == 3 or mask.shape[1] == 1:
            return mask.reshape(len(mask), 1, 1, *mask.shape[-2:])
        return mask.reshape(len(mask), self.kv_heads or self.heads, -1, *mask.shape[-2:])

    def _attend(self, inputs: Arrays) -> tuple[Array, Array, Array, Array]:
        """Return q, k and v split by head, and the attention probabilities."""
        operands = _qkv(inputs)
        counts = (self.heads, *[self.kv_heads or self.heads] * 2)
        q, k, v = (self._split(x, x.shape[2] // n) for x, n in zip(operands, counts, strict=True))
        scores = q @ k.swapaxes(-1, -2) * self.scale
        if len(inputs) == 4:
            mask = self._by_head(inputs[3])
            scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        if self.causal:
            scores += np.triu(np.full(scores.shape[-2:], -np.inf), 1 + (self.cache or 0))
        return q, k, v, softmax(scores)

    def next_state(self, inputs: Arrays, weights: Weights) -> Weights:
        found = {}
        for name, new in zip(self.cache_weights, _qkv(inputs)[1:], strict=False):
            earlier = weights[name][:, : self.cache]
            by_head = self._split(new, earlier.shape[2]).reshape(len(earlier), new.shape[1], -1)
            found[name] = np.concatenate([earlier, by_head], 1)
        return found

    def _with_cache(self, inputs: Arrays, weights: Weights) -> Arrays:
        """Return the inputs with the cached keys and values put before the new ones."""
        whole = [
            self._merged(cache.reshape(len(inputs[0]), -1, 1, *cache.shape[1:]))
            for cache in self.next_state(inputs, weights).values()
        ]
        return [inputs[0], *whole, *inputs[3:]] if whole else inputs

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        _, _, v, probs = self._attend(self._with_cache(inputs, weights))
        return self._merged(probs @ v)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        q, k, v, probs = self._attend(inputs)
        dy = self._split(dy, v.shape[-1])
        dscores = softmax_gradient(dy @ v.swapaxes(-1, -2), probs)
        dq = self._merged(dscores @ k * self.scale)
        dk = self._merged(sum_to(dscores.swapaxes(-1, -2) @ q * self.scale, k.shape))
        dv = self._merged(sum_to(probs.swapaxes(-1, -2) @ dy, v.shape))
        if len(inputs) == 1:
            return [dq + dk + dv], {}
        dmask = [
            None
            if mask.dtype == bool
            else sum_to(dscores, self._by_head(mask).shape).reshape(mask.shape)
            for mask in inputs[3:]
        ]
        return [dq, dk, dv, *dmask], {}

    def rounded_score_error(self, inputs: Arrays, weights: Weights) -> Array:
        """Estimate the output's error if each score is rounded before the softmax.

        The result is a standard deviation, in units of the dtype's relative rounding error.
        """
        q, k, v, probs = self._attend(self._with_cache(inputs, weights))
        output = probs @ v
        moved = np.square(probs * (q @ k.swapaxes(-1, -2)) * self.scale)
        # A probability that changes pulls the output towards its key's value vector.
        total = moved.sum(-1, keepdims=True)
        variance = moved @ np.square(v) - 2 * output * (moved @ v) + np.square(output) * total
        return np.sqrt(self._merged(np.maximum(variance, 0)))

    def gradient_rounding_error(self, dy: Array, inputs: Arrays) -> list[Array]:
        """Estimate the error of the gradients of q, k and v, if each inner sum is rounded.

        The results are standard deviations, in units of the dtype's relative rounding error.
        """
        q, k, v, probs = self._attend(inputs)
        dy = self._split(dy, v.shape[-1])
        sizes = np.abs(q) @ np.abs(k).swapaxes(-1, -2) * self.scale
        of_probs = np.square(probs * sizes)
        dscores = softmax_gradient(dy @ v.swapaxes(-1, -2), probs)
        # A saturated softmax's gradient is the difference of two nearly equal sums of dy * v.
        products = np.abs(dy) @ np.abs(v).swapaxes(-1, -2)
        of_scores = np.square(np.hypot(dscores * sizes, probs * products) * self.scale)
        variances = (
            of_scores @ np.square(k),
            sum_to(of_scores.swapaxes(-1, -2) @ np.square(q), k.shape),
            sum_to(of_probs.swapaxes(-1, -2) @ np.square(dy), v.shape),
        )
        return [np.sqrt(self._merged(variance)) for variance in variances]


class Rotary(Op):
    """Turn each head's features by their token's position; feature i pairs with i + size / 2.

    The first token is at position `offset`.
    """

    name = "rotary"

    heads: Count
    base: Positive = 10000.0
    offset: Natural = 0

    def resolve(self, shapes: Shapes) -> Self:
        require_axes(shapes[0], "tokens", "features")
        size = _head_size(shapes[0][2], self.heads)
        if size % 2:
            raise ShapeError(f"a head has {size} features; choose heads so that this is even")
        return self

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        _, tokens, features = shapes[0]
        half = features // self.heads // 2
        positions = self.offset + np.arange(tokens)
        angles = positions[:, None, None] * self.base ** (-np.arange(half) / half)
        return {"cos": np.cos(angles), "sin": np.sin(angles)}

    def _rotated(self, x: Array, direction: int) -> Array:
        table = self.constants([x.shape])
        cos, sin = table["cos"], table["sin"] * direction
        a, b = np.split(x.reshape(*x.shape[:2], self.heads, -1), 2, axis=-1)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1).reshape(x.shape)

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return self._rotated(inputs[0], 1)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [self._rotated(dy, -1)], {}
