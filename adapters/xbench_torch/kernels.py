"""Each op in PyTorch. Images are [batch, channels, ...]; their strides hold the layout."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


def _last_axis_first(padding: Pairs) -> list[int]:
    return [cells for pair in reversed(padding) for cells in pair]


def _even_padding(x: Tensor, padding: Pairs) -> tuple[Tensor, list[int]]:
    """torch pads both ends alike, so anything else takes an explicit pad first."""
    before = [pair[0] for pair in padding]
    if before == [pair[1] for pair in padding]:
        return x, before
    return F.pad(x, _last_axis_first(padding)), [0] * len(padding)


def conv1d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    x, cells = _even_padding(x, padding)
    return F.conv1d(x, weight, bias, stride, cells, dilation, groups)


def conv2d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    x, cells = _even_padding(x, padding)
    return F.conv2d(x, weight, bias, stride, cells, dilation, groups)


def conv3d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    x, cells = _even_padding(x, padding)
    return F.conv3d(x, weight, bias, stride, cells, dilation, groups)


def conv_transpose2d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    (top, bottom), (left, right) = padding
    rows, columns = min(top, bottom), min(left, right)
    y = F.conv_transpose2d(
        x, weight, bias, stride, (rows, columns), output_padding, groups, dilation
    )
    if top == bottom and left == right:
        return y
    return F.pad(y, (columns - left, columns - right, rows - top, rows - bottom))


def _pool_pads_itself(kernel: Sizes, padding: Pairs) -> bool:
    (top, bottom), (left, right) = padding
    return top == bottom <= kernel[0] // 2 and left == right <= kernel[1] // 2


def max_pool2d(
    x: Tensor, *, kernel: Sizes, stride: Sizes, padding: Pairs, ceil_mode: bool, reach: Pairs
) -> Tensor:
    if _pool_pads_itself(kernel, padding):
        return F.max_pool2d(x, kernel, stride, (padding[0][0], padding[1][0]), ceil_mode=ceil_mode)
    return F.max_pool2d(F.pad(x, _last_axis_first(reach), value=-torch.inf), kernel, stride)


def avg_pool2d(
    x: Tensor,
    *,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    ceil_mode: bool,
    count_padding: bool,
    reach: Pairs,
    divisor: Tensor,
) -> Tensor:
    if _pool_pads_itself(kernel, padding):
        cells = (padding[0][0], padding[1][0])
        return F.avg_pool2d(x, kernel, stride, cells, ceil_mode, count_padding)
    return (
        F.avg_pool2d(F.pad(x, _last_axis_first(reach)), kernel, stride, divisor_override=1)
        / divisor
    )


def global_avg_pool(x: Tensor) -> Tensor:
    if x.ndim == 4:
        return F.adaptive_avg_pool2d(x, 1).flatten(1)
    return x.mean(tuple(range(2, x.ndim)))


def adaptive_avg_pool2d(x: Tensor, *, size: Sizes) -> Tensor:
    return F.adaptive_avg_pool2d(x, size)


def upsample(x: Tensor, *, output_shape: Sizes, method: str) -> Tensor:
    return F.interpolate(x, output_shape[2:], mode=method)


def dense(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    return F.linear(x, weight, bias)


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def embedding(ids: Tensor, *, weight: Tensor) -> Tensor:
    return F.embedding(ids, weight)


def parameter(*, weight: Tensor, output_shape: Sizes) -> Tensor:
    return weight.expand(output_shape)


def batch_norm(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
    frozen: bool,
) -> Any:
    y = F.batch_norm(x, running_mean, running_var, weight, bias, not frozen, momentum, eps)
    return y if frozen else (y, running_mean, running_var)


def layer_norm(x: Tensor, *, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x.to(weight.dtype), weight.shape, weight, bias, eps)


def rms_norm(x: Tensor, *, weight: Tensor, eps: float) -> Tensor:
    return F.rms_norm(x.to(weight.dtype), weight.shape, weight, eps)


def group_norm(x: Tensor, *, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    if weight.requires_grad and not x.requires_grad and x.is_cpu:
        x = x.contiguous()  # torch 2.13 crashes on channels-last, if only the weights get gradients
    return F.group_norm(x.to(weight.dtype), groups, weight, bias, eps)


def local_response_norm(x: Tensor, *, size: int, alpha: float, beta: float, k: float) -> Tensor:
    return F.local_response_norm(x, size, alpha, beta, k)


def identity(x: Tensor) -> Tensor:
    return x


def dropout(x: Tensor, *, rate: float) -> Tensor:
    return F.dropout(x, rate) if rate else x


def relu(x: Tensor) -> Tensor:
    return F.relu(x)


def relu6(x: Tensor) -> Tensor:
    return F.relu6(x)


def leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return F.leaky_relu(x, slope)


def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate else "none")


def silu(x: Tensor) -> Tensor:
    return F.silu(x)


def hardswish(x: Tensor) -> Tensor:
    return F.hardswish(x)


def sigmoid(x: Tensor) -> Tensor:
    return torch.sigmoid(x)


def tanh(x: Tensor) -> Tensor:
    return torch.tanh(x)


def softmax(x: Tensor, *, axis: int) -> Tensor:
    return F.softmax(x, axis)


def attention(
    *inputs: Tensor, heads: int, kv_heads: int, causal: bool, scale: float, dropout: float
) -> Tensor:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    mask = inputs[3][:, None] if len(inputs) == 4 else None
    if causal and mask is not None:
        future = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool, device=q.device).triu(1)
        mask = mask & ~future if mask.dtype == torch.bool else torch.where(future, -torch.inf, mask)
    y = F.scaled_dot_product_attention(
        q.unflatten(2, (heads, -1)).transpose(1, 2),
        k.unflatten(2, (kv_heads, -1)).transpose(1, 2),
        v.unflatten(2, (kv_heads, -1)).transpose(1, 2),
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


def _recur(cell: Any, x: Tensor, start: Any, weights: dict[str, Tensor], both_ways: bool) -> Tensor:
    """The call inside nn.LSTM and nn.GRU: one layer with biases, no dropout, batch first."""
    flat = list(weights.values())
    training = x.requires_grad or flat[0].requires_grad
    return cell(x, start, flat, True, 1, 0.0, training, both_ways, True)[0]


def lstm(x: Tensor, *, units: int, bidirectional: bool, **weights: Tensor) -> Tensor:
    zeros = x.new_zeros(1 + bidirectional, len(x), units)
    return _recur(torch.lstm, x, (zeros, zeros), weights, bidirectional)


def gru(x: Tensor, *, units: int, bidirectional: bool, **weights: Tensor) -> Tensor:
    zeros = x.new_zeros(1 + bidirectional, len(x), units)
    return _recur(torch.gru, x, zeros, weights, bidirectional)


def flatten(x: Tensor) -> Tensor:
    return x.flatten(1)


def reshape(x: Tensor, *, output_shape: Sizes) -> Tensor:
    return x.reshape(output_shape)


def transpose(x: Tensor, *, axes: Sizes) -> Tensor:
    return x.permute(axes)


def contiguous(x: Tensor) -> Tensor:
    return x.contiguous()


def clone(x: Tensor) -> Tensor:
    return x.clone()


def concat(*inputs: Tensor, axis: int) -> Tensor:
    return torch.cat(inputs, axis)


def slice(x: Tensor, *, axis: int, start: int, stop: int, step: int) -> Tensor:
    return torch.ops.aten.slice.Tensor(x, axis, start, stop, step)


def pad(x: Tensor, *, padding: Pairs, value: float) -> Tensor:
    return F.pad(x, _last_axis_first(padding), value=value)


def add(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = x + other
    return x


def mul(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = x * other
    return x


def scale(x: Tensor, *, factor: float, offset: float) -> Tensor:
    y = x if factor == 1 else x * factor
    return y + offset if offset else y


def mean(x: Tensor, *, axes: Sizes, keep_axes: bool) -> Tensor:
    return x.mean(axes, keep_axes)


def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.ndim > 2:
        logits, labels = logits.flatten(0, -2), labels.flatten()
    return F.cross_entropy(logits, labels)


def mse(prediction: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(prediction, target)
