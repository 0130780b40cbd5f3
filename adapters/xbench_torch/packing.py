"""Packs quantized weights into the forms that torch's int8 and int4 kernels take."""

from typing import Any

import torch


def packed(weights: Any, mode: str, dtype: str) -> Any:
    """Return the `weight` argument for a quantized layer's kernel in this mode and dtype."""
    integers, scales = torch.tensor(weights.integers), torch.tensor(weights.scales)
    bias = None if weights.bias is None else torch.tensor(weights.bias)
    if weights.kernel == "dense_int4":
        nibbles = torch.ops.aten._convert_weight_to_int4pack_for_cpu(integers.int() + 8, 1)
        scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], 2)
        return nibbles, scales_and_zeros.to(getattr(torch, dtype.removeprefix("mixed_")))
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    scales = scales.flatten()
    if weights.kernel != "dense_int8":
        given = weights.attributes
        even = all(before == after for before, after in given["padding"])
        cells = [before if even else 0 for before, _ in given["padding"]]
        window = (given["stride"], cells, given["dilation"], given["groups"])
        filters = torch.ops.onednn.qconv_prepack(integers, scales, 1.0, 0, *window, None)
        return filters, scales, zeros, bias
    if mode == "compile":  # torch.compile cannot trace a packed weight.
        return integers, scales, integers.sum(1, dtype=torch.int32)
    tensor = torch._make_per_channel_quantized_tensor(integers, scales.double(), zeros, 0)
    return torch.ops.quantized.linear_prepack(tensor, bias)
