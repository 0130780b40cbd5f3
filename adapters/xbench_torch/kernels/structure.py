"""Implements ops that only move values, such as reshape and pad, in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel, Pairs, last_axis_first

flatten: Kernel = lambda x: x.flatten(1)
reshape: Kernel = lambda x, *, output_shape: x.reshape(output_shape)
reshape_batch = reshape
transpose: Kernel = lambda x, *, axes: x.permute(axes)
contiguous: Kernel = lambda x: x.contiguous()
clone: Kernel = lambda x: x.clone()
concat: Kernel = lambda *inputs, axis: torch.cat(inputs, axis)
expand: Kernel = lambda x, *, output_shape: x.expand(output_shape)
tile: Kernel = lambda x, *, dims: x.tile(dims)
repeat_interleave: Kernel = lambda x, *, repeats, axis: x.repeat_interleave(repeats, axis)
flip: Kernel = lambda x, *, axes: x.flip(axes)
roll: Kernel = lambda x, *, shifts, axes: x.roll(shifts, axes)
tril: Kernel = lambda x, *, diagonal: x.tril(diagonal)
triu: Kernel = lambda x, *, diagonal: x.triu(diagonal)


def slice(x: Tensor, *, axis: int, start: int, stop: int, step: int) -> Tensor:
    return torch.ops.aten.slice.Tensor(x, axis, start, stop, step)


def pad(x: Tensor, *, padding: Pairs, value: float, padding_mode: str) -> Tensor:
    if padding_mode == "constant":
        return F.pad(x, last_axis_first(padding), value=value)
    # The other modes take one or two axes beside those that they pad.
    first = min([axis for axis, pair in enumerate(padding) if any(pair)] + [len(padding) - 1])
    cells = last_axis_first(padding[first:])
    if first < 2:
        return F.pad(x, cells, padding_mode)
    return F.pad(x.flatten(0, first), cells, padding_mode).unflatten(0, x.shape[: first + 1])
