"""How far a correct result may lie from the reference, and how that distance is measured."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from xbench.graph.dtypes import compute_dtype
from xbench.ops.base import Array

# Relative L2 errors that pass without a look at the case's own rounding noise. In float32 correct
# kernels stay below 4e-6. The nearest known fault, the tanh GELU for the exact one, is at 2e-4.
_TOLERANCES = {"float64": 1e-10, "float32": 5e-5, "tf32": 3e-3, "float16": 2e-3, "bfloat16": 1.6e-2}
# A reference this small has cancelled to zero, so errors against it count as absolute.
ZERO = 1e-12
# A sum of n terms that is rounded at each step is off by this many roundings, times √n.
SUM_NOISE = 0.4
# Above this relative error a result proves nothing, even if rounding can explain the error.
MAX_EXPLAINABLE_ERROR = 0.25
# Sums and squares on the way to a result can be this much larger than it.
HEADROOM = 32
_CHUNK_VALUES = 2**15


@dataclass(frozen=True)
class Outcome:
    """The result of a check. The check has passed if there is neither a failure nor a doubt."""

    # The kind of check, as a row stores it.
    check: str
    # The largest relative L2 error of any tensor.
    error: float | None = None
    # What the target got wrong.
    failure: str | None = None
    # Why the case cannot be judged, through no fault of the target.
    doubt: str | None = None
    # A quantized case's output has this error against the same case in floating point.
    from_float: float | None = None


def tolerance(dtype: str, tf32: bool = False) -> float:
    """Return the relative L2 error that a tensor computed in `dtype` is always allowed."""
    dtype = compute_dtype(dtype)
    return _TOLERANCES["tf32" if tf32 and dtype == "float32" else dtype]


def _wide_dtype(*arrays: Array) -> type:
    return np.complex128 if any(map(np.iscomplexobj, arrays)) else np.float64


def wide(array: Array) -> Array:
    """Convert an array to float64, or to complex128 if it is complex."""
    return np.asarray(array, _wide_dtype(array))


def difference_of(actual: Array, expected: Array) -> Array:
    """Subtract `expected` from `actual` in double precision."""
    return np.asarray(np.subtract(actual, expected, dtype=_wide_dtype(actual, expected)))


def norm(array: Array) -> float:
    """Return an array's L2 norm in float64, even if the squares of its values overflow."""
    with np.errstate(all="ignore"):
        values = wide(array.ravel("K")).view(np.float64)
        # BLAS would start threads, which go on spinning while calls are timed.
        squares = float(np.einsum("i,i", values, values))
        if squares != np.inf or not np.isfinite(values).all():
            return sqrt(squares)
        # The squares have overflowed.
        most = float(np.abs(values).max())
        return most * norm(values / most)


class Distance(NamedTuple):
    """Measures of the difference between a tensor and its reference, and of the reference's
    size."""

    error_norm: float
    largest_error: float
    expected_norm: float
    # How many of the reference's values are not zero.
    nonzero: int


def distance(actual: Array, expected: Array) -> Distance:
    """Measure how far `actual` is from `expected`. The work is done in pieces that stay in the
    CPU's cache, which is several times faster on large tensors."""
    pieces = np.nditer(
        [actual, expected],
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[_wide_dtype(actual, expected)] * 2,
        casting="unsafe",
        buffersize=_CHUNK_VALUES,
    )
    found: list[tuple[float, ...]] = [(0.0, 0.0, 0.0, 0)]
    with np.errstate(all="ignore"):
        for given, true in pieces:
            errors = np.abs(given - true)
            found.append((norm(errors), errors.max(), norm(true), int(np.count_nonzero(true != 0))))
    error_norms, largest, norms, counts = np.transpose(found)
    return Distance(norm(error_norms), float(largest.max()), norm(norms), int(counts.sum()))


def rms(array: Array) -> float:
    return norm(array) / float(np.sqrt(max(array.size, 1)))


def relative_error(
    actual: Array, expected: Array, least_rms: float = 0.0, zero: float = ZERO
) -> float:
    """Return the relative L2 error of `actual`, or NaN if it holds a NaN. `least_rms` is the scale
    for a reference that nearly cancels. At a scale of `zero` or less, the error is absolute."""
    found, root = distance(actual, expected), sqrt(max(expected.size, 1))
    difference, scale = found.error_norm / root, max(found.expected_norm / root, least_rms)
    return difference / scale if scale > zero else difference
