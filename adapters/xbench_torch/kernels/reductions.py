"""Implements reductions and cumulative ops in PyTorch."""

import torch
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Sizes

mean: Kernel = lambda x, *, axes, keep_axes: x.mean(axes, keep_axes)
sum: Kernel = lambda x, *, axes, keep_axes: x.sum(axes, keep_axes)
amax: Kernel = lambda x, *, axes, keep_axes: x.amax(axes, keep_axes)
amin: Kernel = lambda x, *, axes, keep_axes: x.amin(axes, keep_axes)
logsumexp: Kernel = lambda x, *, axes, keep_axes: x.logsumexp(axes, keep_axes)
any: Kernel = lambda x, *, axes, keep_axes: x.any(axes, keep_axes)
all: Kernel = lambda x, *, axes, keep_axes: x.all(axes, keep_axes)
var: Kernel = lambda x, *, axes, keep_axes, correction: x.var(
    axes, correction=correction, keepdim=keep_axes
)
std: Kernel = lambda x, *, axes, keep_axes, correction: x.std(
    axes, correction=correction, keepdim=keep_axes
)
norm: Kernel = lambda x, *, axes, keep_axes, p: torch.linalg.vector_norm(x, p, axes, keep_axes)
argmax: Kernel = lambda x, *, axis, keep_axes: x.argmax(axis, keep_axes)
argmin: Kernel = lambda x, *, axis, keep_axes: x.argmin(axis, keep_axes)
cumsum: Kernel = lambda x, *, axis: x.cumsum(axis)
cumprod: Kernel = lambda x, *, axis: x.cumprod(axis)
logcumsumexp: Kernel = lambda x, *, axis: x.logcumsumexp(axis)
cummax: Kernel = lambda x, *, axis: x.cummax(axis).values
cummin: Kernel = lambda x, *, axis: x.cummin(axis).values


def prod(x: Tensor, *, axes: Sizes, keep_axes: bool) -> Tensor:
    for axis in reversed(axes):
        x = x.prod(axis, keep_axes)
    return x
