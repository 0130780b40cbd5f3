"""Implements RNN, LSTM and GRU layers in PyTorch."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor


def _initial_states(inputs: Any, units: int, bidirectional: bool, from_state: bool) -> list[Tensor]:
    if from_state:
        return [
            state.unflatten(1, (-1, units)).transpose(0, 1).contiguous() for state in inputs[1:]
        ]
    return [inputs[0].new_zeros(2 if bidirectional else 1, len(inputs[0]), units)] * 2


def _flatten_weights(cell: Any, flat: list[Tensor], biased: bool, bidirectional: bool) -> None:
    """Move the weights into one buffer, as nn.LSTM does, so that cuDNN need not copy them."""
    first, second = flat[:2]
    apart = first.untyped_storage().data_ptr() != second.untyped_storage().data_ptr()
    # Under a mixed dtype the weights are cast anew for each call, and so are not leaves.
    if apart and first.is_leaf and torch.backends.cudnn.is_acceptable(first):
        mode = import_module("torch.backends.cudnn.rnn").get_cudnn_mode(cell.__name__.upper())
        sizes = (4 if biased else 2, first.shape[1], mode, second.shape[1])
        with torch.no_grad():  # The constants say: no projection, one layer, batch first.
            torch._cudnn_rnn_flatten_weight(flat, *sizes, 0, 1, True, bidirectional)


def _recur(cell: Any, inputs: Any, start: Any, weights: dict[str, Tensor], biased: bool) -> Any:
    """Run the fused op inside nn.RNN, nn.LSTM or nn.GRU: one layer, no dropout, batch first."""
    flat = list(weights.values())
    if flat[0].is_cuda:
        _flatten_weights(cell, flat, biased, "weight_ih_reverse" in weights)
    training = any(tensor.requires_grad for tensor in (*inputs, *flat))
    return cell(
        inputs[0], start, flat, biased, 1, 0.0, training, "weight_ih_reverse" in weights, True
    )


def rnn(
    *inputs: Tensor,
    units: int,
    bidirectional: bool,
    nonlinearity: str,
    biased: bool,
    from_state: bool,
    **weights: Tensor,
) -> Tensor:
    cell = torch.rnn_tanh if nonlinearity == "tanh" else torch.rnn_relu
    return _recur(
        cell, inputs, _initial_states(inputs, units, bidirectional, from_state)[0], weights, biased
    )[0]


def lstm(
    *inputs: Tensor,
    units: int,
    bidirectional: bool,
    biased: bool,
    from_state: bool,
    last_cell: bool,
    **weights: Tensor,
) -> Tensor:
    y, _, cell = _recur(
        torch.lstm,
        inputs,
        _initial_states(inputs, units, bidirectional, from_state),
        weights,
        biased,
    )
    return torch.cat([y, cell.transpose(0, 1).reshape(len(y), 1, -1)], 1) if last_cell else y


def gru(
    *inputs: Tensor,
    units: int,
    bidirectional: bool,
    biased: bool,
    from_state: bool,
    **weights: Tensor,
) -> Tensor:
    return _recur(
        torch.gru,
        inputs,
        _initial_states(inputs, units, bidirectional, from_state)[0],
        weights,
        biased,
    )[0]
