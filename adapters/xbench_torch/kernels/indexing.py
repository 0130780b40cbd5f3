"""Implements gathers, scatters and sorts in PyTorch."""

import torch
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Sizes


def gather(x: Tensor, ids: Tensor, *, axis: int, output_shape: Sizes) -> Tensor:
    wide = (*output_shape[:axis], -1, *output_shape[axis + 1 :])
    return x.expand(wide).gather(axis, ids.expand(output_shape))


def index_select(x: Tensor, ids: Tensor, *, axis: int, output_shape: Sizes) -> Tensor:
    if len(ids) == 1:
        return x.index_select(axis, ids.flatten()).reshape(output_shape)
    if len(x) == 1:
        return (
            x[0]
            .index_select(axis - 1, ids.flatten())
            .unflatten(axis - 1, ids.shape)
            .movedim(axis - 1, 0)
        )
    rows = x.movedim(axis, 1).flatten(0, 1).index_select(0, _flat_indices(ids, x, axis))
    return rows.unflatten(0, (len(x), -1)).movedim(1, axis).reshape(output_shape)


def _flat_indices(ids: Tensor, x: Tensor, axis: int) -> Tensor:
    """Return `ids` as flat indices into `x` with its batch axis and `axis` merged."""
    return (
        ids.flatten(1) + torch.arange(len(x), device=x.device)[:, None] * x.shape[axis]
    ).flatten()


def _by_slice(write: Kernel) -> Kernel:
    def kernel(x: Tensor, ids: Tensor, source: Tensor, *, axis: int) -> Tensor:
        if len(ids) == 1:
            return write(x, axis, ids[0], source)
        rows, new = (tensor.movedim(axis, 1).flatten(0, 1) for tensor in (x, source))
        return (
            write(rows, 0, _flat_indices(ids, x, axis), new)
            .unflatten(0, (len(x), -1))
            .movedim(1, axis)
        )

    return kernel


index_copy = _by_slice(torch.index_copy)
index_add = _by_slice(torch.index_add)
scatter: Kernel = lambda x, ids, source, *, axis: x.scatter(axis, ids.expand_as(source), source)
scatter_add: Kernel = lambda x, ids, source, *, axis: x.scatter_add(
    axis, ids.expand_as(source), source
)
sort: Kernel = lambda x, *, axis, descending: (
    x.sort(dim=axis, descending=descending, stable=True).values
)
argsort: Kernel = lambda x, *, axis, descending: x.argsort(
    dim=axis, descending=descending, stable=True
)
topk: Kernel = lambda x, *, k, axis, largest, indices: x.topk(k, axis, largest)[indices]
