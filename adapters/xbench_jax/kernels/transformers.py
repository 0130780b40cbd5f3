"""Implements attention and rotary position encoding in JAX."""

from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import has_cudnn, widened


def _library_attention(q: Array, k: Array, v: Array, bias: Any, mask: Any, **options: Any) -> Array:
    """Call JAX's attention, fused by cuDNN if possible. The default builds all the scores."""
    tokens = (q.shape[1], k.shape[1])
    # cuDNN's limits on a bias and on odd lengths would raise only in the gradient.
    fits = bias is None and (mask is None or not any(count % 2 for count in tokens))
    if fits and q.dtype.itemsize == 2 and has_cudnn():
        whole = None if mask is None else jnp.broadcast_to(mask, (*mask.shape[:2], *tokens))
        with suppress(NotImplementedError, RuntimeError):  # cuDNN may refuse this head size or GPU.
            return jax.nn.dot_product_attention(
                q, k, v, None, whole, implementation="cudnn", **options
            )
    return jax.nn.dot_product_attention(q, k, v, bias, mask, **options)


def attention(
    *inputs: Array,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    dropout: float,
    head_mask: bool,
    value_size: int,
    key: Any,
) -> Any:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    shape = (*q.shape[:2], heads * value_size)
    q = q.reshape(*shape[:2], heads, -1)
    k, v = (x.reshape(*x.shape[:2], kv_heads, -1) for x in (k, v))
    given = None if len(inputs) < 4 else inputs[3] if head_mask else inputs[3][:, None]
    mask, bias = (given, None) if given is not None and given.dtype == bool else (None, given)
    # The library's attention has no dropout, no values of another size than the keys, and takes
    # its softmax in float32. On the CPU it refuses float16, and two vectors in bfloat16.
    vectors = q.dtype == jnp.bfloat16 and q.shape[1] == k.shape[1] == 1
    refused = (q.dtype == jnp.float16 or vectors) and jax.default_backend() == "cpu"
    if not dropout and q.dtype != jnp.float64 and k.shape == v.shape and not refused:
        return _library_attention(q, k, v, bias, mask, scale=scale, is_causal=causal).reshape(shape)
    k, v = (jnp.repeat(x, heads // kv_heads, 2) for x in (k, v))
    scores = jnp.einsum("nqhd,nkhd->nhqk", q, k) * scale + (0 if bias is None else bias)
    if causal:
        past = jnp.tri(*scores.shape[2:], dtype=bool)
        mask = past if mask is None else mask & past
    probabilities = jax.nn.softmax(scores, where=mask)
    if dropout:
        key, next_key = jax.random.split(key)
        kept = jax.random.bernoulli(key, 1 - dropout, probabilities.shape)
        probabilities = jnp.where(kept, probabilities / (1 - dropout), 0)
    y = jnp.einsum("nhqk,nkhd->nqhd", probabilities, v).reshape(shape)
    return (y, next_key) if dropout else y


def cached_attention(
    *inputs: Array,
    key_cache: Array,
    value_cache: Array,
    cache: int,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    head_mask: bool,
    value_size: int,
) -> tuple[Array, Array, Array]:
    """Attend over caches. Keys are held as [heads, size, tokens], because XLA copies the caches in
    any other order, and in JAX's own attention."""
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    batch, queries, _ = q.shape
    stacked, _, keys = key_cache.shape

    def by_head(x: Array, count: int) -> Array:
        x = x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)
        return x.reshape(stacked, -1, x.shape[3])

    key_cache = lax.dynamic_update_slice_in_dim(key_cache, by_head(k, kv_heads).mT, cache, 2)
    value_cache = lax.dynamic_update_slice_in_dim(value_cache, by_head(v, kv_heads), cache, 1)
    scores = widened(by_head(q, heads) @ key_cache) * scale
    if len(inputs) == 4 or (causal and keys > cache + 1):
        scores = scores.reshape(batch, heads, queries, keys)
        for mask in inputs[3:]:
            mask = mask if head_mask else mask[:, None]
            scores = jnp.where(mask, scores, -jnp.inf) if mask.dtype == bool else scores + mask
        if causal:
            scores = jnp.where(jnp.tri(queries, keys, cache, dtype=bool), scores, -jnp.inf)
    y = jax.nn.softmax(scores.reshape(stacked, -1, keys)).astype(q.dtype) @ value_cache
    y = y.reshape(batch, heads, queries, value_size).swapaxes(1, 2)
    return y.reshape(batch, queries, -1), key_cache, value_cache


def rotary(x: Array, *, heads: int, cos: Array, sin: Array) -> Array:
    a, b = jnp.split(x.reshape(*x.shape[:2], heads, -1), 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).reshape(x.shape)
