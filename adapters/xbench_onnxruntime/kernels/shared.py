"""Holds the types and helpers that several families of ONNX Runtime kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from xbench_onnxruntime.graph import Symbol, node

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Kernel = Callable[..., Any]
Shapes = tuple[Sizes, ...]


def pads(padding: Pairs) -> list[int]:
    """Return (before, after) pairs as ONNX lists them: all the starts, and then all the ends."""
    return [before for before, _ in padding] + [after for _, after in padding]


def as_dtype(x: Symbol, dtype: str) -> Symbol:
    return node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def moved(x: Symbol, rank: int, source: int, place: int) -> Symbol:
    """Move the axis `source` of `x` to `place`."""
    axes = list(range(rank))
    axes.insert(place % rank, axes.pop(source))
    return node("Transpose", x, perm=axes)


def log_of_sum(a: Symbol, b: Symbol) -> Symbol:
    """Return log(exp(a) + exp(b)), without overflow."""
    gap = node("Neg", node("Abs", node("Sub", a, b)))
    return node("Add", node("Max", a, b), node("Softplus", gap))
