"""Implements attention and rotary position encoding in TensorFlow."""

from math import inf
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import reshaped, sizes


def _heads_first(x: Tensor, heads: int) -> Tensor:
    return tf.transpose(reshaped(x, x, 2, heads, x.shape[2] // heads), [0, 2, 1, 3])


def _masked(scores: Tensor, mask: Any, causal: bool, earlier: int) -> Tensor:
    shown, hidden = tf.zeros((), scores.dtype), tf.constant(-inf, scores.dtype)
    if mask is not None:
        scores += tf.where(mask, shown, hidden) if mask.dtype == tf.bool else mask
    if causal:
        _, _, queries, keys = sizes(scores)
        past = tf.range(earlier, earlier + queries)[:, None] >= tf.range(keys)
        scores += tf.where(past, shown, hidden)
    return scores


def attention(
    *inputs: Tensor,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    dropout: float,
    head_mask: bool,
    value_size: int,
) -> Tensor:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    k, v = _heads_first(k, kv_heads), _heads_first(v, kv_heads)
    if kv_heads != heads:
        k, v = tf.repeat(k, heads // kv_heads, 1), tf.repeat(v, heads // kv_heads, 1)
    scores = tf.matmul(_heads_first(q * scale, heads), k, transpose_b=True)
    mask = None if len(inputs) < 4 else inputs[3] if head_mask else inputs[3][:, None]
    probabilities = tf.nn.softmax(_masked(scores, mask, causal, 0))
    if dropout:
        probabilities = tf.nn.dropout(probabilities, dropout)
    return reshaped(
        tf.transpose(tf.matmul(probabilities, v), [0, 2, 1, 3]), q, 2, heads * value_size
    )


def cached_attention(
    *inputs: Tensor,
    key_cache: Any,
    value_cache: Any,
    cache: int,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    head_mask: bool,
    value_size: int,
) -> tuple[Tensor, Any, Any]:
    """Attend over caches, which are tf.Variables and are written in place."""
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    batch, queries, _ = q.shape
    stacked, keys, _ = key_cache.shape

    def by_head(x: Tensor, count: int) -> Tensor:
        return tf.reshape(_heads_first(x, count), (stacked, -1, x.shape[2] // count))

    key_cache[:, cache:].assign(by_head(k, kv_heads))
    value_cache[:, cache:].assign(by_head(v, kv_heads))
    scores = tf.matmul(by_head(q * scale, heads), key_cache, transpose_b=True)
    mask = None if len(inputs) < 4 else inputs[3] if head_mask else inputs[3][:, None]
    scores = tf.reshape(scores, (batch, heads, queries, keys))
    scores = _masked(scores, mask, causal and keys > cache + 1, cache)
    y = tf.matmul(tf.nn.softmax(tf.reshape(scores, (stacked, -1, keys))), value_cache)
    y = tf.transpose(tf.reshape(y, (batch, heads, queries, value_size)), [0, 2, 1, 3])
    return tf.reshape(y, (batch, queries, -1)), key_cache, value_cache


def rotary(x: Tensor, *, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = tf.split(reshaped(x, x, 2, heads, x.shape[2] // heads), 2, -1)
    return tf.reshape(tf.concat([a * cos - b * sin, b * cos + a * sin], -1), sizes(x))
