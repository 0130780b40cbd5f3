"""Holds the types and helpers that several families of PyTorch kernels share."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Kernel = Callable[..., Any]


def last_axis_first(padding: Pairs) -> list[int]:
    """Return (before, after) pairs as the flat list that F.pad takes."""
    return [cells for pair in reversed(padding) for cells in pair]


def even_padding(x: Tensor, padding: Pairs) -> tuple[Tensor, list[int]]:
    """Return `x` and a padding that is equal at both ends. Uneven padding is applied here."""
    before = [pair[0] for pair in padding]
    if before == [pair[1] for pair in padding]:
        return x, before
    return F.pad(x, last_axis_first(padding)), [0] * len(padding)
