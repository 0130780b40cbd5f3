"""Implements adaptive pools, interpolation and pixel shuffles in PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Sizes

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
