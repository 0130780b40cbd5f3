"""A NumPy framework whose layers wait, unless an option or a variant says otherwise."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from xbench.plugin import Adapter, Framework, Option, Variant, hookimpl

OPTIONS = {}
WAIT = 0.01


def tanh(x):
    engine = OPTIONS.get("engine", "slow")
    if engine == "crashes":
        os.kill(os.getpid(), signal.SIGSEGV)
    if engine == "hangs":
        Path(os.environ.get("SIGN", os.devnull)).write_text("reached")
        time.sleep(600)
    if OPTIONS.get("rough") != "true" and engine != "wrong":
        time.sleep(WAIT / 10 if engine == "quick" else WAIT)
    return np.tanh(x) * (1.01 if engine == "wrong" else 1)


def relu(x):
    time.sleep(WAIT)
    return np.maximum(x, 0)


def clipped(x):
    return x.clip(0)


def absolute(x):
    return abs(x)


class Tunable(Adapter):
    kernels = {"tanh": tanh, "relu": relu}

    def __init__(self, settings):
        self.settings = settings
        OPTIONS.update(settings.options)

    def to_device(self, array, dtype):
        return array.astype(dtype)

    def to_host(self, tensor):
        return tensor


@hookimpl
def xbench_frameworks():
    engines = ("slow", *os.environ.get("ENGINES", "quick").split())
    options = (
        Option(name="engine", values=engines, help="Which engine runs tanh."),
        Option(name="rough", values=("false", "true"), help="Round early.", lowers_precision=True),
    )
    advice = {"engine": "Call use_engine({value})."}
    return [Framework(name="tunable", adapter=Tunable, options=options, advice=advice)]


@hookimpl
def xbench_variants(framework):
    if framework != "tunable":
        return None
    wide = Variant(
        name="clipped",
        ops=("relu",),
        kernel=clipped,
        help="Clip <it>.",
        when=lambda op, s: s[0][1] > 4,
    )
    return [wide, Variant(name="absolute", ops=("relu",), kernel=absolute, help="Is wrong.")]
