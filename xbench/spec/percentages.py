"""Parse and format options that are given as a percentage."""

from typing import Any


def share(value: Any) -> float:
    """Parse 5% or 0.05 as a fraction. A bare 5 could mean 5% or 500%, so it is refused."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = -1.0
    if not 0 <= number < (1e6 if text.endswith("%") else 1):
        raise ValueError("should be a percentage, such as 5%")
    return number


def percent(value: float) -> str:
    return f"{value * 100:g}%"
