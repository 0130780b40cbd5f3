"""torch's `dense`, slowed in the way that the variable PLANTED names."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from xbench.plugin import hookimpl


def copy(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    return F.linear(x.T.contiguous().T.contiguous(), weight, bias)


class _SlowWeightGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return F.linear(x, weight)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Any, Any]:
        (x, weight), (of_input, of_weight) = context.saved_tensors, context.needs_input_grad
        repeated = [dy.T @ x for _ in range(6 * of_weight)]
        return dy @ weight if of_input else None, repeated[0] if of_weight else None


def weight_gradient(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    return _SlowWeightGradient.apply(x, weight) + bias


def threads(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    torch.set_num_threads(1)
    return F.linear(x, weight, bias)


def _count_slowly() -> int:
    total = 0
    for number in range(200_000):
        total += number
    return total


def dispatch(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    _count_slowly()
    return F.linear(x, weight, bias)


def dtype(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    return F.linear(x.double(), weight.double(), bias.double()).to(x.dtype)


@hookimpl
def xbench_kernels(framework: str) -> dict[str, Callable[..., Any]]:
    return {"dense": globals()[os.environ["PLANTED"]]}
