"""Attention and recurrences."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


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
    mask = None if len(inputs) < 4 else inputs[3] if head_mask else inputs[3][:, None]
    if causal and mask is not None:
        future = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool, device=q.device).triu(1)
        mask = mask & ~future if mask.dtype == torch.bool else torch.where(future, -torch.inf, mask)
    y = F.scaled_dot_product_attention(
        q.unflatten(2, (heads, -1)).transpose(1, 2),
        k.unflatten(2, (kv_heads, -1)).transpose(1, 2),
        v.unflatten(2, (kv_heads, value_size)).transpose(1, 2),
        mask,
        dropout,
        is_causal=causal and mask is None,
        scale=scale,
        enable_gqa=kv_heads != heads,
    )
    return y.transpose(1, 2).flatten(2)


def rotary(x: Tensor, *, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.unflatten(2, (heads, -1)).chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).flatten(2)


def _starts(inputs: Any, units: int, bidirectional: bool, from_state: bool) -> list[Tensor]:
    if from_state:
        return [
            state.unflatten(1, (-1, units)).transpose(0, 1).contiguous() for state in inputs[1:]
        ]
    return [inputs[0].new_zeros(1 + bidirectional, len(inputs[0]), units)] * 2


def _recur(cell: Any, inputs: Any, start: Any, weights: dict[str, Tensor], biased: bool) -> Any:
    """The call inside nn.LSTM and its kin: one layer, no dropout, batch first."""
    flat = list(weights.values())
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
        cell, inputs, _starts(inputs, units, bidirectional, from_state)[0], weights, biased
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
        torch.lstm, inputs, _starts(inputs, units, bidirectional, from_state), weights, biased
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
        torch.gru, inputs, _starts(inputs, units, bidirectional, from_state)[0], weights, biased
    )[0]
