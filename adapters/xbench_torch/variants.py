"""Holds other ways to write some ops in PyTorch. `choices.py` says when each applies."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Pairs, Sizes, last_axis_first


def pad_first(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    convolve = (F.conv1d, F.conv2d, F.conv3d)[len(stride) - 1]
    return convolve(F.pad(x, last_axis_first(padding)), weight, bias, stride, 0, dilation, groups)


def linear(x: Tensor, *, weight: Tensor, bias: Any, stride: Sizes, channels_last: bool) -> Tensor:
    strided = x[(..., *(slice(None, None, step) for step in stride))]
    y = F.linear(strided.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
    return y if channels_last else y.contiguous()


def written_out(*inputs: Tensor, heads: int, causal: bool, scale: float, value_size: int) -> Tensor:
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (inputs * 3)[:3])
    scores = (q * scale) @ k.mT
    if causal:
        scores = scores + scores.new_full(scores.shape[2:], -torch.inf).triu(1)
    return (scores.softmax(-1) @ v).transpose(1, 2).reshape(len(q), -1, heads * value_size)
