"""Classify the dtypes of the user's arrays, which include more than those that a suite runs in."""

from typing import Literal

_REAL_PARTS = {"complex64": "float32", "complex128": "float64"}
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def kind_of(dtype: str) -> Literal["bool", "int", "float", "complex"]:
    """Return the kind of number that a dtype holds. The empty dtype stands for the contender's own
    floating-point dtype."""
    if dtype == "bool":
        return "bool"
    if "complex" in dtype:
        return "complex"
    return "int" if "int" in dtype else "float"


def real_dtype(dtype: str) -> str | None:
    """Return the dtype of the real part of a float or complex dtype. Return None for any dtype that
    has no gradients, or whose rounding error is not known."""
    real = _REAL_PARTS.get(dtype, dtype)
    return real if real in _FLOATS else None


def with_real_dtype(dtype: str, real: str) -> str:
    """Return the dtype with precision `real`, which stays complex if `dtype` is complex."""
    if dtype not in _REAL_PARTS:
        return real
    return "complex128" if real == "float64" else "complex64"
