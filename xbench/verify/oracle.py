"""Compare a call's results with those of an oracle: the float64 reference, or the baseline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from xbench.graph.dtypes import compute_dtype
from xbench.ops.base import Array
from xbench.verify.deviation import Limit, deviation, first_difference
from xbench.verify.tolerance import HOPELESS, Outcome, relative_error

# A call's results, by label.
Observation = Mapping[str, Array]


@dataclass(frozen=True)
class Seen:
    """What is kept of a call's results."""

    checksum: int
    # Empty unless the check is `summarized`.
    summary: Observation


class Oracle(ABC):
    """It says what a call should give, and how far rounding may move that."""

    # The dtype in which the results that are compared with it were computed.
    dtype: str

    @abstractmethod
    def pairs(self, observed: Observation) -> Iterable[tuple[str, Array, Array]]:
        """The label, the observed values and the expected values of each tensor to compare."""

    @abstractmethod
    def noise(self, label: str, limit: Limit, tf32: bool = False) -> Array:
        """The standard deviation of an honest result, for each value."""

    def undecided(self, label: str) -> Array | bool:
        """The places in a tensor of integers that rounding alone can change."""
        return False

    def overflow(self) -> str | None:
        """Why the true values do not fit the dtype, if they do not."""
        return None

    def operand_size(self, label: str) -> float:
        """The size of the values that a result may have cancelled from."""
        return 0.0


@dataclass
class OracleComparison:
    # The relative L2 error of each tensor of floating point.
    errors: dict[str, float] = field(default_factory=dict)
    # What is wrong with each tensor that is.
    wrong: dict[str, str] = field(default_factory=dict)
    # Why the results cannot be judged, through no fault of theirs.
    doubt: str | None = None

    @property
    def worst_error(self) -> float | None:
        errors = list(self.errors.values())
        return max(errors, default=0.0) if np.isfinite(errors).all() else None

    def outcome(self, check: str) -> Outcome:
        failure = next(iter(self.wrong.values()), None)
        return Outcome(check, self.worst_error, failure, None if failure else self.doubt)


def compare(
    oracle: Oracle, observed: Observation, limits: Callable[[str], Limit], tf32: bool
) -> OracleComparison:
    """Hold each tensor to its limit. The oracle's noise is costly, so only a tensor that is beyond
    its limit gets that allowance too."""
    found = OracleComparison()
    for label, actual, expected in oracle.pairs(observed):
        if actual.shape != expected.shape:
            wrong: str | None = f"{label} has shape {[*actual.shape]}, not {[*expected.shape]}"
        elif expected.dtype.kind in "fc":
            wrong = _inexact(oracle, label, actual, expected, limits(label), tf32, found)
        elif wrong := first_difference(label, actual, expected):
            wrong = first_difference(label, actual, expected, oracle.undecided(label))
        if wrong:
            found.wrong[label] = wrong
    return found


def _inexact(
    oracle: Oracle,
    label: str,
    actual: Array,
    expected: Array,
    limit: Limit,
    tf32: bool,
    found: OracleComparison,
) -> str | None:
    """Return what is wrong with a tensor of floating point, and note its error and any doubt."""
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
    if relative_error(actual, expected, least_size) > HOPELESS:
        found.doubt = (
            f"too ill-conditioned to check: rounding in {compute_dtype(oracle.dtype)} can change "
            f"all of {label}; use a wider dtype"
        )
    return None
