"""Check calls with dropout on: it must move a contender's results as far as the baseline's."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt
from statistics import fmean, variance

import numpy as np

from xbench.verify.tolerance import ZERO, difference_of, norm
from xbench.workloads.code.check.pairing import pair_results
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.results import Results, is_change, is_gradient, is_output

# How many calls each side makes with dropout on.
CALLS = 6
# The two sides' mean distances may differ by this many standard errors, plus this share.
_SIGMAS = 6
_SLACK = 0.1
# With fewer output values than this, one call can lie any number of times as far as the others.
_FEW_VALUES = 256
# Otherwise a later call may lie this many times as far as the furthest earlier one.
_MAX_GROWTH = 3

# How far one call's outputs and its gradients lie from those without dropout.
DropoutDistances = tuple[float, float]
_KINDS = ("outputs", "gradients")


def dropout_distances(observed: Results, no_dropout: Results, rules: Rules) -> DropoutDistances:
    """Return the L2 distances of a call's outputs and gradients from those without dropout."""
    squares = [0.0, 0.0]
    for label, actual in pair_results(
        no_dropout, observed, replace(rules, same=None)
    ).observed.items():
        true = no_dropout.arrays.get(label)
        if true is not None and true.shape == actual.shape and not is_change(label):
            known = np.isfinite(true)
            kind = 1 if is_gradient(label) else 0
            squares[kind] += norm(difference_of(actual[known], true[known])) ** 2
    return sqrt(squares[0]), sqrt(squares[1])


def dropout_mismatch(
    calls: Sequence[DropoutDistances], baseline: Sequence[DropoutDistances]
) -> str | None:
    """Return a message if dropout acts differently on a contender's calls than on the
    baseline's."""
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


def outlier_mismatch(
    call: DropoutDistances, earlier: Sequence[DropoutDistances], no_dropout: Results
) -> str | None:
    """Return a message if a call lies much further from the results without dropout than the
    `earlier` calls, which have passed."""
    few = (
        sum(array.size for label, array in no_dropout.arrays.items() if is_output(label))
        < _FEW_VALUES
    )
    for index, kind in enumerate(_KINDS):
        most = np.inf if few else _MAX_GROWTH * max(one[index] for one in earlier) + ZERO
        if not call[index] < most:
            return f"its {kind} lie further from the baseline's than dropout explains"
    return None
