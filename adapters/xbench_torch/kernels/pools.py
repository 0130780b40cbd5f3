"""Implements max and average pooling in PyTorch."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Pairs, Sizes, last_axis_first


def _native_padding(kernel: Sizes, padding: Pairs) -> list[int]:
    """Return the padding as torch's pools take it, or [] if they cannot pad that way."""
    cells = [
        before
        for (before, after), k in zip(padding, kernel, strict=False)
        if before == after <= k // 2
    ]
    return cells if len(cells) == len(kernel) else []


def _max_pool(function: Kernel) -> Kernel:
    def pool(
        x: Tensor,
        *,
        kernel: Sizes,
        stride: Sizes,
        padding: Pairs,
        dilation: Sizes,
        ceil_mode: bool,
        reach: Pairs,
    ) -> Tensor:
        if cells := _native_padding(kernel, padding):
            return function(x, kernel, stride, cells, dilation, ceil_mode)
        return function(
            F.pad(x, last_axis_first(reach), value=-torch.inf), kernel, stride, 0, dilation
        )

    return pool


max_pool1d = _max_pool(F.max_pool1d)
max_pool2d = _max_pool(F.max_pool2d)
max_pool3d = _max_pool(F.max_pool3d)


def _avg_pool(function: Kernel) -> Kernel:
    def pool(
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
        cells = _native_padding(kernel, padding)
        # In three dimensions the kernel must fit the input without its padding.
        if cells and (x.ndim < 5 or all(k <= n for k, n in zip(kernel, x.shape[2:], strict=False))):
            return function(x, kernel, stride, cells, ceil_mode, count_padding)
        return function(F.pad(x, last_axis_first(reach)), kernel, stride) * (prod(kernel) / divisor)

    return pool


def _avg_pool3d(x: Tensor, *window: Any) -> Tensor:
    if x.is_cpu and x.itemsize == 2:  # The CPU has no 16-bit kernel for this pool.
        return F.avg_pool3d(x.float(), *window).to(x.dtype)
    return F.avg_pool3d(x, *window)


avg_pool1d = _avg_pool(F.avg_pool1d)
avg_pool2d = _avg_pool(F.avg_pool2d)
avg_pool3d = _avg_pool(_avg_pool3d)


def global_avg_pool(x: Tensor) -> Tensor:
    if x.ndim == 4:
        return F.adaptive_avg_pool2d(x, 1).flatten(1)
    return x.mean(tuple(range(2, x.ndim)))
