"""Use the baseline's results as the expected values for a contender.

The baseline is a black box, so its conditioning is found by experiment: it runs on slightly
perturbed values, in opposite pairs. Half the difference of a pair is the smooth part, which scales
with the perturbation. The pair's mean shows what does not scale: rounding, and crossed kinks.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt

import numpy as np

from xbench.errors import Unsupported
from xbench.graph.dtypes import compute_dtype, item_bytes, largest, rounding
from xbench.lowering.work import OUTPUT
from xbench.ops.base import Array
from xbench.verify.deviation import Limit
from xbench.verify.oracle import IllConditioned, Observation, Oracle, OracleComparison, compare
from xbench.verify.tolerance import SUM_NOISE, ZERO, Outcome, rms, tolerance, wide
from xbench.workloads.code.check.pairing import pair_results
from xbench.workloads.code.check.rules import Rules, user_says_same
from xbench.workloads.code.dtypes import real_dtype
from xbench.workloads.code.results import Results, before_label, is_change, is_gradient, is_output
from xbench.workloads.code.trial import Trial

# How many opposite pairs of perturbed runs estimate the baseline's conditioning.
_PERTURBED_PAIRS = 3
# This is far more than rounding moves a value, so it crosses every kink that rounding could.
_MIN_PERTURBATION = 1e-5
_ROUNDINGS = 4
# Code keeps float32 constants and tables, whatever dtype it runs in.
_MIN_TOLERANCE = 1e-6
# On seeded weights, this is the tolerance for outputs, and the least for any other tensor.
_STRICT_TOLERANCE = 1e-5
# Outputs this close were computed in float64 throughout, where no kink is crossed.
_PURE_FLOAT64_ERROR = 1e-9
# A gradient below this share of the largest has cancelled, as a bias before a batch norm does.
_NEGLIGIBLE_GRADIENT = 1e-2
# Values this large may be a mask's fill, beside which all errors look small.
_MASK_FILL = 1e4
# Rounding may decide this share of a tensor of integers, as near ties do in an argmax.
_MAX_UNDECIDED_SHARE = 0.01
# Below this, float32 is about to lose digits.
_SMALLEST_FLOAT32 = 1e-30
# The frameworks' names for a norm's running variance.
_VARIANCE_NAMES = ("running_var", "moving_variance", "var")


@dataclass(frozen=True)
class Verdict:
    """The result of comparing one call of a contender with the baseline's, with the values."""

    comparison: OracleComparison
    check: str
    # The baseline's values and the contender's, by label.
    pairs: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)
    # The baseline gives NaN in some places, which were left out.
    partial: bool = False

    @property
    def wrong(self) -> Mapping[str, str]:
        return self.comparison.wrong

    @property
    def outcome(self) -> Outcome:
        return self.comparison.outcome(self.check)


