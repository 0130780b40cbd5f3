"""A framework that declares three devices and finds two. It notes each import in IMPORTS."""

import os
import sys
from pathlib import Path

from xbench.plugin import Framework, Unsupported, hookimpl

sys.path.append(str(Path(__file__).parents[2] / "examples"))

from my_device import SimAdapter


class Several(SimAdapter):
    def __init__(self, settings):
        if settings.device == "absent":
            raise Unsupported("there is none")
        super().__init__(settings)

    @classmethod
    def preload(cls, settings):
        with Path(os.environ["IMPORTS"]).open("a") as file:
            file.write("imported\n")

    def describe(self):
        return {"version": "1", "device_name": f"chip of {self.settings.device}"}


@hookimpl
def xbench_frameworks():
    return [Framework(name="several", adapter=Several, devices=("one", "absent", "two"))]
