"""Implements normalization layers in PyTorch."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Sizes


def _in_dtype_of(weight: Any, x: Tensor) -> Tensor:
    """Cast `x` to the weight's dtype, which is wider under a mixed dtype."""
    return x if weight is None or weight.dtype == x.dtype else x.to(weight.dtype)


def batch_norm(
    x: Tensor,
    *,
    weight: Any,
    bias: Any,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
    frozen: bool,
    affine: bool,
) -> Any:
    y = F.batch_norm(x, running_mean, running_var, weight, bias, not frozen, momentum, eps)
    return y if frozen else (y, running_mean, running_var)


def _norm_over(axes: Sizes, norm: Kernel, x: Tensor, *others: Any) -> Tensor:
    """Apply a norm over `axes`, moving them last if needed, as torch's norms require."""
    first = x.ndim - len(axes)
    if axes[0] == first:
        return norm(x, x.shape[first:], *others)
    last = tuple(range(first, x.ndim))
    x = x.movedim(axes, last)
    return norm(x, x.shape[first:], *others).movedim(last, axes)


def layer_norm(x: Tensor, *, weight: Any, bias: Any, axes: Sizes, eps: float) -> Tensor:
    return _norm_over(axes, F.layer_norm, _in_dtype_of(weight, x), weight, bias, eps)


def rms_norm(x: Tensor, *, weight: Any, axes: Sizes, eps: float) -> Tensor:
    return _norm_over(axes, F.rms_norm, _in_dtype_of(weight, x), weight, eps)


def group_norm(
    x: Tensor, *, weight: Any, bias: Any, groups: int, eps: float, affine: bool
) -> Tensor:
    if affine and (weight.requires_grad or bias.requires_grad) and not x.requires_grad and x.is_cpu:
        # torch 2.13 crashes on channels-last, if only the weights get gradients.
        x = x.contiguous()
    return F.group_norm(_in_dtype_of(weight, x), groups, weight, bias, eps)


def instance_norm(x: Tensor, *, weight: Any, bias: Any, eps: float, affine: bool) -> Tensor:
    return F.instance_norm(_in_dtype_of(weight, x), weight=weight, bias=bias, eps=eps)


def local_response_norm(x: Tensor, *, size: int, alpha: float, beta: float, k: float) -> Tensor:
    return F.local_response_norm(x, size, alpha, beta, k)
