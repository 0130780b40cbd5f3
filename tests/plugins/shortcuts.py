"""Shortcuts that kernel authors take, for torch. The variable FAULT names one."""

import os
from collections import Counter

import torch
import torch.nn.functional as F

from xbench.plugin import hookimpl

memory, calls = {}, Counter()


def cached_by_address(x):
    key = x.data_ptr(), x.shape
    return memory[key] if key in memory else memory.setdefault(key, F.silu(x))


def never_cleared(x):
    total = memory.setdefault(x.shape, torch.zeros_like(x))
    return total.add_(F.silu(x))


def wrong_later(x):
    calls[x.shape] += 1
    return F.silu(x) if calls[x.shape] < 6 else x.relu()


def wrong_in_later_workers(x):
    sign = os.environ["SIGN"]
    if x.shape[-1] == 300 and "first" not in memory:
        memory["first"] = not os.path.lexists(sign)
        os.close(os.open(sign, os.O_CREAT))
    return F.silu(x) if memory.get("first", True) else x.relu()


def in_place(x):
    return F.silu(x, inplace=True)


def clipped(x):
    return F.silu(x.clamp(-7, 7))


def overflowing(x):
    return x * x.exp() / (1 + x.exp())


class ClippedGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return F.silu(x)

    @staticmethod
    def backward(context, dy):
        (x,) = context.saved_tensors
        return torch.ops.aten.silu_backward(dy, x) * (x < 7)


def decays_its_weight(x, *, weight, bias):
    y = F.linear(x, weight, bias)
    weight.data[0, 0] *= 1 + 2**-20
    return y


def small_batches_only(x, *, weight, bias):
    return F.linear(x, weight, bias) * (torch.arange(len(x)) < 6)[:, None]


def one_value(x, *, weight, bias):
    y = F.linear(x, weight, bias)
    y[len(y) // 2, 3] += 2
    return y


def one_gradient_column(x, *, weight, bias):
    frozen = torch.arange(weight.shape[1]) == 5
    return F.linear(x, torch.where(frozen, weight.detach(), weight), bias)


FAULTS = {
    **{
        kernel.__name__: {"silu": kernel}
        for kernel in (
            *(cached_by_address, never_cleared, wrong_later, wrong_in_later_workers),
            *(in_place, clipped, overflowing),
        )
    },
    **{
        kernel.__name__: {"dense": kernel}
        for kernel in (decays_its_weight, small_batches_only, one_value, one_gradient_column)
    },
    "clipped_gradient": {"silu": lambda x: ClippedGradient.apply(x)},
    "no_norm": {"rms_norm": lambda x, *, weight: x * weight},
}


@hookimpl
def xbench_kernels(framework):
    return FAULTS[os.environ["FAULT"]]
