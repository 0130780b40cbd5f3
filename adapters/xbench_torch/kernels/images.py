"""Convolutions, pools and resizing."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Pairs, Sizes, even_padding, last_axis_first


def _convolution(function: Kernel) -> Kernel:
    def convolve(
        x: Tensor,
        *,
        weight: Tensor,
        bias: Any,
        stride: Sizes,
        padding: Pairs,
        dilation: Sizes,
        groups: int,
    ) -> Tensor:
        x, cells = even_padding(x, padding)
        return function(x, weight, bias, stride, cells, dilation, groups)

    return convolve


conv1d = _convolution(F.conv1d)
conv2d = _convolution(F.conv2d)
conv3d = _convolution(F.conv3d)


def _transposed(function: Kernel) -> Kernel:
    def convolve(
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
        cells = [min(pair) for pair in padding]
        y = function(x, weight, bias, stride, cells, output_padding, groups, dilation)
        if cells == [max(pair) for pair in padding]:
            return y
        return F.pad(y, [min(pair) - end for pair in reversed(padding) for end in pair])

    return convolve


conv_transpose1d = _transposed(F.conv_transpose1d)
conv_transpose2d = _transposed(F.conv_transpose2d)
conv_transpose3d = _transposed(F.conv_transpose3d)


def _own_padding(kernel: Sizes, padding: Pairs) -> list[int]:
    """Empty if a pool cannot pad like that."""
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
        if cells := _own_padding(kernel, padding):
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
        cells = _own_padding(kernel, padding)
        # In three dimensions the kernel must fit the input without its padding.
        if cells and (x.ndim < 5 or all(k <= n for k, n in zip(kernel, x.shape[2:], strict=False))):
            return function(x, kernel, stride, cells, ceil_mode, count_padding)
        return function(F.pad(x, last_axis_first(reach)), kernel, stride) * (prod(kernel) / divisor)

    return pool


def _avg_pool3d(x: Tensor, *window: Any) -> Tensor:
    if x.is_cpu and x.itemsize == 2:  # there is no such kernel
        return F.avg_pool3d(x.float(), *window).to(x.dtype)
    return F.avg_pool3d(x, *window)


avg_pool1d = _avg_pool(F.avg_pool1d)
avg_pool2d = _avg_pool(F.avg_pool2d)
avg_pool3d = _avg_pool(_avg_pool3d)


def global_avg_pool(x: Tensor) -> Tensor:
    if x.ndim == 4:
        return F.adaptive_avg_pool2d(x, 1).flatten(1)
    return x.mean(tuple(range(2, x.ndim)))


adaptive_avg_pool1d: Kernel = lambda x, *, size: F.adaptive_avg_pool1d(x, size)
adaptive_avg_pool2d: Kernel = lambda x, *, size: F.adaptive_avg_pool2d(x, size)
adaptive_avg_pool3d: Kernel = lambda x, *, size: F.adaptive_avg_pool3d(x, size)
adaptive_max_pool1d: Kernel = lambda x, *, size: F.adaptive_max_pool1d(x, size)
adaptive_max_pool2d: Kernel = lambda x, *, size: F.adaptive_max_pool2d(x, size)
adaptive_max_pool3d: Kernel = lambda x, *, size: F.adaptive_max_pool3d(x, size)


def upsample(x: Tensor, *, output_shape: Sizes, method: str) -> Tensor:
    return F.interpolate(x, output_shape[2:], mode=method)


def interpolate(x: Tensor, *, size: Sizes, method: str, align_corners: bool) -> Tensor:
    mode = ("", "bi", "tri")[len(size) - 1] + method if method == "linear" else method
    return F.interpolate(x, size, mode=mode.replace("_", "-"), align_corners=align_corners or None)


pixel_shuffle: Kernel = lambda x, *, upscale_factor: F.pixel_shuffle(x, upscale_factor)
pixel_unshuffle: Kernel = lambda x, *, downscale_factor: F.pixel_unshuffle(x, downscale_factor)
