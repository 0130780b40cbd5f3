"""Kernels for torch that are each subtly wrong. The variable FAULT picks one."""

import os

import torch
import torch.nn.functional as F

from xbench.plugin import hookimpl


def with_gradient_scaled(x, factor):
    return x * factor - x.detach() * (factor - 1)


def conv2d(change):
    def kernel(x, *, weight, bias, padding):
        return change(x, weight, bias, lambda x, w, b: F.conv2d(x, w, b, padding=padding[0][0]))

    return {"conv2d": kernel}


def one_sample_off(x, w, b, convolve):
    y = convolve(x, w, b)
    return torch.cat([y[:2], y[2:3] * 1.05, y[3:]])


def same_mask(x, *, rate):
    generator = torch.Generator().manual_seed(0)
    return x * (torch.rand(x.shape, generator=generator) >= rate) / (1 - rate)


def other_mask_in_backward(x, *, rate):
    through = F.dropout(x, rate)
    return through + (F.dropout(x, rate) - through).detach()


def stale_statistics(x, *, weight, bias, running_mean, running_var):
    return F.batch_norm(x, None, None, weight, bias, True), running_mean, running_var


def wrong_in_float64(x, *others):
    return x - others[0] if x.dtype == torch.float64 else x + others[0]


FAULTS = {
    "weight gradient": conv2d(lambda x, w, b, f: f(x, with_gradient_scaled(w, 1.01), b)),
    "input gradient": conv2d(lambda x, w, b, f: f(with_gradient_scaled(x, 1.01), w, b)),
    "bias gradient": conv2d(lambda x, w, b, f: f(x, w, with_gradient_scaled(b, 1.01))),
    "transposed kernel": conv2d(lambda x, w, b, f: f(x, w.transpose(2, 3), b)),
    "bfloat16 inside": conv2d(lambda x, w, b, f: f(x.bfloat16().to(x.dtype), w, b)),
    "one sample": conv2d(one_sample_off),
    "tanh gelu": {"gelu": lambda x: F.gelu(x, approximate="tanh")},
    "unscaled dropout": {"dropout": lambda x, *, rate: F.dropout(x, rate) * (1 - rate)},
    "no dropout": {"dropout": lambda x, *, rate: x / (1 - rate)},
    "same mask": {"dropout": same_mask},
    "other mask": {"dropout": other_mask_in_backward},
    "stale statistics": {"batch_norm": stale_statistics},
    "wiring": {"add": wrong_in_float64},
}


@hookimpl
def xbench_kernels(framework):
    return FAULTS[os.environ["FAULT"]]
