"""Implements gathers, scatters and sorts in JAX."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import Kernel


def _each_sample(function: Kernel, *inputs: Array) -> Array:
    """Map `function` over the batch, without repeating an input that all samples share."""
    batch = max(map(len, inputs))
    axes = [0 if len(x) == batch else None for x in inputs]
    return jax.vmap(function, axes)(*(x if len(x) == batch else x[0] for x in inputs))


def index_select(x: Array, ids: Array, *, axis: int) -> Array:
    return _each_sample(partial(jnp.take, axis=axis - 1, mode="clip"), x, ids)


def _by_value(x: Array, ids: Array, axis: int) -> Any:
    places = list(jnp.indices((len(x), *ids.shape[1:]), sparse=True))
    return x.at[(*places[:axis], ids, *places[axis + 1 :])]


def index_copy(*inputs: Array, axis: int) -> Array:
    before = (slice(None),) * (axis - 1)
    return _each_sample(
        lambda x, ids, new: x.at[*before, ids].set(new, unique_indices=True), *inputs
    )


def index_add(*inputs: Array, axis: int) -> Array:
    before = (slice(None),) * (axis - 1)
    return _each_sample(lambda x, ids, new: x.at[*before, ids].add(new), *inputs)


def topk(x: Array, *, k: int, axis: int, largest: bool, indices: bool, output_dtype: str) -> Array:
    values, places = lax.top_k(jnp.moveaxis(x if largest else -x, axis, -1), k)
    found = places.astype(output_dtype) if indices else values if largest else -values
    return jnp.moveaxis(found, -1, axis)


def sort(x: Array, *, axis: int, descending: bool) -> Array:
    # A descending sort would reverse the order of equal values.
    return -jnp.sort(-x, axis) if descending else jnp.sort(x, axis)


argsort: Kernel = lambda x, *, axis, descending, output_dtype: jnp.argsort(
    x, axis, descending=descending
).astype(output_dtype)
gather: Kernel = lambda x, ids, *, axis: jnp.take_along_axis(x, ids, axis, mode="clip")
scatter: Kernel = lambda x, ids, source, *, axis: _by_value(x, ids, axis).set(
    source, unique_indices=True
)
scatter_add: Kernel = lambda x, ids, source, *, axis: _by_value(x, ids, axis).add(source)
