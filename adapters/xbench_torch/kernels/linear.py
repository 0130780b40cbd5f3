"""Implements matrix products, embeddings, and layers without an input, in PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Sizes


def dense(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    return F.linear(x, weight, bias)


def grouped_dense(x: Tensor, ids: Tensor, *, weight: Tensor, experts: int, capacity: int) -> Tensor:
    batch, slots = len(x), experts * len(x) * capacity
    one_hot_ids = ids[..., None] == torch.arange(experts, device=x.device)
    earlier = one_hot_ids.cumsum(1).gather(2, ids[..., None])[..., 0] - 1
    slot = (ids * batch + torch.arange(batch, device=x.device)[:, None]) * capacity + earlier
    # An extra slot takes the overflow.
    slot = torch.where(earlier < capacity, slot, slots).flatten()
    rows = x.new_zeros(slots + 1, x.shape[2]).index_add(0, slot, x.flatten(0, 1))
    y = rows[:-1].unflatten(0, (experts, -1)) @ weight.mT
    return F.pad(y.flatten(0, 1), (0, 0, 0, 1)).index_select(0, slot).unflatten(0, ids.shape)


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *inputs)


def embedding(ids: Tensor, *, weight: Tensor) -> Tensor:
    return F.embedding(ids, weight)


def parameter(*, weight: Tensor, output_shape: Sizes) -> Tensor:
    return weight.expand(output_shape)


constant = parameter
