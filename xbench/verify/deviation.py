"""Compare one tensor with its reference, as a whole and value by value."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from xbench.ops.base import Array
from xbench.verify.tolerance import ZERO, difference_of, distance, norm, relative_error

# The allowed error in standard deviations of rounding noise, for a whole tensor and for each value.
# The noise is estimated from few runs, so among millions of values its tails are long.
_WHOLE_SIGMAS = 2.0
_EACH_SIGMAS = 10.0


@dataclass(frozen=True)
class Limit:
    """The error that one tensor is allowed, before any allowance for rounding noise."""

    # The allowed relative L2 error of the whole tensor.
    share: float
    # The smallest root mean square to assume, as a tensor may have cancelled by chance.
    least_size: float = 0.0
    # One value may be this many times as far off.
    each: float = 3.0
    # A tensor no larger than this has cancelled to zero, so its errors count as absolute.
    zero: float = ZERO


def deviation(
    label: str, actual: Array, expected: Array, limit: Limit, noise: Array | None = None
) -> str | None:
    """Return a message that says where `actual` exceeds the limit, or None if it passes. `noise` is
    the standard deviation of each value in a correct result."""
    found = distance(actual, expected)
    # The zeros of a sparse gradient say nothing about the size of its other values.
    count = max(found.nonzero, 1)
    size = max(found.expected_norm / sqrt(count), limit.least_size)
    least = limit.share * (size if size > limit.zero else 1.0) / sqrt(2)
    # Beside an infinite size, any error would look small.
    if (
        found.error_norm <= least * sqrt(count) < np.inf
        and found.largest_error <= limit.each * least
    ):
        return None
    with np.errstate(all="ignore"):
        errors = np.asarray(np.abs(difference_of(actual, expected)))
        # Errors are rescaled, as the squares of large values would overflow.
        unit = least if 1 < least < np.inf else 1.0
        errors /= unit
        rounding = (least / unit) ** 2 + np.square(limit.share / unit * np.abs(expected)) / 2
        spread = 0.0 if noise is None else np.square(noise / unit)
        whole = np.asarray(errors / np.sqrt(rounding + _WHOLE_SIGMAS**2 * spread))
        each = np.asarray(errors / np.sqrt(limit.each**2 * rounding + _EACH_SIGMAS**2 * spread))
    # In a small tensor one unlucky value is most of the whole.
    outlier = 0.0 if noise is None else (_EACH_SIGMAS / _WHOLE_SIGMAS) ** 2
    if norm(whole) ** 2 <= count + outlier and each.max() <= 1:
        return None
    index = np.unravel_index(np.argmax(np.nan_to_num(whole, nan=np.inf)), whole.shape)
    error = relative_error(actual, expected, limit.least_size, limit.zero)
    how = (
        f"off by {error:.2g} (relative L2 error)"
        if np.isfinite(error)
        else _not_finite(actual[index])
    )
    return f"{label} is {how}: {wrong_value(index, actual[index], expected[index])}"


def _not_finite(value: complex) -> str:
    return "finite where it should not be" if np.isfinite(value) else "not finite"


def first_difference(
    label: str, actual: Array, expected: Array, ignored: Array | bool = False
) -> str | None:
    """Return a message about the first unequal value outside the `ignored` places, or None. This is
    the check for ids and masks, which must be equal."""
    wrong = np.asarray((actual != expected) & np.logical_not(ignored))
    if not wrong.any():
        return None
    index = np.unravel_index(np.argmax(wrong), wrong.shape)
    value = wrong_value(index, actual[index], expected[index])
    return f"{label} differs in {int(wrong.sum()):,} of {wrong.size:,} values: {value}"


def wrong_value(index: tuple[np.intp, ...], actual: float, expected: float) -> str:
    """Format the index, the actual value and the expected value for a mismatch message."""
    place = f"at {list(map(int, index))} " if index else ""
    return f"{place}it is {_number(actual)}, not {_number(expected)}"


def _number(value: float) -> str:
    plain = np.asarray(value).item()
    return str(int(plain)) if isinstance(plain, int) else f"{plain:.7g}"
