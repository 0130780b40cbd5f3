"""Move a case's inputs from host arrays to the device on every call, as its `feed` asks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbench.errors import Unsupported
from xbench.graph.device import Device
from xbench.lowering.case import Case
from xbench.lowering.codegen import input_dtype
from xbench.lowering.placement import Placement, place_tensor
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter

# Frameworks share an array's memory only if it is aligned as their own is.
_ALIGNMENT = 64


@dataclass(frozen=True)
class Feeder:
    """Holds one input's host array, and the call that makes a tensor from that array."""

    host: Array
    placement: Placement
    call: Callable[[], Any]


def make_feeders(case: Case, adapter: Adapter) -> dict[str, Feeder]:
    """Return a feeder for each input of the case, by the input's name. Raises Unsupported if the
    device or the dtype rules out the case's way of feeding."""
    feeders = {}
    on_host = Device(adapter.settings.device).is_host
    for name, tensor in case.graph.inputs.items():
        dtype = input_dtype(case, name, adapter)
        if case.feed == "zero_copy" and not on_host:
            raise Unsupported("a tensor on a GPU cannot share a NumPy array's memory")
        if case.feed == "zero_copy" and dtype == "bfloat16":
            raise Unsupported("NumPy has no bfloat16 array to share")
        if case.feed == "pinned" and on_host:
            raise Unsupported("page-locked memory is for copies to a GPU")
        placement = place_tensor(tensor, adapter)
        array = placement.to_target(case.values.input(name))
        host = _aligned(array if tensor.kind == "float" else array.astype(dtype))
        feeders[name] = Feeder(host, placement, adapter.feeder(case.feed, host, dtype))
    return feeders


def _aligned(array: Array) -> Array:
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    aligned: Array = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    aligned[...] = array
    return aligned
