"""A decoding step in JAX, compiled, with donated caches."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import handwritten as sizes
from benchmarks.handwritten import EARLIER_TOKENS, FEATURES, HEAD_SIZE, KV_HEADS, Calls
from benchmarks.handwritten.in_jax import _normal, _weight

_ANGLES = EARLIER_TOKENS * 1e4 ** -np.arange(0, 1, 2 / HEAD_SIZE, dtype=np.float32)


def _norm(x: Array, weight: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def _rotated(x: Array) -> Array:
    (a, b), cos, sin = jnp.split(x, 2, -1), np.cos(_ANGLES), np.sin(_ANGLES)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


@partial(jax.jit, donate_argnums=0)
def _step(caches: Any, layers: Any, table: Array, last_norm: Array, token: Array) -> Any:
    x, written = table[token], []
    for (keys, values), ((q, k, v, out, gate, up, down), norms) in zip(caches, layers, strict=True):
        h = _norm(x, norms[0])
        query, key, value = ((h @ w).reshape(KV_HEADS, -1, HEAD_SIZE) for w in (q, k, v))
        keys = keys.at[:, :, EARLIER_TOKENS:].set(_rotated(key).mT)
        values = values.at[:, EARLIER_TOKENS:].set(value)
        shares = jax.nn.softmax(_rotated(query) @ keys / HEAD_SIZE**0.5)
        x += (shares @ values).reshape(1, -1) @ out
        h = _norm(x, norms[1])
        x += (jax.nn.silu(h @ gate) * (h @ up)) @ down
        written.append((keys, values))
    return _norm(x, last_norm) @ table.T, written


def decode() -> Calls:
    depth, tokens = range(sizes.DEPTH), EARLIER_TOKENS + 1
    layers = [
        ([_weight(*shape[::-1]) for shape in sizes.MATRICES], [jnp.ones(FEATURES) for _ in "ab"])
        for _ in depth
    ]
    caches = [
        (_normal(KV_HEADS, HEAD_SIZE, tokens), _normal(KV_HEADS, tokens, HEAD_SIZE)) for _ in depth
    ]
    fixed = (layers, _weight(sizes.VOCABULARY, FEATURES), jnp.ones(FEATURES), jnp.array([7]))

    def step() -> Array:
        logits, caches[:] = _step(caches, *fixed)
        return logits.block_until_ready()

    yield "decode", "forward", step
