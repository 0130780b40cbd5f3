"""Say which option would accept a mismatch, where the difference is of a known, harmless kind."""

from math import ceil, floor, log10

import numpy as np

from xbench.lowering.work import OUTPUT
from xbench.ops.base import Array
from xbench.verify.tolerance import relative_error
from xbench.workloads.code.check.baseline import Verdict
from xbench.workloads.code.results import is_output

# Two arrays count as equal within this relative error, once signs or order are undone.
_CLOSE = 1e-2
# A lower precision cannot explain a larger error than this.
_MAX_PRECISION_ERROR = 0.05
# Other values give other errors, so the suggested tolerance is this many times the error.
_TOLERANCE_MARGIN = 2
_MAX_LISTED = 6


def other_answer(verdict: Verdict) -> str | None:
    """Return a hint if the wrong outputs may be another valid answer, with other signs, other ties
    or another order."""
    wrong = {label: verdict.pairs.get(label) for label in verdict.wrong if is_output(label)}
    pairs = [pair for pair in wrong.values() if pair and pair[0].shape == pair[1].shape]
    if not pairs or len(pairs) < len(wrong):
        return None
    names = _agreeing(verdict)
    only_those = f", or compare the rest alone with --outputs {names}" if names else ""
    if all(_differs_in_signs(*pair) for pair in pairs):
        return (
            "Only the signs of whole vectors differ, as those of eigenvectors may. If either sign "
            f"is right, say so with --compare-by{only_those}"
        )
    if all(_differs_in_order(*pair) for pair in pairs):
        return (
            "It has the same values in another order, as ties or an unsorted result may. If any "
            f"order is right, say so with --compare-by{only_those}"
        )
    if all(_may_be_indices(array) for pair in pairs for array in pair):
        return (
            "Only integers differ, as indices do among ties in a top-k, sort or argmax. If any of "
            f"the tied ones is right, say so with --compare-by{only_those}"
        )
    return None


def other_outputs(verdict: Verdict) -> str | None:
    """Suggest --outputs if some outputs agree and others do not."""
    names = _agreeing(verdict)
    if names and any(map(is_output, verdict.wrong)):
        return f"The other outputs agree; to compare those alone, give --outputs {names}"
    return None


def _agreeing(verdict: Verdict) -> str | None:
    """List the outputs that agree, as --outputs takes them. Returns None for none or too many."""
    right = [label for label in verdict.pairs if is_output(label) and label not in verdict.wrong]
    names = ",".join(label.removeprefix(f"{OUTPUT} ") for label in right)
    return names if 0 < len(right) <= _MAX_LISTED else None


def _may_be_indices(array: Array) -> bool:
    return array.dtype.name in ("int32", "int64") and bool(np.all(array >= 0))


def _differs_in_signs(expected: Array, actual: Array) -> bool:
    """Return whether each row, or each column, is the expected one up to its sign or phase."""
    if expected.dtype.kind not in "fc" or expected.ndim < 2:
        return False
    for axis in (-2, -1):
        products = np.sum(actual * expected.conj(), axis, keepdims=True)
        signs = np.exp(1j * np.angle(products))
        is_flipped = expected.shape[axis] > 1 and np.abs(signs - 1).max() > _CLOSE**0.5
        if is_flipped and relative_error(actual, expected * signs) < _CLOSE:
            return True
    return False


def _differs_in_order(expected: Array, actual: Array) -> bool:
    """Return whether two arrays hold the same values along their last axis, in another order."""
    if expected.dtype.kind not in "fiu" or not expected.ndim:
        return False
    ordered = relative_error(np.sort(actual, -1), np.sort(expected, -1))
    return ordered < _CLOSE**2 * relative_error(actual, expected)


def tolerance_for(error: float | None) -> str | None:
    """Return a round percentage that covers `error`, if a lower precision can explain the error."""
    if not error or not error <= _MAX_PRECISION_ERROR:
        return None
    percent = 100 * _TOLERANCE_MARGIN * error
    unit = 10.0 ** floor(log10(percent))
    return f"{np.format_float_positional(ceil(percent / unit) * unit, 10, trim='-')}%"


def lower_precision(error: float | None) -> str | None:
    """Suggest a --tolerance, if `error` is small enough to come from a lower precision."""
    if not (tolerance := tolerance_for(error)):
        return None
    return f"If you mean a lower precision or an approximation, give --tolerance {tolerance}"


def with_hint(failure: str, hint: str | None) -> str:
    return f"{failure}. {hint}" if hint else failure
