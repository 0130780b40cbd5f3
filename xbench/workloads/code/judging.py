"""Hold a contender's results against the baseline's, with limits that follow the case.

The baseline is a black box, so its conditioning is found by experiment: it runs on values that
are moved a little, in opposite pairs. Half the difference of a pair is the smooth part, which
scales with the move. Their mean shows what does not scale: its own rounding, and kinks crossed.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt

import numpy as np

from xbench.graph.dtypes import compute_dtype, largest, rounding
from xbench.lowering.work import gradient_label
from xbench.ops.base import Array
from xbench.plugin.adapter import Unsupported
from xbench.verify.deviation import Limit, deviation
from xbench.verify.oracle import Observation
from xbench.verify.tolerance import (
    HOPELESS,
    SUM_NOISE,
    ZERO,
    Outcome,
    relative_error,
    rms,
    tolerance,
)
from xbench.workloads.code.trial import Trial

NAME = "baseline"
_PAIRS = 3
# Far more than an honest result moves, so that every kink which that may cross is crossed.
_LEAST_NUDGE = 1e-5
_ROUNDINGS = 4
# Code keeps float32 constants and tables, whatever dtype it runs in.
_LEAST_SHARE, _STRICT_SHARE = 1e-6, 1e-5
# Outputs this close were computed in float64 throughout, where no kink is crossed.
_PURE = 1e-9
# A gradient below this share of the largest has cancelled, as a bias before a batch norm does.
_NEGLIGIBLE = 1e-2


def is_gradient(label: str) -> bool:
    return label.startswith(gradient_label(""))


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    # What is wrong with each tensor that is.
    wrong: Mapping[str, str] = field(default_factory=dict)
    # The baseline gives NaN in some places, which were left out.
    partial: bool = False
    # The gradients among them that it lacks.
    absent: frozenset[str] = frozenset()


class Reference:
    def __init__(self, run: Callable[[Trial], Observation], trial: Trial, rounds_in: str) -> None:
        """`trial` is the baseline's, at its widest. It also runs in `rounds_in`, or near it."""
        self._run, self._trial, self._rounds_in = run, trial, rounds_in

    @cached_property
    def tensors(self) -> Observation:
        return self._run(self._trial)

    @property
    def _nudge(self) -> float:
        return max(_LEAST_NUDGE, 2 * rounding(self._rounds_in))

    def _nudged(self, seed: int, sign: int) -> Observation:
        trial = self._trial.but(nudge=sign * self._nudge, nudge_seed=seed)
        with suppress(Unsupported):
            return self._run(trial.but(precision=self._rounds_in, tentative=True))
        return self._run(trial)

    @cached_property
    def _moves(self) -> dict[str, tuple[Array, Array]]:
        """For each value: its slope, and what does not scale."""
        sums = {label: (np.zeros(()), np.zeros(())) for label in self.tensors}
        for seed in range(_PAIRS):
            up, down = self._nudged(seed, 1), self._nudged(seed, -1)
            for label, true in self.tensors.items():
                a, b = (np.asarray(one.get(label, 0.0), np.float64) for one in (up, down))
                slope, rest = (a - b) / (2 * self._nudge), (a + b) / 2 - true
                sums[label] = sums[label][0] + slope**2, sums[label][1] + rest**2
        return {label: (np.sqrt(a / _PAIRS), np.sqrt(b / _PAIRS)) for label, (a, b) in sums.items()}

    def _noise(self, label: str, limit: Limit, step: float, kinks: bool) -> Array:
        """Infinite where the baseline itself overflows in that dtype."""
        true = self.tensors[label]
        slope, rest = self._moves[label]
        moved = np.hypot(_ROUNDINGS * step * slope, 2 * rest * kinks)
        finite = np.isfinite(moved)
        # A value's own runs may be calm by chance.
        shared = float(np.median(moved[finite])) if finite.any() else 0.0
        if is_gradient(label):
            terms = max(array.size for array in self.tensors.values() if array is not true)
            size = max(rms(np.nan_to_num(true, posinf=0, neginf=0)), limit.least_size)
            shared += step * SUM_NOISE * sqrt(terms // max(true.size, 1)) * size
        return np.where(finite, np.maximum(moved, shared), np.inf)

    def judge(
        self, observed: Observation, tf32: bool, strict: bool = False, proven: bool = False
    ) -> Verdict:
        """`strict` is for seeded weights, and `proven` for code that has passed on them."""
        with np.errstate(all="ignore"):
            return self._judge(observed, tf32, strict, proven)

    def _judge(self, observed: Observation, tf32: bool, strict: bool, proven: bool) -> Verdict:
        wrong, errors, doubt, partial = {}, dict[str, float](), None, False
        dtype, wide = self._rounds_in, self._trial.draw == "wide"
        step = max(rounding(dtype, tf32), rounding("float32"))
        for label, actual, true, limit in self._pairs(observed, tf32, strict):
            known = np.abs(true) < largest(dtype)
            if not wide:
                known |= np.isinf(true) & (actual != true)
                partial |= bool(np.isnan(true).any())
                if true.size and not known.any() and not np.isinf(true).all():
                    doubt = f"the baseline's {label} is not finite on these inputs; give --data"
            actual, true = (actual, true) if known.all() else _only(known, actual, true)
            errors[label] = relative_error(actual, true, limit.least_size)
            if not true.size or not (found := deviation(label, actual, true, limit)):
                continue
            if label in self.tensors:
                pure = all(e < _PURE for name, e in errors.items() if not is_gradient(name))
                noise = self._noise(label, limit, step, kinks=not (pure and dtype == "float64"))
                if not (fits := np.isfinite(noise) | ~known).all() and not wide:
                    doubt = f"the baseline's {label} does not fit {compute_dtype(dtype)}"
                actual, true, noise = _only(fits & known, actual, true, noise)
                found = deviation(label, actual, true, limit, noise)
            if found:
                wrong[label] = found
            elif errors[label] > HOPELESS and not (proven or wide):
                doubt = (
                    f"too ill-conditioned to check: rounding in {compute_dtype(dtype)} can change "
                    f"all of {label}; use a wider dtype"
                )
        worst = max(errors.values(), default=0.0)
        failure = next(iter(wrong.values()), None)
        finite = np.isfinite(list(errors.values())).all()
        outcome = Outcome(NAME, worst if finite else None, failure, doubt)
        absent = frozenset(label for label in wrong if not np.any(observed.get(label, 0)))
        return Verdict(outcome, wrong, partial, absent)

    def _pairs(
        self, observed: Observation, tf32: bool, strict: bool
    ) -> Iterator[tuple[str, Array, Array, Limit]]:
        """A gradient that one side lacks is zero there."""
        dtype, tensors = self._rounds_in, self.tensors
        share = max(tolerance(dtype, tf32), _STRICT_SHARE if strict else _LEAST_SHARE)
        of_output = _STRICT_SHARE if strict and share <= tolerance("float32") else share
        sizes = [rms(np.nan_to_num(a)) for label, a in tensors.items() if is_gradient(label)]
        for label in {**tensors, **observed}:
            # Where a softmax saturates, rounding is all that is left of a gradient.
            if is_gradient(label) and self._trial.draw == "wide" and dtype != "float64":
                continue
            zeros = np.zeros(
                ()
                if label in tensors and label in observed
                else {**observed, **tensors}[label].shape
            )
            actual, true = observed.get(label, zeros), tensors.get(label, zeros)
            limit = Limit(share, _NEGLIGIBLE * max(sizes, default=0.0))
            if not is_gradient(label):
                limit = Limit(of_output if true.dtype.kind == "f" else ZERO)
            yield label, actual, np.asarray(true, np.float64), limit


def _only(chosen: Array, *arrays: Array) -> list[Array]:
    return [np.where(chosen, array, 0.0) for array in arrays]
