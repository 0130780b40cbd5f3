"""Implements quantized layers in PyTorch. Each kernel's `weight` is packed by `packing.py`."""

from typing import Any

import torch
from torch import Tensor

from xbench_torch.kernels.shared import Pairs, Sizes, even_padding


def dense_int8(x: Tensor, *, weight: Any, bias: Any) -> Tensor:
    if not isinstance(weight, tuple):  # This is the call inside torch.ao's dynamic Linear.
        if x.dtype == torch.float32:
            return torch.ops.quantized.linear_dynamic(x, weight, False)
        return torch.ops.quantized.linear_dynamic(x.float(), weight, False).to(x.dtype)
    integers, scales, sums = weight
    rows = x.reshape(-1, x.shape[-1]).float()
    low, high = rows.min().clamp(max=0), rows.max().clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1)
    zero = (-low / scale).round() - 128  # The kernel takes signed bytes.
    quantized_x = ((rows / scale).round() + zero).clamp(-128, 127).to(torch.int8)
    y = (torch._int_mm(quantized_x, integers.T) - zero.int() * sums) * (scale * scales)
    return (y if bias is None else y + bias).to(x.dtype).unflatten(0, x.shape[:-1])


def dense_int4(x: Tensor, *, weight: Any, bias: Any) -> Tensor:
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    y = torch.ops.aten._weight_int4pack_mm_for_cpu(rows, weight[0], 32, weight[1])
    return (y if bias is None else y + bias).unflatten(0, x.shape[:-1])


def conv2d_int8(
    x: Tensor,
    *,
    weight: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Tensor:
    padded, cells = even_padding(x.float(), padding)
    quantized_x = torch.quantize_per_tensor_dynamic(padded, torch.quint8, False)
    given = (quantized_x.int_repr(), quantized_x.q_scale(), quantized_x.q_zero_point())
    window = (stride, cells, dilation, groups)
    y = torch.ops.onednn.qconv_pointwise(
        *given, *weight, *window, 1.0, 0, torch.float32, "none", [], ""
    ).to(x.dtype)
    return y if channels_last else y.contiguous()


conv1d_int8 = conv3d_int8 = conv2d_int8
