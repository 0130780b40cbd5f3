"""Implements RNN, LSTM and GRU layers in TensorFlow."""

from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.linear import dense
from xbench_tensorflow.kernels.shared import on_gpu


def _each_direction(run: Any, inputs: Any, weights: dict[str, Tensor], biased: bool) -> Tensor:
    """Call `run` for each direction, and join the outputs. `run` takes [tokens, batch, features],
    the initial states and four weights. It returns the sequence, and any tokens to append."""
    x = tf.transpose(inputs[0], [1, 0, 2])
    outputs = []
    suffixes = ("", "_reverse") if "weight_ih_reverse" in weights else ("",)
    for suffix in suffixes:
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


def _has_cudnn(x: Tensor, mode: str) -> bool:
    """Return whether cuDNN's recurrent kernel can be used. XLA cannot compile that kernel."""
    return bool(
        on_gpu() and tf.test.is_built_with_cuda() and mode != "compile" and x.dtype != tf.bfloat16
    )


def _cudnn(x: Tensor, start: Any, *weights: Tensor, cell: str, last_cell: bool = False) -> Any:
    """Run cuDNN's recurrent kernel, whose weights are one vector with gates in torch's order."""
    flat = tf.concat([tf.reshape(tf.transpose(weight), [-1]) for weight in weights], 0)
    found = tf.raw_ops.CudnnRNN(
        input=x, input_h=start[0][None], input_c=start[-1][None], params=flat, rnn_mode=cell
    )
    return [found.output, found.output_c] if last_cell else [found.output]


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
    *inputs: Tensor, mode: str, nonlinearity: str, biased: bool, from_state: bool, **weights: Tensor
) -> Tensor:
    if _has_cudnn(inputs[0], mode):
        return _each_direction(partial(_cudnn, cell=f"rnn_{nonlinearity}"), inputs, weights, biased)
    activation = tf.tanh if nonlinearity == "tanh" else tf.nn.relu

    def run(x: Tensor, start: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Any:
        from_input = dense(x, weight=w_ih, bias=b_ih + b_hh)
        return [tf.scan(lambda hidden, new: activation(new + hidden @ w_hh), from_input, start[0])]

    return _each_direction(run, inputs, weights, biased)


def lstm(
    *inputs: Tensor, mode: str, biased: bool, from_state: bool, last_cell: bool, **weights: Tensor
) -> Tensor:
    if _has_cudnn(inputs[0], mode):
        return _each_direction(
            partial(_cudnn, cell="lstm", last_cell=last_cell), inputs, weights, biased
        )
    # XLA cannot compile the fused kernel.
    fused = inputs[0].dtype == tf.float32 and mode != "compile" and not last_cell
    run = _fused_lstm if fused else partial(_looped_lstm, last_cell=last_cell)
    return _each_direction(run, inputs, weights, biased)


def gru(*inputs: Tensor, mode: str, biased: bool, from_state: bool, **weights: Tensor) -> Tensor:
    if _has_cudnn(inputs[0], mode):
        return _each_direction(partial(_cudnn, cell="gru"), inputs, weights, biased)
    # The fused GRU cell resets before the product, which is another function.
    return _each_direction(_looped_gru, inputs, weights, biased)
