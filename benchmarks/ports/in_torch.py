from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import ports as p


class ResidualBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        stride = 1 if before == width else 2
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.shortcut = (
            nn.Sequential(nn.Conv2d(before, width, 1, 2, bias=False), nn.BatchNorm2d(width))
            if stride == 2
            else None
        )

    def forward(self, x: Any) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.shortcut(x) if self.shortcut else x
        return self.relu(y)


class ResNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        widths = [width for width in p.WIDTHS for _ in range(p.BLOCKS)]
        self.conv = nn.Conv2d(3, widths[0], 7, 2, 3, bias=False)
        self.bn = nn.BatchNorm2d(widths[0])
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.blocks = nn.Sequential(*map(ResidualBlock, [widths[0], *widths], widths))
        self.fc = nn.Linear(widths[-1], p.CLASSES)

    def forward(self, x: Any) -> Any:
        return self.fc(self.blocks(self.pool(F.relu(self.bn(self.conv(x))))).mean((2, 3)))


class DecoderBlock(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(p.FEATURES)
        self.qkv = nn.Linear(p.FEATURES, 3 * p.FEATURES)
        self.project = nn.Linear(p.FEATURES, p.FEATURES)
        self.norm2 = nn.LayerNorm(p.FEATURES)
        self.up = nn.Linear(p.FEATURES, 4 * p.FEATURES)
        self.gelu = nn.GELU()
        self.down = nn.Linear(4 * p.FEATURES, p.FEATURES)
        self.drop = nn.Dropout(p.DROPOUT)

    def forward(self, x: Any) -> Any:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, p.HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.drop(self.down(self.gelu(self.up(self.norm2(x)))))


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(p.VOCABULARY, p.FEATURES)
        self.positions = nn.Embedding(p.POSITIONS, p.FEATURES)
        self.blocks = nn.Sequential(*(DecoderBlock() for _ in range(p.DEPTH)))
        self.norm = nn.LayerNorm(p.FEATURES)
        self.head = nn.Linear(p.FEATURES, p.VOCABULARY, bias=False)

    def forward(self, ids: Any) -> Any:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))
