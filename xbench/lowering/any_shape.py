"""Generate one function that serves all the shapes of a `vary`, as a user would write it.

The functions for the single shapes differ only in literal sizes. Each such size is replaced by an
expression that reads the size from a tensor in scope.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from math import prod
from typing import Any

from xbench.lowering.case import Case
from xbench.lowering.codegen import CallSite, Code, Sizes

# Other keywords, such as a padding, choose how a kernel computes, and must be plain numbers.
_SIZE_KEYWORDS = ("output_shape", "input_shapes", "stop")


class _NoExpression(Exception):
    """Raised when a size that varies cannot be computed from the shape of any tensor in scope."""

    pass


def common_code(cases: Sequence[Case], generate: Callable[[Case, Sizes], Code]) -> Code | None:
    """Return generated code that fits the shapes of all the cases, or None if there is none."""
    codes = [generate(case, {}) for case in cases]
    if len({len(code.sites) for code in codes}) > 1:
        return None
    try:
        sizes = {
            (number, key): _expression(values, sites)
            for number, sites in enumerate(zip(*(code.sites for code in codes), strict=True))
            for key in _SIZE_KEYWORDS
            if len(set(values := [site.literals.get(key) for site in sites])) > 1
        }
    except _NoExpression:
        return None
    codes = [generate(case, sizes) for case in cases] if sizes else codes
    return codes[0] if len({code.source for code in codes}) == 1 else None


def _expression(values: Sequence[Any], sites: Sequence[CallSite]) -> str:
    """Return source code that evaluates to `values[i]` at the call site `sites[i]`, for each i."""
    if len(set(values)) == 1:
        return repr(values[0])
    if all(isinstance(value, tuple) and len(value) == len(values[0]) for value in values):
        parts = (_expression(part, sites) for part in zip(*values, strict=True))
        return f"({', '.join(parts)},)"
    if not all(isinstance(value, int) for value in values):
        raise _NoExpression
    fits = [
        fit for text, sizes in _available_sizes(sites) if (fit := _linear_fit(values, text, sizes))
    ]
    if not fits:
        raise _NoExpression
    return min(fits, key=lambda fit: fit[0])[1]


def _available_sizes(sites: Sequence[CallSite]) -> Iterator[tuple[str, list[int]]]:
    """Yield an expression, and its value in each shape, for every tensor axis that varies and for
    every product of one tensor's varying axes."""
    for symbol, first in sites[0].shapes.items():
        shapes = [site.shapes.get(symbol, ()) for site in sites]
        if any(len(shape) != len(first) for shape in shapes):
            continue
        changing = [a for a in range(len(first)) if any(s[a] != first[a] for s in shapes)]
        for count in range(1, len(changing) + 1):
            for axes in combinations(changing, count):
                text = " * ".join(f"size_of({symbol}, {axis})" for axis in axes)
                yield text, [prod(shape[axis] for axis in axes) for shape in shapes]


def _linear_fit(values: Sequence[int], text: str, sizes: Sequence[int]) -> tuple[int, str] | None:
    """Write `values` as a linear function of `sizes`, whose expression is `text`.

    Return a rank (lower is simpler) and the new expression, or None if no such function fits.
    """
    pairs = list(zip(values, sizes, strict=True))
    (value, size), (last_value, last_size) = min(pairs), max(pairs)
    if all(v == s for v, s in pairs):
        return 0, text
    if all(v * (size // value) == s for v, s in pairs):
        return 1, f"{text} // {size // value}"
    factor = (last_value - value) // (last_size - size or 1)
    rest = value - factor * size
    if all(v == factor * s + rest for v, s in pairs):
        if rest:
            return 2, f"{text} * {factor} + {rest}"
        return 1, f"{text} * {factor}"
    return None
