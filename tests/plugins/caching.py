"""A framework that takes a while to compile, and keeps programs in memory and in its cache.

As JAX does, it compiles a whole function, or in eager mode each op. It notes each in COMPILED.
"""

import os
import time
import zlib
from pathlib import Path

import numpy as np

from xbench.plugin import Adapter, Framework, hookimpl

COMPILE_SECONDS = 0.1
loaded = set()


def load(*program):
    file = Path(os.environ["CACHE"], str(zlib.crc32(repr(program).encode())))
    if file not in loaded and not file.exists():
        time.sleep(COMPILE_SECONDS)
        file.touch()
        with Path(os.environ["COMPILED"]).open("a") as log:
            print(file.name, file=log)
    loaded.add(file)


def kernel(function):
    def run(x, *, mode):
        if mode == "eager":
            load(function.__name__, x.shape, x.dtype)
        return function(x)

    return run


class Caching(Adapter):
    kernels = {"tanh": kernel(np.tanh), "sin": kernel(np.sin)}

    def describe(self):
        return {"version": "1"}

    def to_device(self, array, dtype):
        return array.astype(dtype)

    def to_host(self, tensor):
        return tensor

    def feeder(self, feed, array, dtype):
        return array.copy

    def compile(self, function, *arguments):
        def compiled(variables, fixed, state):
            load(function.__code__.co_names, [(x.shape, x.dtype) for x in fixed])
            return function(variables, fixed, state)

        return function if self.settings.mode == "eager" else compiled


@hookimpl
def xbench_frameworks():
    return [
        Framework(
            name="caching",
            adapter=Caching,
            modes=("compile", "eager"),
            environment=lambda settings: {"CACHE": settings.cache},
        )
    ]
