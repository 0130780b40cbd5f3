"""The dtypes of the user's arrays, of which there are more than a benchmark can run in."""

from typing import Literal

_REAL_PARTS = {"complex64": "float32", "complex128": "float64"}
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def kind_of(dtype: str) -> Literal["bool", "int", "float", "complex"]:
    """The empty dtype stands for the floating point that the contender runs in."""
    if dtype == "bool":
        return "bool"
    if "complex" in dtype:
        return "complex"
    return "int" if "int" in dtype else "float"


def real_dtype(dtype: str) -> str | None:
    """The dtype of its real part, if it has gradients and a known rounding."""
    real = _REAL_PARTS.get(dtype, dtype)
    return real if real in _FLOATS else None


def with_real_dtype(dtype: str, real: str) -> str:
    if dtype not in _REAL_PARTS:
        return real
    return "complex128" if real == "float64" else "complex64"
