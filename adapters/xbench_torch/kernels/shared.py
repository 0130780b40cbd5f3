"""What several families of kernels use."""

from collections.abc import Callable
from typing import Any

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Kernel = Callable[..., Any]


def last_axis_first(padding: Pairs) -> list[int]:
    return [cells for pair in reversed(padding) for cells in pair]
