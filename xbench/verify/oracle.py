"""Compare a call's results with those of an oracle: the float64 reference, or the baseline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from xbench.graph.dtypes import compute_dtype
from xbench.ops.base import Array
from xbench.verify.deviation import Limit, deviation, first_difference
from xbench.verify.tolerance import MAX_EXPLAINABLE_ERROR, Outcome, relative_error

# A call's results, by label.
Observation = Mapping[str, Array]


@dataclass(frozen=True)
class PassedCall:
    """The record of a call that passed its check, against which later calls are compared."""

    checksum: int
    # The root mean square of each tensor. It is empty unless the check is `summarized`.
    summary: Observation


class Oracle(ABC):
    """A source of the results that a call should give, and of how far rounding may move them."""

    # The dtype in which the observed results were computed.
    dtype: str

    @abstractmethod
    def pairs(self, observed: Observation) -> Iterable[tuple[str, Array, Array]]:
        """Yield the label, the observed values and the expected values of each tensor."""

    @abstractmethod
    def noise(self, label: str, limit: Limit, tf32: bool = False) -> Array:
        """Return the standard deviation that rounding gives each value of a correct tensor."""

    def undecided(self, label: str) -> Array | bool:
        """Return a mask of the places in an integer tensor that rounding alone can change."""
        return False

    def overflow(self) -> str | None:
        """Return why the expected values do not fit the dtype, or None if they fit."""
        return None

    def operand_size(self, label: str) -> float:
        """Return the magnitude of the terms that may have cancelled to give the tensor `label`."""
        return 0.0


class IllConditioned(str):
    """The message that a result cannot be judged, because rounding alone could change all of it."""


@dataclass
class OracleComparison:
    """The errors and mismatches found by comparing one call's tensors with the expected ones."""

    # The relative L2 error of each floating-point tensor, by label.
    errors: dict[str, float] = field(default_factory=dict)
    # A message for each tensor that failed, by label.
    wrong: dict[str, str] = field(default_factory=dict)
    # Why the results cannot be judged, if the target is not to blame.
    doubt: str | None = None

    @property
    def worst_error(self) -> float | None:
        """The largest relative error of any tensor, or None if an error is not finite."""
        errors = list(self.errors.values())
        return max(errors, default=0.0) if np.isfinite(errors).all() else None

    def outcome(self, check: str) -> Outcome:
        """Summarize the comparison under the name `check`, with the first mismatch as failure."""
        failure = next(iter(self.wrong.values()), None)
        return Outcome(check, self.worst_error, failure, None if failure else self.doubt)


def compare(
    oracle: Oracle, observed: Observation, limits: Callable[[str], Limit], tf32: bool
) -> OracleComparison:
    """Compare each observed tensor with the oracle's, within its limit. Rounding noise is costly to
    estimate, so it is allowed for only where a tensor exceeds its limit."""
    found = OracleComparison()
    for label, actual, expected in oracle.pairs(observed):
        if actual.shape != expected.shape:
            wrong: str | None = f"{label} has shape {[*actual.shape]}, not {[*expected.shape]}"
        elif expected.dtype.kind in "fc":
            wrong = _compare_floats(oracle, label, actual, expected, limits(label), tf32, found)
        elif wrong := first_difference(label, actual, expected):
            wrong = first_difference(label, actual, expected, oracle.undecided(label))
        if wrong:
            found.wrong[label] = wrong
    return found


def _compare_floats(
    oracle: Oracle,
    label: str,
    actual: Array,
    expected: Array,
    limit: Limit,
    tf32: bool,
    found: OracleComparison,
) -> str | None:
    """Return what is wrong with a floating-point tensor, or None. Record its error in `found`,
    along with any reason why it cannot be judged."""
    found.errors[label] = relative_error(actual, expected, limit.least_size, limit.zero)
    if not expected.size or not deviation(label, actual, expected, limit):
        return None
    finite = np.isfinite(actual).all() and np.isfinite(expected).all()
    if not finite and (cause := oracle.overflow()):
        found.doubt = cause
        return None
    if wrong := deviation(label, actual, expected, limit, oracle.noise(label, limit, tf32)):
        return wrong
    least_size = max(limit.least_size, oracle.operand_size(label))
    if relative_error(actual, expected, least_size) > MAX_EXPLAINABLE_ERROR:
        found.doubt = IllConditioned(
            f"too ill-conditioned to check: rounding in {compute_dtype(oracle.dtype)} can change "
            f"all of {label}; use a wider dtype"
        )
    return None
