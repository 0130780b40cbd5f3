"""What several families of kernels use."""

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
    return [before for before, _ in padding] + [after for _, after in padding]


def as_dtype(x: Symbol, dtype: str) -> Symbol:
    return node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def moved(x: Symbol, rank: int, source: int, place: int) -> Symbol:
    axes = list(range(rank))
    axes.insert(place % rank, axes.pop(source))
    return node("Transpose", x, perm=axes)


def log_of_sum(a: Symbol, b: Symbol) -> Symbol:
    """Of the exponentials."""
    gap = node("Neg", node("Abs", node("Sub", a, b)))
    return node("Add", node("Max", a, b), node("Softplus", gap))
