"""PyTorch, eager, channels-last."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.handwritten import (
    BATCH,
    BLOCK,
    LEARNING_RATE,
    RESNET18,
    RESNET_BATCH,
    STAGES,
    Calls,
)


def _image(*shape: int) -> Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def _both(name: str, layer: Callable[..., Tensor], *tensors: Tensor, skip: int = 0) -> Calls:
    yield name, "forward", partial(layer, *tensors)
    wanted = [tensor.requires_grad_() for tensor in tensors[skip:]]
    y = layer(*tensors)
    yield name, "backward", partial(torch.autograd.grad, y, wanted, torch.randn_like(y), True)


def layers() -> Calls:
    for n, channels, size, out in STAGES:
        operands = _image(BATCH, channels, size, size), _image(32, channels, 5, 5), torch.randn(32)
        yield from _both(
            f"conv{n}", lambda x, w, b: F.conv2d(x, w, b, padding=4), *operands, skip=n == "1"
        )
        yield from _both(f"relu{n}", F.relu, _image(BATCH, 32, out, out))
        yield from _both(
            f"pool{n}", lambda x: F.max_pool2d(x, 3, 2, 1), _image(BATCH, 32, out, out)
        )
    yield from _both("flatten", lambda x: x.permute(0, 2, 3, 1).flatten(1), _image(BATCH, 32, 8, 8))
    yield from _both(
        "fc1", F.linear, torch.randn(BATCH, 2048), torch.randn(64, 2048), torch.randn(64)
    )
    yield from _both("dropout", lambda x: F.dropout(x, 0.5), torch.randn(BATCH, 64))
    yield from _both("relu4", F.relu, torch.randn(BATCH, 64))
    yield from _both("fc2", F.linear, torch.randn(BATCH, 64), torch.randn(10, 64), torch.randn(10))
    labels = torch.randint(10, (BATCH,))
    yield from _both("loss", lambda x: F.cross_entropy(x, labels), torch.randn(BATCH, 10))


def _conv_norm(channels: int, filters: int, kernel: int, stride: int) -> Any:
    convolution = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


class _Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.a, self.b = (
            _conv_norm(channels, filters, 3, stride),
            _conv_norm(filters, filters, 3, 1),
        )
        self.shortcut = _conv_norm(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.b(F.relu(self.a(x))) + self.shortcut(x))


class _Block(nn.Module):  # type: ignore[misc]
    def __init__(self, features: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(features)
        self.q, self.k, self.v, self.out = (nn.Linear(features, features) for _ in range(4))
        wide = 4 * features
        self.mlp = nn.Sequential(
            nn.LayerNorm(features), nn.Linear(features, wide), nn.GELU(), nn.Linear(wide, features)
        )

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm(x)
        q, k, v = (
            f(h).unflatten(2, (self.heads, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        h = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(h.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def _training(model: Any, loss: Callable[..., Tensor], x: Tensor, y: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)

    def step() -> None:
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()

    return step


def steps() -> Calls:
    resnet = nn.Sequential(
        _conv_norm(3, 64, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *(_Residual(*block) for block in RESNET18),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    ).to(memory_format=torch.channels_last)
    images, labels = _image(RESNET_BATCH, 3, 224, 224), torch.randint(1000, (RESNET_BATCH,))
    yield "resnet18", "step", _training(resnet, F.cross_entropy, images, labels)
    tokens, target = torch.randn(2, *BLOCK[:3])
    yield "transformer_block", "step", _training(_Block(*BLOCK[2:]), F.mse_loss, tokens, target)
