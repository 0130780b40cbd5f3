"""How far an honest result may lie from the reference, and how that distance is measured."""

from dataclasses import dataclass

import numpy as np

from xbench.graph.dtypes import compute_dtype
from xbench.ops.base import Array

# Relative L2 errors that pass without a look at the case's own rounding noise. In float32 honest
# kernels stay below 4e-6, and the nearest known fault, the tanh GELU for the exact one, is at 2e-4.
_TOLERANCES = {"float64": 1e-10, "float32": 5e-5, "tf32": 3e-3, "float16": 2e-3, "bfloat16": 1.6e-2}
# A reference this small has cancelled to zero, so errors beside it are taken as they are.
ZERO = 1e-12
# A sum of n terms that is rounded at each step is off by this many roundings, times √n.
SUM_NOISE = 0.4
# An error this large says nothing good about a kernel, even if rounding can explain it.
HOPELESS = 0.25
# Sums and squares on the way to a result can be this much larger than it.
HEADROOM = 32


@dataclass(frozen=True)
class Outcome:
    check: str
    error: float | None = None
    # What the target got wrong.
    failure: str | None = None
    # Why the case cannot be judged, through no fault of the target.
    doubt: str | None = None
    # Of a quantized case: the error of its output against the same case in floating point.
    from_float: float | None = None


def tolerance(dtype: str, tf32: bool = False) -> float:
    dtype = compute_dtype(dtype)
    return _TOLERANCES["tf32" if tf32 and dtype == "float32" else dtype]


def _wide_dtype(*arrays: Array) -> type:
    return np.complex128 if any(map(np.iscomplexobj, arrays)) else np.float64


def wide(array: Array) -> Array:
    """The array in float64, or in complex128 if it is complex."""
    return np.asarray(array, _wide_dtype(array))


def difference_of(actual: Array, expected: Array) -> Array:
    return np.asarray(np.subtract(actual, expected, dtype=_wide_dtype(actual, expected)))


def norm(array: Array) -> float:
    with np.errstate(all="ignore"):
        values = wide(array.ravel("K"))
        if (found := float(np.linalg.norm(values))) != np.inf or not np.isfinite(values).all():
            return found
        # The squares have overflowed.
        most = np.abs(values).max()
        return float(most * np.linalg.norm(values / most))


def rms(array: Array) -> float:
    return norm(array) / float(np.sqrt(max(array.size, 1)))


def relative_error(
    actual: Array, expected: Array, least_rms: float = 0.0, zero: float = ZERO
) -> float:
    """NaN if `actual` holds one. `least_rms` is the scale for a reference that nearly cancels."""
    with np.errstate(all="ignore"):
        scale = max(rms(expected), least_rms)
        difference = rms(difference_of(actual, expected))
    return difference / scale if scale > zero else difference
