"""What every kind of check has in common."""

from collections.abc import Callable, Mapping, Sequence

from xbench.lowering.case import Case
from xbench.ops.base import Array
from xbench.verify.tolerance import Outcome

Observation = Mapping[str, Array]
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

    @property
    def before_key(self) -> str:
        """Equal for checks whose `before` would do the same work."""
        return self.case.key

    def before(self, run: SideRun, tf32: bool) -> Outcome | None:
        """Check what the timed call cannot show, on other cases."""
        return None

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        raise NotImplementedError
