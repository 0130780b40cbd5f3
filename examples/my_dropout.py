"""Race another dropout against torch's own:

xbench run dispatch --framework torch,torch:plugin=examples/my_dropout.py
"""

import torch

from xbench.plugin import hookimpl


def dropout(x: torch.Tensor, *, rate: float) -> torch.Tensor:
    return x * (torch.rand_like(x) >= rate) / (1 - rate)


@hookimpl
def xbench_kernels(framework: str) -> dict[str, object]:
    return {"dropout": dropout} if framework == "torch" else {}
