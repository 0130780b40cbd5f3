"""Implements RNN, LSTM and GRU layers in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import has_cudnn


def _tanh_cell(carried: Any, from_input: Array, from_hidden: Array) -> tuple[Array, ...]:
    return (jnp.tanh(from_input + from_hidden),)


def _relu_cell(carried: Any, from_input: Array, from_hidden: Array) -> tuple[Array, ...]:
    return (jax.nn.relu(from_input + from_hidden),)


def _lstm_cell(carried: Any, from_input: Array, from_hidden: Array) -> tuple[Array, ...]:
    i, f, g, o = jnp.split(from_input + from_hidden, 4, -1)
    cell = jax.nn.sigmoid(f) * carried[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(cell), cell


def _gru_cell(carried: Any, from_input: Array, from_hidden: Array) -> tuple[Array, ...]:
    input_r, input_z, input_n = jnp.split(from_input, 3, -1)
    hidden_r, hidden_z, hidden_n = jnp.split(from_hidden, 3, -1)
    r, z = jax.nn.sigmoid(input_r + hidden_r), jax.nn.sigmoid(input_z + hidden_z)
    return ((1 - z) * jnp.tanh(input_n + r * hidden_n) + z * carried[0],)


def _advance(carry: Any, from_input: Array) -> Any:
    # The weights travel in the carry, because a new closure for each call would make eager mode
    # compile the loop each time.
    cell, weight, bias, carried = carry
    carried = cell(carried, from_input, _affine(carried[0], weight, bias))
    return (cell, weight, bias, carried), carried[0]


def _affine(x: Array, weight: Array, bias: Any) -> Array:
    return x @ weight if bias is None else x @ weight + bias


def _recur(
    cell: Any, states: int, inputs: Any, weights: dict[str, Array], last_cell: bool = False
) -> Array:
    x = inputs[0].swapaxes(0, 1)
    outputs = []
    suffixes = ("", "_reverse") if "weight_ih_reverse" in weights else ("",)
    for suffix in suffixes:
        weight, bias = weights["weight_hh" + suffix], weights.get("bias_hh" + suffix)
        from_input = _affine(x, weights["weight_ih" + suffix], weights.get("bias_ih" + suffix))
        half = slice(len(weight), None) if suffix else slice(len(weight))
        given = tuple(state[:, half] for state in inputs[1:])
        first = given or (jnp.zeros((x.shape[1], len(weight)), x.dtype),) * states
        start = (jax.tree_util.Partial(cell), weight, bias, first)
        (*_, last), y = lax.scan(_advance, start, from_input, reverse=bool(suffix))
        outputs.append(jnp.concatenate([y, last[1][None]]) if last_cell else y)
    return jnp.concatenate(outputs, -1).swapaxes(0, 1)


def rnn(
    *inputs: Array, nonlinearity: str, biased: bool, from_state: bool, **weights: Array
) -> Array:
    return _recur(_tanh_cell if nonlinearity == "tanh" else _relu_cell, 1, inputs, weights)


def _cudnn_lstm(inputs: Any, weights: dict[str, Array], last_cell: bool) -> Array:
    from jax.experimental.rnn import lstm as fused

    x, *given = inputs
    units, gates = weights["weight_hh"].shape
    suffixes = ("", "_reverse") if "weight_ih_reverse" in weights else ("",)
    # cuDNN takes one vector: every direction's matrices, and then their biases.
    names = [
        f"{kind}_{source}{s}"
        for kind in ("weight", "bias")
        for s in suffixes
        for source in ("ih", "hh")
    ]
    flat = jnp.concatenate(
        [weights.get(name, jnp.zeros(gates, x.dtype)).T.ravel() for name in names]
    )
    starts = [state.reshape(len(x), -1, units).swapaxes(0, 1) for state in given]
    starts = starts or [jnp.zeros((len(suffixes), len(x), units), x.dtype)] * 2
    lengths = jnp.full(len(x), x.shape[1], jnp.int32)
    y, _, cell = fused(x, *starts, flat, lengths, x.shape[2], units, 1, 0.0, len(suffixes) > 1)
    return jnp.concatenate([y, cell.swapaxes(0, 1).reshape(len(x), 1, -1)], 1) if last_cell else y


def lstm(
    *inputs: Array, biased: bool, from_state: bool, last_cell: bool, **weights: Array
) -> Array:
    # JAX has cuDNN's kernel for no other cell or dtype.
    if inputs[0].dtype == jnp.float32 and has_cudnn():
        return _cudnn_lstm(inputs, weights, last_cell)
    return _recur(_lstm_cell, 2, inputs, weights, last_cell)


def gru(*inputs: Array, biased: bool, from_state: bool, **weights: Array) -> Array:
    return _recur(_gru_cell, 1, inputs, weights)
