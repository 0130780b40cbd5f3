"""A decoding step and int8 layers in eager torch."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.ao.nn.quantized import dynamic

from benchmarks import handwritten as sizes
from benchmarks.handwritten import EARLIER_TOKENS, FEATURES, HEAD_SIZE, KV_HEADS, Calls


def decode() -> Calls:
    table = torch.randn(sizes.VOCABULARY, FEATURES) / FEATURES**0.5
    layers = [
        (
            [torch.randn(shape) / shape[1] ** 0.5 for shape in sizes.MATRICES],
            torch.ones(2, FEATURES).unbind(),
            torch.randn(2, 1, KV_HEADS, EARLIER_TOKENS + 1, HEAD_SIZE).unbind(),
        )
        for _ in range(sizes.DEPTH)
    ]
    angles = EARLIER_TOKENS * 1e4 ** -torch.arange(0, 1, 2 / HEAD_SIZE)
    cos, sin, last_norm = angles.cos(), angles.sin(), torch.ones(FEATURES)

    def heads(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight).view(1, -1, 1, HEAD_SIZE)

    def rotated(x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    def step(token: Tensor) -> Tensor:
        x = F.embedding(token, table)
        for (q, k, v, out, gate, up, down), norms, (keys, values) in layers:
            h = F.rms_norm(x, (FEATURES,), norms[0], 1e-6)
            keys[:, :, EARLIER_TOKENS:] = rotated(heads(h, k))
            values[:, :, EARLIER_TOKENS:] = heads(h, v)
            y = F.scaled_dot_product_attention(rotated(heads(h, q)), keys, values, enable_gqa=True)
            x = x + F.linear(y.view(1, 1, -1), out)
            h = F.rms_norm(x, (FEATURES,), norms[1], 1e-6)
            x = x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)
        return F.linear(F.rms_norm(x, (FEATURES,), last_norm, 1e-6), table)

    yield "decode", "forward", partial(torch.inference_mode()(step), torch.tensor([[7]]))


def _quantized(*shape: int) -> Tensor:
    weight = torch.randn(shape)
    scales = weight.flatten(1).abs().amax(1) / 63
    return torch.quantize_per_channel(weight, scales, torch.zeros(shape[0]).long(), 0, torch.qint8)


def int8() -> Calls:
    for name, (rows, features, units) in sizes.INT8_DENSE.items():
        layer = dynamic.Linear(features, units)
        layer.set_weight_bias(_quantized(units, features), torch.randn(units))
        packed = layer._packed_params._packed_params
        x = torch.randn(rows, features)
        yield name, "forward", partial(torch.ops.quantized.linear_dynamic, x, packed, False)

    batch, channels, size = sizes.INT8_CONV
    weight, window = _quantized(channels, channels, 3, 3), ([1, 1], [1, 1], [1, 1], 1)
    scales, zeros = weight.q_per_channel_scales().float(), weight.q_per_channel_zero_points()
    filters = torch.ops.onednn.qconv_prepack(weight.int_repr(), scales, 1.0, 0, *window, None)
    images = torch.randn(batch, size, size, channels).permute(0, 3, 1, 2)
    held = (filters, scales, zeros, torch.randn(channels), *window, 1.0, 0, torch.float32)

    def convolve() -> Tensor:
        x = torch.quantize_per_tensor_dynamic(images, torch.quint8, False)
        given = (x.int_repr(), x.q_scale(), x.q_zero_point())
        return torch.ops.onednn.qconv_pointwise(*given, *held, "none", [], "")

    yield "conv", "forward", convolve
