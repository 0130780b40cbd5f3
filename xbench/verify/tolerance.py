"""How far an honest result may lie from the reference, and how that distance is measured."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xbench.graph.dtypes import compute_dtype
from xbench.ops.base import Array

# Relative L2 errors. In float32 honest kernels stay below 4e-6, and the nearest known fault,
# the tanh GELU for the exact one, is at 2e-4.
_TOLERANCES = {"float64": 1e-10, "float32": 5e-5, "tf32": 3e-3, "float16": 4e-3, "bfloat16": 3e-2}
_FLOAT32_ROUNDING = 2.0**-24
# A reference this small has cancelled to zero, so errors beside it are taken as they are.
_ZERO = 1e-12


@dataclass(frozen=True)
class Outcome:
    check: str
    error: float | None = None
    # None if the check passed.
    failure: str | None = None


def tolerance(dtype: str, tf32: bool = False, terms: int = 1) -> float:
    """`terms` is the length of the longest sum: rounding errors grow with its square root."""
    dtype = compute_dtype(dtype)
    if dtype == "float64":
        return _TOLERANCES[dtype]
    base = _TOLERANCES["tf32" if tf32 and dtype == "float32" else dtype]
    return max(base, _FLOAT32_ROUNDING * float(np.sqrt(terms)))


def norm(array: Array) -> float:
    return float(np.linalg.norm(array.ravel("K").astype(np.float64, copy=False)))


def rms(array: Array) -> float:
    return norm(array) / float(np.sqrt(max(array.size, 1)))


def relative_error(actual: Array, expected: Array, least_rms: float = 0.0) -> float:
    """NaN if `actual` holds one. `least_rms` is the scale for a reference that nearly cancels."""
    with np.errstate(all="ignore"):
        scale = max(rms(expected), least_rms)
        difference = rms(np.asarray(np.subtract(actual, expected, dtype=np.float64)))
    return difference / scale if scale > _ZERO else difference


def judged(check: str, errors: Mapping[str, tuple[float, float]]) -> Outcome:
    """`errors` holds each tensor's error and its limit."""
    for label, (error, _) in errors.items():
        if not np.isfinite(error):
            return Outcome(check, None, f"{label} is not finite")
    worst = max((error for error, _ in errors.values()), default=0.0)
    failed = {label: pair for label, pair in errors.items() if pair[0] > pair[1]}
    if not failed:
        return Outcome(check, worst)
    label = max(failed, key=lambda name: failed[name][0])
    error, limit = failed[label]
    others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
    failure = f"{label}{others} is off by {error:.2g} (relative L2 error; the limit is {limit:.2g})"
    return Outcome(check, worst, failure)
