"""The NumPy plugin, which races plain functions of NumPy arrays, forward only."""

import sys

import numpy as np

from xbench.plugin import Framework, HostArray, hookimpl
from xbench_numpy.adapter import NumpyAdapter, from_dense, from_sparse, holds_numbers

XBENCH_API = 1


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [Framework(name="numpy", adapter=NumpyAdapter, devices=("cpu",), runs_suites=False)]


@hookimpl
def xbench_array(value: object) -> HostArray | None:
    if isinstance(value, np.ndarray) and holds_numbers(value):
        return from_dense(value)
    # If this is a sparse matrix, scipy.sparse is already imported.
    sparse = sys.modules.get("scipy.sparse")
    return from_sparse(value) if sparse and sparse.issparse(value) else None
