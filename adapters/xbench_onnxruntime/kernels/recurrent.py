"""Implements RNN, LSTM and GRU layers as ONNX nodes."""

from typing import Any

import numpy as np

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import Sizes


def _recurrence(
    op: str,
    gates: Sizes,
    inputs: Any,
    units: int,
    weights: dict[str, Symbol],
    biased: bool,
    last_cell: bool = False,
    **attributes: Any,
) -> Symbol:
    """Add a recurrent node. `gates` is ONNX's gate order, which the session applies only once."""
    rows = np.concatenate([gate * units + np.arange(units) for gate in gates])
    suffixes = ("", "_reverse") if "weight_ih_reverse" in weights else ("",)

    def stacked(name: str) -> Symbol:
        parts = [node("Gather", weights[name + suffix], rows[None]) for suffix in suffixes]
        return node("Concat", *parts, axis=0)

    def batch_second(x: Symbol) -> Symbol:
        return node("Transpose", x, perm=(1, 0, 2))

    bias = node("Concat", stacked("bias_ih"), stacked("bias_hh"), axis=1) if biased else None
    states = [batch_second(node("Reshape", state, (0, -1, units))) for state in inputs[1:]]
    operands = (
        batch_second(inputs[0]),
        stacked("weight_ih"),
        stacked("weight_hh"),
        bias,
        None,
        *states,
    )
    attributes |= {
        "hidden_size": units,
        "direction": "bidirectional" if suffixes[1:] else "forward",
    }
    y, *last = inputs[0].graph.add(op, operands, 3 if last_cell else 1, attributes)
    y = node("Concat", y, node("Unsqueeze", last[1], (0,)), axis=0) if last_cell else y
    return node("Reshape", node("Transpose", y, perm=(2, 0, 1, 3)), (0, 0, -1))


def rnn(
    *inputs: Symbol,
    units: int,
    bidirectional: bool,
    nonlinearity: str,
    biased: bool,
    from_state: bool,
    **weights: Symbol,
) -> Symbol:
    activations = [nonlinearity.title()] * (2 if bidirectional else 1)
    return _recurrence("RNN", (0,), inputs, units, weights, biased, activations=activations)


def lstm(
    *inputs: Symbol, units: int, biased: bool, from_state: bool, last_cell: bool, **weights: Symbol
) -> Symbol:
    return _recurrence("LSTM", (0, 3, 1, 2), inputs, units, weights, biased, last_cell)


def gru(*inputs: Symbol, units: int, biased: bool, from_state: bool, **weights: Symbol) -> Symbol:
    return _recurrence("GRU", (1, 0, 2), inputs, units, weights, biased, linear_before_reset=1)
