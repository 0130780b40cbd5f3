"""Calls with dropout on. They must stray from the call without it as far as the baseline's do."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt
from statistics import fmean, variance

import numpy as np

from xbench.verify.tolerance import ZERO, difference_of, norm
from xbench.workloads.code.check.pairing import pair_results
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.results import Results, is_change, is_gradient, is_output

CALLS = 6
_SIGMAS, _SLACK = 6, 0.1
# Among so few values, one call can stray any number of times as far as the others.
_FEW_VALUES, _MOST_GROWTH = 256, 3

# How far one call's outputs and its gradients lie from those without dropout.
Strays = tuple[float, float]
_KINDS = ("outputs", "gradients")


def strays(observed: Results, calm: Results, rules: Rules) -> Strays:
    squares = [0.0, 0.0]
    for label, actual in pair_results(calm, observed, replace(rules, same=None)).observed.items():
        true = calm.arrays.get(label)
        if true is not None and true.shape == actual.shape and not is_change(label):
            known = np.isfinite(true)
            squares[is_gradient(label)] += norm(difference_of(actual[known], true[known])) ** 2
    return sqrt(squares[0]), sqrt(squares[1])


def unlike(calls: Sequence[Strays], baseline: Sequence[Strays]) -> str | None:
    for index, kind in enumerate(_KINDS):
        found, true = ([one[index] for one in side] for side in (calls, baseline))
        if not np.isfinite(true).all():
            continue
        if not np.isfinite(found).all():
            return f"with dropout on, its {kind} are not finite"
        if len(set(found)) == 1 and len(set(true)) == len(true):
            return f"its {kind} are the same on every call, where the baseline has dropout"
        spread = sqrt(variance(found) / len(found) + variance(true) / len(true))
        if abs(fmean(found) - fmean(true)) > _SIGMAS * spread + _SLACK * fmean(true) + ZERO:
            times = fmean(found) / max(fmean(true), ZERO)
            return f"dropout moves its {kind} {times:.2g} times as far as the baseline's"
    return None


def outlying(call: Strays, earlier: Sequence[Strays], calm: Results) -> str | None:
    """A later call, beside those that have passed."""
    few = sum(array.size for label, array in calm.arrays.items() if is_output(label)) < _FEW_VALUES
    for index, kind in enumerate(_KINDS):
        most = np.inf if few else _MOST_GROWTH * max(one[index] for one in earlier) + ZERO
        if not call[index] < most:
            return f"its {kind} lie further from the baseline's than dropout explains"
    return None
