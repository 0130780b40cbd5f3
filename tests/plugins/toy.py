"""A forward-only NumPy framework. The variable FAULT says what its tanh does wrong."""

import os
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from xbench.plugin import Adapter, Framework, hookimpl

FAULT = os.environ.get("FAULT", "")
compilations = 0
helper = ThreadPoolExecutor(1)


def misbehave():
    global compilations
    if FAULT == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    elif FAULT == "exit":
        print("giving up", flush=True)
        os._exit(7)
    elif FAULT == "kill_server":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    elif FAULT == "raise":
        print("about to fail", flush=True)
        raise RuntimeError("no luck")
    elif FAULT == "slow":
        time.sleep(0.02)
    elif FAULT == "hang":
        time.sleep(600)
    elif FAULT == "wait":  # says that it has got here, then waits until told to go on
        signs = Path(os.environ["SIGNS"])
        (signs / "reached").touch()
        while not (signs / "go").exists():
            time.sleep(0.02)
    elif FAULT == "memory":
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
        np.ones(2**33, np.uint8)
    elif FAULT == "recompile":
        compilations += 1
    elif FAULT == "chatter":
        print('{"failure": "error", "message": "chatter"}', flush=True)
    elif FAULT == "page_faults":
        np.ones(2**26, np.uint8)
    elif FAULT == "thread_scratch":
        helper.submit(hold_scratch).result()


def hold_scratch():
    scratch = np.ones(2**24, np.uint8)
    time.sleep(0.2)
    del scratch


def tanh(x):
    if FAULT == "address":
        Path(os.environ["SIGNS"], str(os.getpid())).write_text(str(x.ctypes.data))
    misbehave()
    if FAULT == "shape":
        return np.tanh(x)[:1]
    if FAULT == "dtype":
        return np.tanh(x, dtype=np.float64)
    return np.tanh(x) * {"wrong": 1.01, "nan": np.nan}.get(FAULT, 1)


class Later:
    """A result that is computed only when it is read, as on a device that nobody waits for."""

    def __init__(self, compute):
        self.compute = compute


def dense(x, *, weight, bias):
    return Later(lambda: x @ weight.T + bias) if FAULT == "no_sync" else x @ weight.T + bias


class Toy(Adapter):
    kernels = {
        "relu": lambda x: np.maximum(x, 0),
        "identity": lambda x: x,
        "tanh": tanh,
        "dense": dense,
    }

    def describe(self):
        return {
            "version": os.environ.get("TOY_VERSION", "1.0"),
            "threads": threading.active_count(),
        }

    def to_device(self, array, dtype):
        return array.astype(dtype)

    def to_host(self, tensor):
        return tensor.compute() if isinstance(tensor, Later) else tensor

    def compilations(self):
        return compilations

    def feeder(self, feed, array, dtype):
        shares = (feed == "zero_copy") != (FAULT == "feed")
        return (lambda: array) if shares else array.copy


@hookimpl
def xbench_frameworks():
    return [Framework(name="toy", adapter=Toy, forkable=not os.environ.get("TOY_SPAWNS"))]
