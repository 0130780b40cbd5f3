"""A convolution for torch that is slower by a known factor, which the variable FACTOR gives."""

import os
from time import perf_counter
from typing import Any

from xbench.plugin import hookimpl

FACTOR = float(os.environ.get("FACTOR", "1"))


@hookimpl
def xbench_kernels(framework: str) -> dict[str, Any]:
    import torch.nn.functional as F

    def twice(x: Any, *, weight: Any, bias: Any) -> Any:
        F.conv2d(x, weight, bias)
        return F.conv2d(x, weight, bias)

    def stretched(x: Any, *, weight: Any, bias: Any) -> Any:
        start = perf_counter()
        y = F.conv2d(x, weight, bias)
        end = start + FACTOR * (perf_counter() - start)
        while perf_counter() < end:
            pass
        return y

    return {"conv2d": twice if FACTOR == 2 else stretched}
