"""Functions that move normal values into an op's domain, where all frameworks must agree.

Frameworks may legitimately differ on the slope at a kink, and on which of two equal values
wins a tie. So seeded inputs avoid both.
"""

from math import log

import numpy as np

from xbench.ops.base import Array, Domain, Precision, Shape

_MARGIN = 0.125


def above(low: float) -> Domain:
    return lambda x, _: low + _MARGIN + np.abs(x)


def between(low: float, high: float) -> Domain:
    return lambda x, _: (low + high + (high - low) * 0.95 * x / np.hypot(1, x)) / 2


def not_zero(x: Array, precision: Precision) -> Array:
    return x + 1 if x.dtype.kind == "i" else np.asarray(x + np.copysign(_MARGIN, x))


def below_overflow(x: Array, precision: Precision) -> Array:
    """Limit x so that exp(x) and its gradient stay finite, and rounding x moves exp(x) by 2% at
    most."""
    most = min(log(precision.largest) - 5, 0.02 / precision.rounding)
    return np.asarray(most * np.tanh(x / most))


def away_from(*kinks: float | None) -> Domain:
    """Return a domain that keeps floats a small distance from each of these points."""

    def moved(x: Array, precision: Precision) -> Array:
        if x.dtype.kind != "f":
            return x
        for kink in kinks:
            if kink is not None:
                gap = max(4 * precision.rounding * abs(kink), 1e-4)
                x = np.where(np.abs(x - kink) < gap, kink + np.copysign(gap, x - kink), x)
        return x

    return moved


def unlike_the_other(position: int) -> Domain:
    """Return a domain in which two operands are never equal, as their last bits differ."""

    def marked(x: Array, precision: Precision) -> Array:
        if x.dtype.kind != "f":
            return x
        fraction, exponent = np.frexp(x.astype(np.float64))
        steps = np.floor(np.abs(fraction) / (2 * precision.rounding)) * 2 + position % 2
        return np.asarray(np.ldexp(np.copysign(steps * precision.rounding, x), exponent))

    return marked


def without_ties(axes: Shape, largest_first: bool = True) -> Domain:
    """Return a domain that keeps the order of values along `axes`, but spreads them apart.

    In a 16-bit dtype, only the first few thousand values in that order are distinct.
    """

    def spread(x: Array, precision: Precision) -> Array:
        if x.dtype.kind != "f":
            return x
        sign = 1 if largest_first else -1
        last = tuple(range(-len(axes), 0))
        moved = np.moveaxis(x, axes, last)
        rows = moved.reshape(*moved.shape[: -len(axes)], -1)
        ranks = np.argsort(np.argsort(-sign * rows))
        count = rows.shape[-1]
        if count * 4 * precision.rounding < 1:
            values = 1 - (2 * ranks + 0.5) / count
        else:
            values = (1 - 5 * precision.rounding) ** ranks
        values = sign * values * (1 + np.abs(rows[..., :1]))
        return np.asarray(np.moveaxis(values.reshape(moved.shape), last, axes))

    return spread


def near_one(factors: int) -> Domain:
    """Return a domain in which a product of `factors` values neither vanishes nor overflows."""
    return lambda x, _: np.copysign(np.exp(np.sin(3 * x) / factors**0.5), x)


def distinct_ids(axis: int, limit: int) -> Domain:
    """Return a domain with no repeated id along `axis`, as it is undefined which write wins."""

    def drawn(ids: Array, precision: Precision) -> Array:
        keys = np.random.RandomState(int(ids.sum()) % 2**32).random_sample(
            (*ids.shape[:axis], limit, *ids.shape[axis + 1 :])
        )
        return np.take(np.argsort(keys, axis), range(ids.shape[axis]), axis)

    return drawn