class BaselineOracle:
    """The baseline's results for one way of calling it, against which contenders are compared. The
    baseline runs lazily, only as often as a comparison needs."""

    def __init__(self, run: Callable[[Trial], Results], trial: Trial, compared_dtype: str) -> None:
        """Take a function that runs the baseline, and the baseline's `trial` in its widest dtype.
        `compared_dtype` is the dtype whose rounding the compared results are allowed."""
        self._run, self.trial, self.compared_dtype = run, trial, compared_dtype

    @cached_property
    def widest(self) -> Results:
        """The baseline's results in the widest dtype that it runs in."""
        return self._run(self.trial)

    @cached_property
    def in_own_dtype(self) -> Results:
        """The baseline's results in its own dtype if the contender has that dtype too, and
        otherwise in its widest."""
        if self.compared_dtype == self.trial.own_dtype != self.trial.precision:
            return self._run(self.trial.but(precision=self.compared_dtype))
        return self.widest

    @property
    def _perturbation(self) -> float:
        """The relative size of the perturbations that measure the baseline's conditioning."""
        return max(_MIN_PERTURBATION, 2 * rounding(self.compared_dtype))

    def _run_perturbed(self, seed: int, sign: int) -> Observation:
        """Run the baseline on perturbed values. The result is empty if it cannot run on them."""
        trial = self.trial.but(nudge=sign * self._perturbation, nudge_seed=seed, tentative=True)
        for precision in dict.fromkeys((self.compared_dtype, trial.precision)):
            with suppress(Unsupported):
                return self._run(trial.but(precision=precision)).arrays
        return {}

    @cached_property
    def sensitivity(self) -> dict[str, tuple[Array, Array]]:
        """How each of the baseline's values responds to perturbed operands, by label: its slope,
        and the remainder that does not scale with the perturbation."""
        arrays = self.widest.arrays
        sums = {
            label: (np.zeros(array.shape), np.zeros(array.shape)) for label, array in arrays.items()
        }
        for seed in range(_PERTURBED_PAIRS):
            both = self._run_perturbed(seed, 1), self._run_perturbed(seed, -1)
            for label, true in arrays.items():
                if any(label not in one or one[label].shape != true.shape for one in both):
                    continue
                up, down = (wide(one[label]) for one in both)
                slope = np.abs(up - down) / (2 * self._perturbation)
                rest = np.abs((up + down) / 2 - true)
                sums[label] = sums[label][0] + slope**2, sums[label][1] + rest**2
        return {
            label: (np.sqrt(a / _PERTURBED_PAIRS), np.sqrt(b / _PERTURBED_PAIRS))
            for label, (a, b) in sums.items()
        }

    def judge(
        self,
        observed: Results,
        rules: Rules,
        tf32: bool,
        strict: bool = False,
        proven: bool = False,
    ) -> Verdict:
        """Compare a contender's results with the baseline's, allowing for noise if they differ.

        `strict` selects the limits for seeded weights. `proven` says that the code has already
        passed in a wider dtype, so ill-conditioning is no reason for doubt.
        """
        with np.errstate(all="ignore"):
            verdict = self._compare(
                self.in_own_dtype, observed, rules, tf32, strict, with_noise=False
            )
            if verdict.wrong or verdict.comparison.doubt:
                verdict = self._compare(self.widest, observed, rules, tf32, strict, with_noise=True)
        found = verdict.comparison
        if self.trial.draw == "wide" or (proven and isinstance(found.doubt, IllConditioned)):
            found.doubt = None
        if rules.same:
            self._ask_user(rules.same, observed, found)
        return verdict

    def _compare(
        self,
        expected: Results,
        observed: Results,
        rules: Rules,
        tf32: bool,
        strict: bool,
        with_noise: bool,
    ) -> Verdict:
        """Pair the observed tensors with the expected ones, and compare them once."""
        pairing = pair_results(expected, observed, rules)
        oracle = _PairedOracle(
            self, expected, rules, tf32, strict, with_noise and not pairing.wrong
        )
        found = compare(oracle, pairing.observed, oracle.limit, tf32)
        found.doubt = oracle.doubt or found.doubt
        if rules.tolerance:
            _accept_within(rules.tolerance, found, oracle.seen, self.trial.draw == "wide")
        # What the call changed comes after its outputs, which tell the user more.
        differing = {
            label: text + pairing.advice.get(label, "") for label, text in found.wrong.items()
        }
        wrong = {**pairing.wrong, **differing}
        found.wrong = dict(sorted(wrong.items(), key=lambda item: not is_output(item[0])))
        return Verdict(found, rules.check, oracle.seen, oracle.partial)

    def _ask_user(
        self, same: Callable[..., object], observed: Results, found: OracleComparison
    ) -> None:
        """Let the user's --compare-by function judge the outputs, and update `found`."""
        if not user_says_same(same, self.in_own_dtype, observed):
            found.wrong = {OUTPUT: "--compare-by says that its output is not the baseline's"}
        elif found.wrong and all(map(is_gradient, found.wrong)):
            found.doubt = (
                f"{next(iter(found.wrong.values()))}. --compare-by cannot judge gradients, which "
                "differ when the outputs do"
            )
            found.wrong = {}


def _accept_within(
    share: float, found: OracleComparison, pairs: Mapping[str, tuple[Array, Array]], is_wide: bool
) -> None:
    """Remove from `found` the mismatches that lie within the user's --tolerance. Integers count by
    the share that differ. On wide inputs, finite results are enough."""
    for label in list(found.wrong):
        expected, actual = pairs[label]
        if expected.shape != actual.shape:
            continue
        error = found.errors.setdefault(label, float(np.mean(expected != actual)))
        if error <= share or (is_wide and np.isfinite(error)):
            del found.wrong[label]
        else:
            found.wrong[label] += f", beyond the tolerance of {share * 100:g}%"


