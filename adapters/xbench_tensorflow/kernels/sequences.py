"""Attention and recurrences."""

from functools import partial
from math import inf
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.linear import dense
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
    shares = tf.nn.softmax(_masked(scores, mask, causal, 0))
    if dropout:
        shares = tf.nn.dropout(shares, dropout)
    return reshaped(tf.transpose(tf.matmul(shares, v), [0, 2, 1, 3]), q, 2, heads * value_size)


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
    """The caches are variables."""
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    (batch, queries, _), (stacked, keys, _) = q.shape, key_cache.shape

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


def _each_direction(run: Any, inputs: Any, weights: dict[str, Tensor], biased: bool) -> Tensor:
    """`run` takes [tokens, batch, features], the first states, and one direction's four weights.
    It gives the sequence, and then any tokens that go after it."""
    x, outputs = tf.transpose(inputs[0], [1, 0, 2]), []
    for suffix in ("", "_reverse")[: 1 + ("weight_ih_reverse" in weights)]:
        w_ih, w_hh = weights["weight_ih" + suffix], weights["weight_hh" + suffix]
        units, gates = w_hh.shape
        biases = [
            weights[n + suffix] if biased else tf.zeros(gates, x.dtype)
            for n in ("bias_ih", "bias_hh")
        ]
        given = [state[:, units:] if suffix else state[:, :units] for state in inputs[1:]]
        start = given or [tf.zeros([x.shape[1], units], x.dtype)] * 2
        y, *more = run(tf.reverse(x, [0]) if suffix else x, start, w_ih, w_hh, *biases)
        y = tf.reverse(y, [0]) if suffix else y
        outputs.append(tf.concat([y, *more], 0) if more else y)
    return tf.transpose(tf.concat(outputs, -1) if outputs[1:] else outputs[0], [1, 0, 2])


def _fused_lstm(
    x: Tensor, start: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor
) -> Any:
    # BlockLSTMV2 has the gates in the right order, but its registered gradient is wrong.
    def cell_before_forget(gates: Tensor) -> Tensor:
        i, f, g, o = tf.split(gates, 4, -1)
        return tf.concat([i, g, f, o], -1)

    unused = tf.zeros(w_hh.shape[:1])
    found = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.constant(x.shape[0], tf.int64),
        x=x,
        cs_prev=start[1],
        h_prev=start[0],
        w=cell_before_forget(tf.concat([w_ih, w_hh], 0)),
        wci=unused,
        wcf=unused,
        wco=unused,
        b=cell_before_forget(b_ih + b_hh),
        forget_bias=0.0,
        cell_clip=-1.0,
    )
    return [found.h]


def _looped_lstm(
    x: Tensor, start: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor, last_cell: bool
) -> Any:
    def advance(carried: Any, from_input: Tensor) -> Any:
        i, f, g, o = tf.split(from_input + carried[0] @ w_hh, 4, -1)
        cell = tf.sigmoid(f) * carried[1] + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(cell), cell

    y, cells = tf.scan(advance, dense(x, weight=w_ih, bias=b_ih + b_hh), tuple(start))
    return [y, cells[-1:]] if last_cell else [y]


def _looped_gru(
    x: Tensor, start: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor
) -> Any:
    def advance(hidden: Tensor, from_input: Tensor) -> Tensor:
        input_r, input_z, input_n = tf.split(from_input, 3, -1)
        hidden_r, hidden_z, hidden_n = tf.split(hidden @ w_hh + b_hh, 3, -1)
        r, z = tf.sigmoid(input_r + hidden_r), tf.sigmoid(input_z + hidden_z)
        return (1 - z) * tf.tanh(input_n + r * hidden_n) + z * hidden

    return [tf.scan(advance, dense(x, weight=w_ih, bias=b_ih), start[0])]


def rnn(
    *inputs: Tensor, nonlinearity: str, biased: bool, from_state: bool, **weights: Tensor
) -> Tensor:
    bend = tf.tanh if nonlinearity == "tanh" else tf.nn.relu

    def run(x: Tensor, start: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Any:
        from_input = dense(x, weight=w_ih, bias=b_ih + b_hh)
        return [tf.scan(lambda hidden, new: bend(new + hidden @ w_hh), from_input, start[0])]

    return _each_direction(run, inputs, weights, biased)


def lstm(
    *inputs: Tensor, mode: str, biased: bool, from_state: bool, last_cell: bool, **weights: Tensor
) -> Tensor:
    # XLA cannot compile the fused kernel.
    fused = inputs[0].dtype == tf.float32 and mode != "compile" and not last_cell
    run = _fused_lstm if fused else partial(_looped_lstm, last_cell=last_cell)
    return _each_direction(run, inputs, weights, biased)


def gru(*inputs: Tensor, biased: bool, from_state: bool, **weights: Tensor) -> Tensor:
    # The fused GRU cell resets before the product, which is another function.
    return _each_direction(_looped_gru, inputs, weights, biased)
