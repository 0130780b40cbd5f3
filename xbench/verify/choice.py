"""Which check a case gets."""

from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.verify.base import Check
from xbench.verify.exact import ExactCheck, SampledCheck
from xbench.verify.randomness import DropoutCheck, RandomOpCheck
from xbench.verify.tolerance import Outcome
from xbench.verify.wiring import WiringCheck


def check_for(case: Case) -> Check:
    nodes = case.graph.nodes
    if len(nodes) > 1 or case.phase is Phase.STEP:
        return WiringCheck(case)
    if case.graph.random:
        return DropoutCheck(case) if nodes[0].op.traits.random_mask else RandomOpCheck(case)
    return SampledCheck(case) if nodes and SampledCheck.suits(case) else ExactCheck(case)


def combined(before: Outcome | None, timed: Outcome) -> Outcome:
    """One outcome for both halves of a check; the first names it and holds the error."""
    return timed if before is None else Outcome(before.check, before.error, timed.failure)
