"""Holds other ways to write some ops in JAX. `choices.py` says when each applies."""

from functools import partial
from math import gcd
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xbench_jax.kernels.convolutions import conv2d
from xbench_jax.kernels.linear import dense
from xbench_jax.kernels.shared import Kernel, Pairs, Sizes, widened, with_bias
from xbench_jax.kernels.windows import cells, on_image, padded

# The patches of this many samples stay in the CPU's cache.
_SAMPLES_AT_ONCE = 2


def _convolution(linear: Kernel) -> Kernel:
    """Return a convolution kernel that applies `linear` and adds the bias."""

    def convolve(
        x: Array,
        *,
        weight: Array,
        bias: Any,
        stride: Sizes,
        padding: Pairs,
        dilation: Sizes,
        groups: int,
        channels_last: bool,
    ) -> Array:
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return with_bias(
            linear(x, weight, **window, channels_last=channels_last), bias, channels_last
        )

    return convolve


def _usual(x: Array, weight: Array, **window: Any) -> Array:
    return conv2d(x, weight=weight, bias=None, **window)


def _padded_first(x: Array, weight: Array, *, padding: Pairs, **window: Any) -> Array:
    x = padded(x, padding, window["channels_last"])
    return _usual(x, weight, padding=((0, 0),) * len(padding), **window)


def _by_patches(
    x: Array,
    weight: Array,
    *,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Array:
    x = padded(x if channels_last else jnp.moveaxis(x, 1, -1), padding, True)
    rows = jnp.concatenate(cells(x, weight.shape[:-2], stride, dilation, True), -1)
    y = dense(
        rows.reshape(-1, rows.shape[-1]), weight=weight.reshape(rows.shape[-1], -1), bias=None
    )
    y = y.reshape(*rows.shape[:-1], -1)
    return y if channels_last else jnp.moveaxis(y, -1, 1)


def _weight_gradient(linear: Kernel, x: Array, weight: Array, dy: Array, **window: Any) -> Any:
    return jax.linear_transpose(partial(linear, x, **window), weight)(dy)[0]


def _scanned_weight_gradient(x: Array, weight: Array, dy: Array, **window: Any) -> Any:
    def add(total: Array, part: Any) -> Any:
        return total + _weight_gradient(_by_patches, part[0], weight, part[1], **window), None

    samples = gcd(len(x), _SAMPLES_AT_ONCE)
    parts = [whole.reshape(-1, samples, *whole.shape[1:]) for whole in (x, dy)]
    return lax.scan(add, jnp.zeros_like(widened(weight)), parts)[0].astype(weight.dtype)


def _with_weight_gradient(gradient: Kernel, x: Array, weight: Array, **window: Any) -> Any:
    """Convolve as usual, but compute the weight's gradient with `gradient`."""

    def backward(saved: Any, dy: Array) -> Any:
        x, weight = saved
        (dx,) = jax.linear_transpose(lambda x: _usual(x, weight, **window), x)(dy)
        return dx, gradient(x, weight, dy, **window)

    convolve = jax.custom_vjp(lambda x, weight: _usual(x, weight, **window))
    convolve.defvjp(lambda *operands: (convolve(*operands), operands), backward)
    return convolve(x, weight)


pad_first = _convolution(_padded_first)
patches = _convolution(_by_patches)
padded_weight_gradient = _convolution(
    partial(_with_weight_gradient, partial(_weight_gradient, _padded_first))
)
patched_weight_gradient = _convolution(partial(_with_weight_gradient, _scanned_weight_gradient))


def saved_argmax(
    x: Array, *, kernel: Sizes, stride: Sizes, reach: Pairs, channels_last: bool
) -> Any:
    shape, first = x.shape, 1 if channels_last else 2
    sizes = shape[first : first + len(kernel)]

    def forward(x: Array) -> Any:
        x = padded(x, reach, channels_last, -np.inf)
        best, *others = cells(x, kernel, stride, (1,) * len(kernel), channels_last)
        winner = jnp.zeros(best.shape, jnp.int8)
        for number, cell in enumerate(others, 1):
            best, winner = jnp.maximum(best, cell), jnp.where(cell > best, number, winner)
        return best, winner

    def backward(winner: Array, dy: Array) -> Any:
        # Cells that lie a stride apart feed the same grid of inputs, so no scatter is needed.
        counts = [-(-(n + sum(r)) // s) for n, r, s in zip(sizes, reach, stride, strict=True)]
        grids = dict.fromkeys(np.ndindex(*stride), jnp.zeros((), dy.dtype))
        for number, cell in enumerate(np.ndindex(*kernel)):
            shift, grid = zip(*map(divmod, cell, stride), strict=True)
            edges = [
                (i, n - i - m) for i, n, m in zip(shift, counts, dy.shape[first:], strict=False)
            ]
            grids[grid] += padded(dy * (winner == number), edges, channels_last)
        dx = jnp.stack(jnp.broadcast_arrays(*grids.values()), -1)
        dx = dx.reshape(*dx.shape[:-1], *stride)
        dx = jnp.moveaxis(
            dx, range(len(shape), dx.ndim), range(first + 1, first + 2 * len(sizes), 2)
        )
        dx = dx.reshape(*shape[:first], *np.multiply(counts, stride), *shape[first + len(sizes) :])
        cuts = (slice(before, before + n) for (before, _), n in zip(reach, sizes, strict=True))
        return (dx[on_image(cuts, slice(None), channels_last)],)

    pool = jax.custom_vjp(lambda x: forward(x)[0])
    pool.defvjp(forward, backward)
    return pool(x)


def saved_mask(x: Array) -> Any:
    relu = jax.custom_jvp(lambda x: jnp.maximum(x, 0))
    relu.defjvps(lambda dx, y, x: dx * (x > 0))
    return relu(x)


def flat(x: Array, *, weight: Array, bias: Any) -> Array:
    return dense(x.reshape(-1, x.shape[-1]), weight=weight, bias=bias).reshape(*x.shape[:-1], -1)


def heads_first(*inputs: Array, heads: int, causal: bool, scale: float, value_size: int) -> Array:
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (inputs * 3)[:3])
    scores = jnp.matmul(q, k.mT, preferred_element_type=widened(q).dtype) * scale
    if causal:
        scores = jnp.where(jnp.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    y = (jax.nn.softmax(scores).astype(v.dtype) @ v).swapaxes(1, 2)
    return y.reshape(*y.shape[:2], heads * value_size)
