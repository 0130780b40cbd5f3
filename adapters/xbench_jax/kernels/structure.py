"""Implements ops that only move values, such as reshape and pad, in JAX."""

import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import Kernel, Pairs

reshape: Kernel = lambda x, *, output_shape: x.reshape(output_shape)
flatten = reshape_batch = reshape
transpose: Kernel = lambda x, *, axes: x.transpose(axes)
contiguous: Kernel = lambda x: x
clone: Kernel = lambda x: x.copy()
concat: Kernel = lambda *inputs, axis: jnp.concatenate(inputs, axis)
expand: Kernel = lambda x, *, output_shape: jnp.broadcast_to(x, output_shape)
tile: Kernel = lambda x, *, dims: jnp.tile(x, dims)
repeat_interleave: Kernel = lambda x, *, repeats, axis: jnp.repeat(x, repeats, axis)
flip: Kernel = lambda x, *, axes: jnp.flip(x, axes)
roll: Kernel = lambda x, *, shifts, axes: jnp.roll(x, shifts, axes)
tril: Kernel = lambda x, *, diagonal: jnp.tril(x, diagonal)
triu: Kernel = lambda x, *, diagonal: jnp.triu(x, diagonal)


def slice(x: Array, *, axis: int, start: int, stop: int, step: int) -> Array:
    return lax.slice_in_dim(x, start, stop, step, axis)


def pad(x: Array, *, padding: Pairs, value: float, padding_mode: str) -> Array:
    if padding_mode == "constant":
        return jnp.pad(x, ((0, 0), *padding), constant_values=value)
    mode = {"replicate": "edge", "circular": "wrap"}.get(padding_mode, padding_mode)
    return jnp.pad(x, ((0, 0), *padding), mode)
