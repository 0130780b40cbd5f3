"""What every kind of check has in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

from xbench.graph.values import Draw
from xbench.lowering.case import Case
from xbench.verify.oracle import Observation, Seen
from xbench.verify.tolerance import Outcome

# Build another case on the same target, call it that many times, and return the last result.
# Raises Unsupported if the target cannot.
SideRun = Callable[[Case, int], Observation]


class Check:
    """The check of one case. It computes its reference once, for all targets."""

    # How many calls of the timed callable it needs to see.
    calls = 1
    # It needs only each tensor's root mean square.
    summarized = False

    def __init__(self, case: Case) -> None:
        self.case = case

    def on(self, draw: Draw) -> Self:
        """The same check, for other values."""
        return type(self)(replace(self.case, draw=draw))

    @property
    def before_key(self) -> str:
        """Equal for checks whose `before` would do the same work."""
        return self.case.key

    def before(self, run: SideRun, tf32: bool) -> Outcome | None:
        """Check what the timed call cannot show, on other cases."""
        return None

    def reference(self) -> object:
        """Return what `judge` will compare with, and keep it. It needs nothing from a target."""
        return None

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        raise NotImplementedError

    def judge_later(
        self, observed: Observation, checksum: int, passed: Mapping[Draw, Seen], tf32: bool
    ) -> Outcome:
        """A later call, given the results that have `passed` so far."""
        return self.judge([observed], tf32)
