"""Implements convolutions and transposed convolutions in PyTorch."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Pairs, Sizes, even_padding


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