class _PairedOracle(Oracle):
    """The expected values, limits and noise for one comparison of a contender with the baseline."""

    def __init__(
        self,
        reference: BaselineOracle,
        expected: Results,
        rules: Rules,
        tf32: bool,
        strict: bool,
        with_noise: bool,
    ) -> None:
        """If `with_noise`, rerun the baseline to estimate noise. Otherwise only limits count."""
        self.dtype = reference.compared_dtype
        self._reference, self._expected = reference, expected
        self._rules, self._tf32, self._strict, self._with_noise = rules, tf32, strict, with_noise
        self._trial = reference.trial
        structure = expected.structure
        nodes = [
            *structure.output.leaves(),
            *structure.arguments.values(),
            *structure.state.values(),
        ]
        self._dtypes = {node.label: node.dtype for node in nodes if node.kind == "array"}
        # The expected and the actual values of each tensor that has been compared, by label.
        self.seen: dict[str, tuple[Array, Array]] = {}
        self.doubt: str | None = None
        self.partial = False

    def pairs(self, observed: Observation) -> Iterator[tuple[str, Array, Array]]:
        for label, actual in observed.items():
            # Where a softmax saturates, rounding is all that is left of a gradient.
            if is_gradient(label) and self._trial.draw == "wide" and self.dtype != "float64":
                continue
            expected = self._expected.arrays.get(label)
            expected = np.zeros_like(actual) if expected is None else expected
            if actual.shape == expected.shape and expected.dtype.kind in "fc":
                actual, expected = self._comparable(label, actual, wide(expected))
            self.seen[label] = expected, actual
            yield label, actual, expected

    def _comparable(self, label: str, actual: Array, expected: Array) -> tuple[Array, Array]:
        """Return both arrays with zeros in the places that should not count, such as equal
        infinities and mask fills. A running variance is converted to the contender's convention."""
        left_out = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        left_out &= ~np.isfinite(expected)
        beyond = ~(np.abs(expected) < largest(self._dtype_of(label)))
        if self._trial.draw == "wide":
            left_out |= beyond
        else:
            left_out |= beyond & np.isfinite(expected) & ~np.isfinite(actual)
            # The user never chose seeded inputs, so the code need not be defined on them.
            if any(one.origin == "seeded" for one in self._trial.arguments.operands):
                unknown = np.isnan(expected)
                left_out |= unknown
                self.partial |= bool(unknown.any())
                if expected.size and unknown.all():
                    self.doubt = (
                        f"the baseline's {label} is not finite on these inputs; give --data"
                    )
        if (
            most := np.max(np.abs(expected), where=np.isfinite(expected), initial=0.0)
        ) >= _MASK_FILL:
            is_close = np.abs(actual - expected) <= self._tolerance(label) * most
            left_out |= is_close & (np.abs(expected) > 0.99 * most)
        if self._rules.other_variance and label.split()[0].rpartition(".")[2] in _VARIANCE_NAMES:
            expected = _with_other_variance(
                actual, expected, self._expected.arrays.get(before_label(label))
            )
        if not left_out.any():
            return actual, expected
        return np.where(left_out, 0, actual), np.where(left_out, 0, expected)

    def _dtype_of(self, label: str) -> str:
        """Return the dtype that sets a tensor's limit: its own, if narrower than the code's."""
        own = real_dtype(self._dtypes.get(label, "")) or self.dtype
        return min(self.dtype, own, key=item_bytes)

    def _tolerance(self, label: str) -> float:
        """Return the relative L2 error that the tensor `label` is allowed."""
        dtype = self._dtype_of(label)
        least = _STRICT_TOLERANCE if self._strict else _MIN_TOLERANCE
        share = max(tolerance(dtype, self._tf32), least)
        if self._strict and is_output(label) and share <= tolerance("float32"):
            return _STRICT_TOLERANCE
        return share

    @cached_property
    def _largest_gradient(self) -> float:
        sizes = (
            rms(np.nan_to_num(a, posinf=0, neginf=0)) for a in self._expected.gradients.values()
        )
        return max(sizes, default=0.0)

    def limit(self, label: str) -> Limit:
        share = self._tolerance(label)
        if is_gradient(label):
            return Limit(share, _NEGLIGIBLE_GRADIENT * self._largest_gradient)
        before = self._expected.arrays.get(before_label(label))
        if is_change(label) and before is not None and before.dtype.kind in "fc":
            # An update may be far smaller than the values that it is added to.
            after = self._expected.arrays[label]
            moved = rms(after - before) / max(rms(after), np.finfo(float).tiny)
            least = _ROUNDINGS * max(rounding(self._dtype_of(label)), rounding("float32") / 100)
            share = max(share * min(moved, 1.0), least) if np.isfinite(moved) else share
        return Limit(share, zero=ZERO if self._has_cancelled(label) else _SMALLEST_FLOAT32)

    def _has_cancelled(self, label: str) -> bool:
        """Return whether a tensor's tiny values may be mere rounding residue, and not intended."""
        if self._trial.draw == "wide":
            return True
        if not self._with_noise or (size := rms(self.seen[label][0])) > ZERO:
            return False
        slope, rest = self._reference.sensitivity[label]
        return not rms(rest) + _ROUNDINGS * rounding("float32") * rms(slope) < size / 10

    def noise(self, label: str, limit: Limit, tf32: bool = False) -> Array:
        """Estimate each value's rounding noise from perturbed runs of the baseline. The noise is
        infinite where the baseline itself overflows in the compared dtype."""
        if not self._with_noise or label not in self._expected.arrays:
            return np.zeros(())
        true = self._expected.arrays[label]
        slope, rest = self._reference.sensitivity[label]
        step = max(rounding(self.dtype, tf32), rounding("float32"))
        moved = np.hypot(_ROUNDINGS * step * slope, 0.0 if self._is_pure_float64() else 2 * rest)
        finite = np.isfinite(moved)
        # A single value may stay put by chance, so each gets at least the median. The mean stands
        # in where the noise is all rounding, as most values then do not move.
        shared = float(np.median(moved[finite]) or np.mean(moved[finite])) if finite.any() else 0.0
        if is_gradient(label):
            terms = max(array.size for array in self._expected.arrays.values() if array is not true)
            size = max(rms(np.nan_to_num(true, posinf=0, neginf=0)), limit.least_size)
            shared += step * SUM_NOISE * sqrt(terms // max(true.size, 1)) * size
        overflows = ~finite & np.isfinite(true)
        if overflows.any():
            self.doubt = f"the baseline's {label} does not fit {compute_dtype(self.dtype)}"
        return np.where(overflows, np.inf, np.maximum(np.nan_to_num(moved, posinf=0), shared))

    def operand_size(self, label: str) -> float:
        """Return the size of the outputs as the scale for changed state, and 0 for other tensors. A
        running mean may cancel to zero, as it does after another norm."""
        outputs = (pair[0] for name, pair in self.seen.items() if is_output(name))
        return max(map(rms, outputs), default=0.0) if is_change(label) else 0.0

    def _is_pure_float64(self) -> bool:
        """Return whether the outputs agree so closely that both sides used float64 throughout."""
        outputs = (pair for label, pair in self.seen.items() if is_output(label))
        return self.dtype == "float64" and all(
            a.shape == b.shape and rms(wide(a) - b) <= _PURE_FLOAT64_ERROR * rms(a)
            for a, b in outputs
        )

    def undecided(self, label: str) -> Array | bool:
        expected, actual = self.seen[label]
        if not self._with_noise or np.sum(expected != actual) > max(
            _MAX_UNDECIDED_SHARE * expected.size, 2
        ):
            return False
        slope, rest = self._reference.sensitivity[label]
        return np.asarray((slope > 0) | (rest > 0))


def _with_other_variance(actual: Array, expected: Array, before: Array | None) -> Array:
    """Convert the baseline's running variance between the biased and the unbiased convention.

    An update is (1 - m) × before + m × variance, and the conventions differ by a factor of
    n / (n - 1) in the second term. The batch size n is taken as the one that fits `actual` best.
    """
    if before is None or not np.isfinite([actual, expected]).all():
        return expected
    difference = wide(actual).ravel() - expected.ravel()
    # Where all variances are alike, the two terms cannot be told apart, and the first will do.
    for old in (wide(before), np.zeros(before.shape)):
        terms = np.stack([expected.ravel(), old.ravel()], 1)
        (grown, rest), *_ = np.linalg.lstsq(terms, difference, rcond=None)
        if -0.51 <= grown <= 1.01 and -0.01 <= -rest / (grown or 1.0) <= 1.01:
            return np.asarray(expected + grown * expected + rest * old)
    return expected
