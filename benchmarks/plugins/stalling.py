"""torch's ReLU, with a stall on one call in 50."""

from itertools import count
from time import sleep
from typing import Any

from xbench.plugin import hookimpl

STALL_SECONDS = 0.005
_calls = count(1)


def relu(x: Any) -> Any:
    if next(_calls) % 50 == 0:
        sleep(STALL_SECONDS)
    return x.relu()


@hookimpl
def xbench_kernels(framework: str) -> dict[str, Any]:
    return {"relu": relu}
