"""One function for all shapes of a `vary`, as a user would write it.

The functions of the single shapes differ only in sizes. Each such size is replaced by an
expression that reads it from a tensor at hand.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from math import prod
from typing import Any

from xbench.lowering.case import Case
from xbench.lowering.codegen import CallSite, Code, Sizes

# Other keywords, such as a padding, choose how a kernel computes, and must be plain numbers.
_OF_SIZES = ("output_shape", "input_shapes", "stop")


class _NoExpression(Exception):
    pass


def common_code(cases: Sequence[Case], generate: Callable[[Case, Sizes], Code]) -> Code | None:
    """None if no one function fits all cases."""
    codes = [generate(case, {}) for case in cases]
    if len({len(code.sites) for code in codes}) > 1:
        return None
    try:
        sizes = {
            (number, key): _expression(values, sites)
            for number, sites in enumerate(zip(*(code.sites for code in codes), strict=True))
            for key in _OF_SIZES
            if len(set(values := [site.literals.get(key) for site in sites])) > 1
        }
    except _NoExpression:
        return None
    codes = [generate(case, sizes) for case in cases] if sizes else codes
    return codes[0] if len({code.source for code in codes}) == 1 else None


def _expression(values: Sequence[Any], sites: Sequence[CallSite]) -> str:
    if len(set(values)) == 1:
        return repr(values[0])
    if all(isinstance(value, tuple) and len(value) == len(values[0]) for value in values):
        parts = (_expression(part, sites) for part in zip(*values, strict=True))
        return f"({', '.join(parts)},)"
    if not all(isinstance(value, int) for value in values):
        raise _NoExpression
    fits = [fit for text, sizes in _sizes_at_hand(sites) if (fit := _linear(values, text, sizes))]
    if not fits:
        raise _NoExpression
    return min(fits, key=lambda fit: fit[0])[1]


def _sizes_at_hand(sites: Sequence[CallSite]) -> Iterator[tuple[str, list[int]]]:
    """Each axis that changes, and each product of a tensor's axes that do."""
    for symbol, first in sites[0].shapes.items():
        shapes = [site.shapes.get(symbol, ()) for site in sites]
        if any(len(shape) != len(first) for shape in shapes):
            continue
        changing = [a for a in range(len(first)) if any(s[a] != first[a] for s in shapes)]
        for count in range(1, len(changing) + 1):
            for axes in combinations(changing, count):
                text = " * ".join(f"size_of({symbol}, {axis})" for axis in axes)
                yield text, [prod(shape[axis] for axis in axes) for shape in shapes]


def _linear(values: Sequence[int], text: str, sizes: Sequence[int]) -> tuple[int, str] | None:
    """The values as a function of the sizes, after how far-fetched that function is."""
    pairs = list(zip(values, sizes, strict=True))
    (value, size), (last_value, last_size) = min(pairs), max(pairs)
    if all(v == s for v, s in pairs):
        return 0, text
    if all(v * (size // value) == s for v, s in pairs):
        return 1, f"{text} // {size // value}"
    factor = (last_value - value) // (last_size - size or 1)
    rest = value - factor * size
    if all(v == factor * s + rest for v, s in pairs):
        return 1 + bool(rest), f"{text} * {factor}" + f" + {rest}" * bool(rest)
    return None
