"""The tutorial's MLX adapter, and broken copies of it. The variable FAULT says what is wrong."""

import os
import sys
from pathlib import Path

from xbench.plugin import Framework, hookimpl

FAULT = os.environ.get("FAULT", "")
sys.path.append(str(Path(__file__).parents[2] / "examples" / "xbench-mlx"))

from xbench_mlx import GAPS  # noqa: E402
from xbench_mlx.adapter import MlxAdapter  # noqa: E402


class Lazy(MlxAdapter):
    single_use_record = FAULT != "stale"

    def sync(self, outputs):
        if FAULT != "no_sync":
            super().sync(outputs)

    def backward(self, program, saved):
        return lambda: [1.01 * gradient for gradient in saved] if FAULT == "gradient" else saved


@hookimpl
def xbench_frameworks():
    return [Framework(name="lazy", adapter=Lazy, requires=("mlx",), gaps=GAPS)]
