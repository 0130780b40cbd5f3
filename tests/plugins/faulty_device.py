"""The simulated accelerator, with something wrong. The variable FAULT says what."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from xbench.plugin import Framework, hookimpl

FAULT = os.environ.get("FAULT", "")
sys.path.append(str(Path(__file__).parents[2] / "examples"))

from my_device import SimAdapter, Tensor, chip  # noqa: E402


def dense_on_the_cpu(x, *, weight, bias):
    where = "cpu" if FAULT == "cpu" else chip.name
    return Tensor(x.values @ weight.values.T + bias.values, where)


class Faulty(SimAdapter):
    kernels = SimAdapter.kernels | ({"dense": dense_on_the_cpu} if "cpu" in FAULT else {})
    readings = 0

    def sync(self, outputs):
        if FAULT != "no_sync":
            super().sync(outputs)

    def device_state(self):
        self.readings += 1
        state = super().device_state()
        hot = FAULT == "hot" or (FAULT == "hot_for_a_while" and self.readings % 12 in (3, 4, 5))
        chip.slowdown = 3.0 if hot else 1.0
        return replace(state, processes=99 if FAULT == "hot" else 1)


@hookimpl
def xbench_frameworks():
    return [Framework(name="faulty", adapter=Faulty, devices=("sim",))]
