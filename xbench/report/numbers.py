"""Numbers as text, with only the digits that the noise supports."""

import re
from collections.abc import Sequence
from math import floor, log10

from xbench.stats.intervals import Estimate

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_FEWEST_DIGITS, _MOST_DIGITS = 2, 4
_WIDEST = 20
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text from a file or a framework, with nothing that a terminal would act on."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def rounded(value: float, digits: int) -> str:
    if not value:
        return "0"
    value = float(f"{value:.{digits}g}")
    if not 1e-5 < abs(value) < 1e7:
        return f"{value:.{digits}g}"
    return f"{value:.{max(digits - 1 - floor(log10(abs(value))), 0)}f}"


def digits_of(estimate: Estimate) -> int:
    """Down to the first digit that is uncertain."""
    if estimate.high is None or estimate.low is None:
        return _FEWEST_DIGITS
    half = (estimate.high - estimate.low) / 2
    digits = floor(log10(estimate.value)) - floor(log10(half)) + 1 if half > 0 else _MOST_DIGITS
    return min(max(digits, _FEWEST_DIGITS), _MOST_DIGITS)


def _scaled(value: float, digits: int, units: Sequence[tuple[float, str]]) -> str:
    value = float(f"{value:.{digits}g}")
    size, unit = next((pair for pair in units if abs(value) >= pair[0]), units[-1])
    return f"{rounded(value / size, digits)} {unit}"


def duration(seconds: float | Estimate) -> str:
    if isinstance(seconds, Estimate):
        return _scaled(seconds.value, digits_of(seconds), _TIME_UNITS)
    return _scaled(seconds, _FEWEST_DIGITS, _TIME_UNITS) if seconds else "0 s"


def quantity(value: float, unit: str = "", digits: int = _FEWEST_DIGITS) -> str:
    return (_scaled(value, digits, _PREFIXES) + unit).rstrip()


def ratio_value(ratio: Estimate) -> str:
    return rounded(ratio.value, digits_of(ratio))


def _apart_from_one(bound: float, digits: int) -> str:
    """Which side of 1 a bound lies on decides the verdict, so rounding must not hide it."""
    while float(text := rounded(bound, digits)) == 1 != bound and digits < _MOST_DIGITS:
        digits += 1
    return text


def ratio_bounds(ratio: Estimate) -> tuple[str, str] | None:
    if ratio.low is None or ratio.high is None:
        return None
    # The bounds end on the same decimal place as the value, where that leaves them two digits.
    place = floor(log10(ratio.value)) - digits_of(ratio)
    low, high = (
        _apart_from_one(bound, min(max(floor(log10(bound)) - place, _FEWEST_DIGITS), _MOST_DIGITS))
        for bound in (ratio.low, ratio.high)
    )
    return low, high


def says_nothing(ratio: Estimate) -> bool:
    """Whether its interval is so wide, on both sides of 1, that its digits would mislead."""
    low, high = ratio.low, ratio.high
    return low is not None and high is not None and low <= 1 <= high and high > _WIDEST * low


def ratio_text(ratio: Estimate) -> str:
    if says_nothing(ratio):
        return "unclear"
    bounds = ratio_bounds(ratio)
    return ratio_value(ratio) + (f" ({bounds[0]}–{bounds[1]})" if bounds else "")


def calls_text(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f} call{'s' * (count > 1)}"


def error_text(error: float) -> str:
    """A relative error. One that is only rounding would have too many zeros as a percentage."""
    if not error:
        return "0"
    return f"{rounded(100 * error, 2)}%" if error >= 1e-4 else f"{error:.1e}"


def shape_text(shape: Sequence[int]) -> str:
    """Without the batch."""
    return "×".join(map(str, shape[1:]))
