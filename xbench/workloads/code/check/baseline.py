"""The baseline as the oracle that a contender's results are held against.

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

from xbench.errors import Unsupported
from xbench.graph.dtypes import compute_dtype, item_bytes, largest, rounding
from xbench.lowering.work import OUTPUT
from xbench.ops.base import Array
from xbench.verify.deviation import Limit
from xbench.verify.oracle import Observation, Oracle, OracleComparison, compare
from xbench.verify.tolerance import SUM_NOISE, ZERO, Outcome, rms, tolerance, wide
from xbench.workloads.code.check.pairing import pair_results
from xbench.workloads.code.check.rules import Rules, says_same
from xbench.workloads.code.dtypes import real_dtype
from xbench.workloads.code.results import Results, before_label, is_change, is_gradient, is_output
from xbench.workloads.code.trial import Trial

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
# Values this large may be a mask's fill, beside which all errors look small.
_FILL = 1e4
# Rounding may decide this share of a tensor of integers, as near ties do in an argmax.
_MOST_UNDECIDED = 0.01
# Below this, float32 is about to lose digits.
_SMALLEST = 1e-30
_VARIANCES = ("running_var", "moving_variance", "var")


@dataclass(frozen=True)
class Verdict:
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
    """What the baseline gives in one trial. It runs only as often as a verdict needs."""

    def __init__(self, run: Callable[[Trial], Results], trial: Trial, rounds_in: str) -> None:
        """`trial` is the baseline's, at its widest. The results to judge are in `rounds_in`."""
        self._run, self.trial, self.rounds_in = run, trial, rounds_in

    @cached_property
    def widest(self) -> Results:
        return self._run(self.trial)

    @cached_property
    def as_written(self) -> Results:
        """Its results in its own dtype, if those to judge have that dtype too."""
        if self.rounds_in == self.trial.own_dtype != self.trial.precision:
            return self._run(self.trial.but(precision=self.rounds_in))
        return self.widest

    @property
    def _nudge(self) -> float:
        return max(_LEAST_NUDGE, 2 * rounding(self.rounds_in))

    def _nudged(self, seed: int, sign: int) -> Observation:
        trial = self.trial.but(nudge=sign * self._nudge, nudge_seed=seed, tentative=True)
        for precision in dict.fromkeys((self.rounds_in, trial.precision)):
            with suppress(Unsupported):
                return self._run(trial.but(precision=precision)).arrays
        return {}

    @cached_property
    def moves(self) -> dict[str, tuple[Array, Array]]:
        """For each value: its slope, and what does not scale."""
        arrays = self.widest.arrays
        sums = {
            label: (np.zeros(array.shape), np.zeros(array.shape)) for label, array in arrays.items()
        }
        for seed in range(_PAIRS):
            both = self._nudged(seed, 1), self._nudged(seed, -1)
            for label, true in arrays.items():
                if any(label not in one or one[label].shape != true.shape for one in both):
                    continue
                up, down = (wide(one[label]) for one in both)
                slope, rest = np.abs(up - down) / (2 * self._nudge), np.abs((up + down) / 2 - true)
                sums[label] = sums[label][0] + slope**2, sums[label][1] + rest**2
        return {label: (np.sqrt(a / _PAIRS), np.sqrt(b / _PAIRS)) for label, (a, b) in sums.items()}

    def judge(
        self,
        observed: Results,
        rules: Rules,
        tf32: bool,
        strict: bool = False,
        proven: bool = False,
    ) -> Verdict:
        """`strict` is for seeded weights, and `proven` for code that has passed on them."""
        with np.errstate(all="ignore"):
            verdict = self._held(self.as_written, observed, rules, tf32, strict, noisy=False)
            if verdict.wrong or verdict.comparison.doubt:
                verdict = self._held(self.widest, observed, rules, tf32, strict, noisy=True)
        found = verdict.comparison
        if self.trial.draw == "wide" or (proven and "ill-conditioned" in (found.doubt or "")):
            found.doubt = None
        if rules.same:
            self._ask_user(rules.same, observed, found)
        return verdict

    def _held(
        self,
        expected: Results,
        observed: Results,
        rules: Rules,
        tf32: bool,
        strict: bool,
        noisy: bool,
    ) -> Verdict:
        pairing = pair_results(expected, observed, rules)
        oracle = _BaselineOracle(self, expected, rules, tf32, strict, noisy and not pairing.wrong)
        found = compare(oracle, pairing.observed, oracle.limit, tf32)
        found.doubt = oracle.doubt or found.doubt
        if rules.tolerance:
            _excuse_within(rules.tolerance, found, oracle.seen, self.trial.draw == "wide")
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
        if not says_same(same, self.as_written, observed):
            found.wrong = {OUTPUT: "--compare-by says that its output is not the baseline's"}
        elif found.wrong and all(map(is_gradient, found.wrong)):
            found.doubt = (
                f"{next(iter(found.wrong.values()))}. --compare-by cannot judge gradients, which "
                "differ when the outputs do"
            )
            found.wrong = {}


def _excuse_within(
    share: float, found: OracleComparison, pairs: Mapping[str, tuple[Array, Array]], is_wide: bool
) -> None:
    """Integers count by the share that differ. On wide values, finite results are enough."""
    for label in list(found.wrong):
        expected, actual = pairs[label]
        if expected.shape != actual.shape:
            continue
        error = found.errors.setdefault(label, float(np.mean(expected != actual)))
        if error <= share or (is_wide and np.isfinite(error)):
            del found.wrong[label]
        else:
            found.wrong[label] += f", beyond the tolerance of {share * 100:g}%"


