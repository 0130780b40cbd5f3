"""torch's serving kernels, each with a mistake. The variable FAULT picks them."""

import os
from functools import wraps

import torch

from xbench.plugin import hookimpl
from xbench_torch.kernels import KERNELS


def with_attention(change):
    right = KERNELS["cached_attention"]
    return {"cached_attention": wraps(right)(lambda *x, **k: change(right, x, k))}


def stale(right, inputs, keywords):
    """The output is right, but the caches stay as they were."""
    held = {name: keywords[name] for name in ("key_cache", "value_cache")}
    y, *_ = right(*inputs, **keywords | {name: cache.clone() for name, cache in held.items()})
    return y, *held.values()


def read_before_writing(right, inputs, keywords):
    keys, values = (keywords[name][:, -1:].flatten(0, 1) for name in ("key_cache", "value_cache"))
    old = [x.reshape(new.shape).clone() for x, new in zip((keys, values), inputs[1:], strict=True)]
    y, *_ = right(inputs[0], *old, **keywords)
    return y, *right(*inputs, **keywords)[1:]


def one_position_on(x, *, heads, offset, base):
    half = x.shape[2] // heads // 2
    angles = (offset + 1) * base ** -(torch.arange(half, dtype=x.dtype) / half)
    return KERNELS["rotary"](x, heads=heads, cos=angles.cos(), sin=angles.sin())


def wrong_scale(op):
    def kernel(x, *, weight, bias):
        return KERNELS[op](x * 1.01, weight=weight, bias=bias)

    return kernel


FAULTS = {
    "stale": {**with_attention(stale), "rotary": one_position_on},
    "late": with_attention(read_before_writing),
}


@hookimpl
def xbench_kernels(framework):
    scales = {op: wrong_scale(op) for op in ("dense_int8", "dense_int4")}
    return FAULTS[os.environ["FAULT"]] | scales
