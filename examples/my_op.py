"""A new op, with its reference, and its kernels for torch and JAX:

xbench run examples/my_op.yaml --plugin examples/my_op.py --framework torch,jax
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from xbench.plugin import Op, hookimpl

XBENCH_API = 1


class Elu(Op):
    """The exponential linear unit: x if x is positive, and otherwise alpha * (exp(x) - 1)."""

    name = "elu"
    layout = "any"
    elementwise = True

    alpha: float = 1.0

    def forward(self, inputs: Any, weights: Any) -> Any:
        return np.where(inputs[0] > 0, inputs[0], self.alpha * np.expm1(inputs[0]))

    def backward(self, dy: Any, inputs: Any, weights: Any) -> Any:
        return [dy * np.where(inputs[0] > 0, 1, self.alpha * np.exp(inputs[0]))], {}


@hookimpl
def xbench_ops() -> list[type[Op]]:
    return [Elu]


@hookimpl
def xbench_kernels(framework: str) -> dict[str, Callable[..., Any]]:
    # Only a framework's own worker asks for its kernels, so the framework is imported here.
    if framework == "torch":
        import torch

        return {"elu": lambda x, *, alpha: torch.nn.functional.elu(x, alpha)}
    if framework == "jax":
        import jax

        return {"elu": lambda x, *, alpha: jax.nn.elu(x, alpha)}
    return {}
