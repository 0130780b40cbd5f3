"""The base class for the checks of a suite's cases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

from xbench.graph.values import Draw
from xbench.lowering.case import Case
from xbench.verify.oracle import Observation, PassedCall
from xbench.verify.tolerance import Outcome

# Build another case on the same target, call it that many times, and return the last result.
# Raises Unsupported if the target cannot.
SideRun = Callable[[Case, int], Observation]


class Check:
    """A comparison of one case's results with its reference, which is computed once for all
    targets."""

    # How many calls of the timed callable `judge` needs to see.
    calls = 1
    # True if the check needs only each tensor's root mean square.
    summarized = False

    def __init__(self, case: Case) -> None:
        self.case = case

    def on(self, draw: Draw) -> Self:
        """Return the same kind of check for another draw of the case's values."""
        return type(self)(replace(self.case, draw=draw))

    @property
    def before_key(self) -> str:
        """A key that is equal for checks whose `before` method would do the same work."""
        return self.case.key

    def before(self, run: SideRun, tf32: bool) -> Outcome | None:
        """Run extra, untimed cases to check what the timed call cannot show. Returns None if this
        check needs none."""
        return None

    def reference(self) -> object:
        """Compute and cache the expected values. This needs no target, so it can run early."""
        return None

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        """Compare the results of the case's first calls with the reference."""
        raise NotImplementedError

    def judge_later(
        self, observed: Observation, checksum: int, passed: Mapping[Draw, PassedCall], tf32: bool
    ) -> Outcome:
        """Check the results of a later call, given the earlier calls that have `passed`."""
        return self.judge([observed], tf32)
