"""The dtypes that a benchmark can run in."""

from typing import Literal, get_args

import numpy as np

from xbench.ops.base import Array, Precision

DType = Literal["float32", "float64", "bfloat16", "float16", "mixed_bfloat16", "mixed_float16"]
DTYPES: tuple[DType, ...] = get_args(DType)

_ITEM_BYTES = {"float64": 8, "float32": 4, "bfloat16": 2, "float16": 2}
_SIGNIFICANT_BITS = {"float64": 53, "float32": 24, "tf32": 11, "float16": 11, "bfloat16": 8}


def compute_dtype(dtype: str) -> str:
    return dtype.removeprefix("mixed_")


def weight_dtype(dtype: str) -> str:
    return "float32" if dtype.startswith("mixed_") else dtype


def item_bytes(dtype: str) -> int:
    return _ITEM_BYTES[compute_dtype(dtype)]


def rounding(dtype: str, tf32: bool = False) -> float:
    """Return the largest relative error of rounding one value to the dtype."""
    dtype = compute_dtype(dtype)
    return 2.0 ** -_SIGNIFICANT_BITS["tf32" if tf32 and dtype == "float32" else dtype]


def largest(dtype: str) -> float:
    """Return the largest finite value of the dtype. bfloat16 gets that of float32."""
    return float(np.finfo(compute_dtype(dtype).replace("bfloat16", "float32")).max)


def precision(dtype: str) -> Precision:
    # Seeded values are drawn in float32.
    return Precision(max(rounding(dtype), rounding("float32")), largest(dtype))


def within_range(array: Array, dtype: str) -> Array:
    """Clip finite values to the dtype's range, so that a mask's lowest float32 stays finite."""
    most = largest(dtype) * (1 - 2 * rounding(dtype))
    return np.where(np.isfinite(array), np.clip(array, -most, most), array)


def representable(array: Array, dtype: str) -> Array:
    """Round the array to values that `dtype` holds exactly.

    The reference then starts from the same numbers as a target, with the same ties, and on the
    same side of every kink. NumPy has no bfloat16, so those values stay in float32.
    """
    if dtype != "bfloat16":
        return array.astype(dtype, copy=False)
    bits = array.astype(np.float32).view(np.uint32)
    # Beside a Python int, NumPy 1 would promote a 0-d array to a wider dtype.
    bits += np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))
    bits &= np.uint32(0xFFFF0000)
    return bits.view(np.float32)
