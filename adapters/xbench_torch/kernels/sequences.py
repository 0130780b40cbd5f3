"""Attention and recurrences."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _without_future(mask: Any, q: Tensor, keys: int, earlier: int) -> Tensor:
    past = torch.ones(q.shape[1], keys, dtype=torch.bool, device=q.device).tril(earlier)
    if mask is None:
        return past
    return mask & past if mask.dtype == torch.bool else torch.where(past, mask, -torch.inf)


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
        mask = _without_future(mask, q, k.shape[1], 0)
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


def cached_attention(
    *inputs: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    cache: int,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    head_mask: bool,
    value_size: int,
) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    batch, new, _ = k.shape
    # Written through a view, a cache would be copied whole by torch.compile.
    for held, x in ((key_cache, k), (value_cache, v)):
        held[:, cache:] = x.reshape(batch, new, kv_heads, -1).transpose(1, 2).flatten(0, 1)
    keys = key_cache.view(batch, kv_heads, cache + new, -1)
    values = value_cache.view(batch, kv_heads, cache + new, value_size)
    mask = None if len(inputs) < 4 else inputs[3] if head_mask else inputs[3][:, None]
    hides = causal and new > 1  # a lone new token sees all that there is
    if hides and (cache or mask is not None):
        mask = _without_future(mask, q, cache + new, cache)
    y = F.scaled_dot_product_attention(
        q.unflatten(2, (heads, -1)).transpose(1, 2),
        keys,
        values,
        mask,
        is_causal=hides and mask is None,
        scale=scale,
        enable_gqa=kv_heads != heads,
    )
    return y.transpose(1, 2).flatten(2), key_cache, value_cache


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
