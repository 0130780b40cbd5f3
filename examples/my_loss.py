"""A new loss, with a forward reference only, and its kernel for torch:

xbench run examples/my_loss.yaml --plugin examples/my_loss.py --framework torch
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from xbench.plugin import Loss, Op, hookimpl

XBENCH_API = 1


class MeanAbsoluteError(Loss):
    """The mean absolute difference between a prediction and its target."""

    name = "mae"

    def forward(self, inputs: Any, weights: Any) -> Any:
        return np.abs(inputs[0] - inputs[1]).mean()


@hookimpl
def xbench_ops() -> list[type[Op]]:
    return [MeanAbsoluteError]


@hookimpl
def xbench_kernels(framework: str) -> dict[str, Callable[..., Any]]:
    if framework != "torch":
        return {}
    import torch

    return {"mae": lambda prediction, target: torch.nn.functional.l1_loss(prediction, target)}
