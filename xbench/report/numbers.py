"""Format numbers as text, with only the digits that the noise supports."""

import re
from collections.abc import Sequence
from math import floor, log10

from xbench.stats.intervals import Estimate

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_MIN_DIGITS = 2
_MAX_DIGITS = 4
# An interval around 1 whose bounds differ by more than this factor is not shown.
_MAX_INTERVAL_FACTOR = 20
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape the control characters in untrusted text, so that a terminal does not act on them."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def rounded(value: float, digits: int) -> str:
    """Format a number to `digits` significant digits, with an exponent only at extreme sizes."""
    if not value:
        return "0"
    value = float(f"{value:.{digits}g}")
    if not 1e-5 < abs(value) < 1e7:
        return f"{value:.{digits}g}"
    return f"{value:.{max(digits - 1 - floor(log10(abs(value))), 0)}f}"


def digits_of(estimate: Estimate) -> int:
    """Return how many significant digits to show: down to the first uncertain one, from 2 to 4."""
    if estimate.high is None or estimate.low is None:
        return _MIN_DIGITS
    half = (estimate.high - estimate.low) / 2
    digits = floor(log10(estimate.value)) - floor(log10(half)) + 1 if half > 0 else _MAX_DIGITS
    return min(max(digits, _MIN_DIGITS), _MAX_DIGITS)


def _scaled(value: float, digits: int, units: Sequence[tuple[float, str]]) -> str:
    value = float(f"{value:.{digits}g}")
    size, unit = next((pair for pair in units if abs(value) >= pair[0]), units[-1])
    return f"{rounded(value / size, digits)} {unit}"


def duration(seconds: float | Estimate) -> str:
    if isinstance(seconds, Estimate):
        return _scaled(seconds.value, digits_of(seconds), _TIME_UNITS)
    return _scaled(seconds, _MIN_DIGITS, _TIME_UNITS) if seconds else "0 s"


def quantity(value: float, unit: str = "", digits: int = _MIN_DIGITS) -> str:
    """Format a number with an SI prefix and a unit, such as "1.2 MB"."""
    return (_scaled(value, digits, _PREFIXES) + unit).rstrip()


def ratio_value(ratio: Estimate) -> str:
    return rounded(ratio.value, digits_of(ratio))


def _apart_from_one(bound: float, digits: int) -> str:
    """Format a ratio's bound with extra digits if it would round to 1, since the side of 1 that it
    lies on decides the verdict."""
    text = rounded(bound, digits)
    while float(text) == 1 and bound != 1 and digits < _MAX_DIGITS:
        digits += 1
        text = rounded(bound, digits)
    return text


def ratio_bounds(ratio: Estimate) -> tuple[str, str] | None:
    """Format the low and the high bound of a ratio, or return None if it has no interval."""
    if ratio.low is None or ratio.high is None:
        return None
    # The bounds end on the same decimal place as the value, where that leaves them two digits.
    place = floor(log10(ratio.value)) - digits_of(ratio)
    low, high = (
        _apart_from_one(bound, min(max(floor(log10(bound)) - place, _MIN_DIGITS), _MAX_DIGITS))
        for bound in (ratio.low, ratio.high)
    )
    return low, high


def is_uninformative(ratio: Estimate) -> bool:
    """Return whether a ratio's interval includes 1 and is so wide that its digits would mislead."""
    low, high = ratio.low, ratio.high
    return (
        low is not None
        and high is not None
        and low <= 1 <= high
        and high > _MAX_INTERVAL_FACTOR * low
    )


def ratio_text(ratio: Estimate) -> str:
    """Format a ratio as "1.7 (1.6–1.8)", or as "unclear" if its interval is too wide to use."""
    if is_uninformative(ratio):
        return "unclear"
    bounds = ratio_bounds(ratio)
    return ratio_value(ratio) + (f" ({bounds[0]}–{bounds[1]})" if bounds else "")


def calls_text(count: float) -> str:
    """Format a number of calls to two significant digits, such as "1,200 calls"."""
    two_digits = float(f"{count:.2g}")
    noun = "calls" if count > 1 else "call"
    return f"{two_digits:,.0f} {noun}"


def error_text(error: float) -> str:
    """Format a relative error as a percentage, or with an exponent if it is below 0.01%."""
    if not error:
        return "0"
    return f"{rounded(100 * error, 2)}%" if error >= 1e-4 else f"{error:.1e}"


def shape_text(shape: Sequence[int]) -> str:
    """Format a shape without its batch axis, such as "32×18×18"."""
    return "×".join(map(str, shape[1:]))
