"""Implements matrix products, embeddings, and layers without an input, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from xbench_jax.kernels.shared import Sizes, with_bias


def dense(x: Array, *, weight: Array, bias: Any) -> Array:
    return with_bias(x @ weight, bias, True)


def grouped_dense(x: Array, ids: Array, *, weight: Array, experts: int, capacity: int) -> Array:
    one_hot_ids = jax.nn.one_hot(ids, experts, dtype=ids.dtype)
    # A row beyond the capacity is out of bounds, and so is dropped.
    slot = ids, jnp.arange(len(x))[:, None], (one_hot_ids.cumsum(1) * one_hot_ids).sum(2) - 1
    rows = jnp.zeros((experts, len(x), capacity, x.shape[2]), x.dtype).at[slot].add(x, mode="drop")
    return jnp.einsum("enci,eoi->enco", rows, weight).at[slot].get(mode="fill", fill_value=0)


def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def einsum(*inputs: Array, equation: str) -> Array:
    return jnp.einsum(equation, *inputs)


def embedding(ids: Array, *, weight: Array) -> Array:
    return weight[ids]


def parameter(*, weight: Array, output_shape: Sizes) -> Array:
    return jnp.broadcast_to(weight, output_shape)


constant = parameter