class _BaselineOracle(Oracle):
    def __init__(
        self,
        reference: BaselineOracle,
        expected: Results,
        rules: Rules,
        tf32: bool,
        strict: bool,
        noisy: bool,
    ) -> None:
        """Unless it is `noisy`, the baseline does not run again, and only the limits count."""
        self.dtype, self._reference, self._expected = reference.rounds_in, reference, expected
        self._rules, self._tf32, self._strict, self._noisy = rules, tf32, strict, noisy
        self._trial, structure = reference.trial, expected.structure
        nodes = [
            *structure.output.leaves(),
            *structure.arguments.values(),
            *structure.state.values(),
        ]
        self._dtypes = {node.label: node.dtype for node in nodes if node.kind == "array"}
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
        """With zeros in the places that are settled, or that say nothing."""
        left_out = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        left_out &= ~np.isfinite(expected)
        beyond = ~(np.abs(expected) < largest(self._dtype_of(label)))
        if self._trial.draw == "wide":
            left_out |= beyond
        else:
            left_out |= beyond & np.isfinite(expected) & ~np.isfinite(actual)
            # The user never chose seeded inputs, so the code need not be defined on them.
            if any(one.origin == "seeded" for one in self._trial.arguments.operands):
                left_out |= (unknown := np.isnan(expected))
                self.partial |= bool(unknown.any())
                if expected.size and unknown.all():
                    self.doubt = (
                        f"the baseline's {label} is not finite on these inputs; give --data"
                    )
        if (most := np.max(np.abs(expected), where=np.isfinite(expected), initial=0.0)) >= _FILL:
            is_close = np.abs(actual - expected) <= self._share(label) * most
            left_out |= is_close & (np.abs(expected) > 0.99 * most)
        if self._rules.other_variance and label.split()[0].rpartition(".")[2] in _VARIANCES:
            expected = _with_other_variance(
                actual, expected, self._expected.arrays.get(before_label(label))
            )
        if not left_out.any():
            return actual, expected
        return np.where(left_out, 0, actual), np.where(left_out, 0, expected)

    def _dtype_of(self, label: str) -> str:
        """A result may be narrower than what the code runs in."""
        own = real_dtype(self._dtypes.get(label, "")) or self.dtype
        return min(self.dtype, own, key=item_bytes)

    def _share(self, label: str) -> float:
        dtype, least = self._dtype_of(label), _STRICT_SHARE if self._strict else _LEAST_SHARE
        share = max(tolerance(dtype, self._tf32), least)
        if self._strict and is_output(label) and share <= tolerance("float32"):
            return _STRICT_SHARE
        return share

    @cached_property
    def _largest_gradient(self) -> float:
        sizes = (
            rms(np.nan_to_num(a, posinf=0, neginf=0)) for a in self._expected.gradients.values()
        )
        return max(sizes, default=0.0)

    def limit(self, label: str) -> Limit:
        share = self._share(label)
        if is_gradient(label):
            return Limit(share, _NEGLIGIBLE * self._largest_gradient)
        before = self._expected.arrays.get(before_label(label))
        if is_change(label) and before is not None and before.dtype.kind in "fc":
            # An update may be far smaller than the values that it is added to.
            after = self._expected.arrays[label]
            moved = rms(after - before) / max(rms(after), np.finfo(float).tiny)
            least = _ROUNDINGS * max(rounding(self._dtype_of(label)), rounding("float32") / 100)
            share = max(share * min(moved, 1.0), least) if np.isfinite(moved) else share
        return Limit(share, zero=ZERO if self._has_cancelled(label) else _SMALLEST)

    def _has_cancelled(self, label: str) -> bool:
        """Tiny values may be all that rounding has left, or they may be meant."""
        if self._trial.draw == "wide":
            return True
        if not self._noisy or (size := rms(self.seen[label][0])) > ZERO:
            return False
        slope, rest = self._reference.moves[label]
        return not rms(rest) + _ROUNDINGS * rounding("float32") * rms(slope) < size / 10

    def noise(self, label: str, limit: Limit, tf32: bool = False) -> Array:
        """Infinite where the baseline itself overflows in that dtype."""
        if not self._noisy or label not in self._expected.arrays:
            return np.zeros(())
        true, (slope, rest) = self._expected.arrays[label], self._reference.moves[label]
        step = max(rounding(self.dtype, tf32), rounding("float32"))
        moved = np.hypot(_ROUNDINGS * step * slope, 0.0 if self._is_pure() else 2 * rest)
        finite = np.isfinite(moved)
        # A value's own runs may not move by chance. Where all is rounding, most of them do not.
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
        """A running mean may cancel, as it does after another norm. The outputs show its scale."""
        outputs = (pair[0] for name, pair in self.seen.items() if is_output(name))
        return max(map(rms, outputs), default=0.0) if is_change(label) else 0.0

    def _is_pure(self) -> bool:
        outputs = (pair for label, pair in self.seen.items() if is_output(label))
        return self.dtype == "float64" and all(
            a.shape == b.shape and rms(wide(a) - b) <= _PURE * rms(a) for a, b in outputs
        )

    def undecided(self, label: str) -> Array | bool:
        expected, actual = self.seen[label]
        if not self._noisy or np.sum(expected != actual) > max(_MOST_UNDECIDED * expected.size, 2):
            return False
        slope, rest = self._reference.moves[label]
        return np.asarray((slope > 0) | (rest > 0))


def _with_other_variance(actual: Array, expected: Array, before: Array | None) -> Array:
    """The running variance that the other convention gives, for the batch that fits best.

    An update is (1 - m) × before + m × variance, and the conventions differ by a factor of
    n / (n - 1) in the second term.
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
