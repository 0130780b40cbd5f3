"""Which check a case gets, on which values, and which other cases must pass with it."""

from collections.abc import Iterator
from dataclasses import replace

from xbench.graph.phase import Phase
from xbench.graph.values import Draw
from xbench.lowering.case import Case
from xbench.workloads.suite.checks.base import Check
from xbench.workloads.suite.checks.exact import ExactCheck, ProjectedCheck
from xbench.workloads.suite.checks.quantized import QuantizedCheck, QuantizedWiringCheck
from xbench.workloads.suite.checks.randomness import DropoutCheck, RandomOpCheck
from xbench.workloads.suite.checks.wiring import WiringCheck


def is_whole(case: Case) -> bool:
    return len(case.graph.nodes) > 1 or case.phase is Phase.STEP


def check_for(case: Case) -> Check:
    nodes = case.graph.nodes
    if case.graph.quantized:
        return QuantizedWiringCheck(case) if is_whole(case) else QuantizedCheck(case)
    if is_whole(case):
        return WiringCheck(case)
    if case.graph.random:
        return DropoutCheck(case) if nodes[0].op.traits.random_mask else RandomOpCheck(case)
    return ProjectedCheck(case) if nodes and ProjectedCheck.suits(case) else ExactCheck(case)


def second_draw(case: Case) -> Draw:
    """The other values that the timed callable gets. Backward can take only a new output gradient,
    and wide inputs would overflow a network or drown the test of a random op."""
    plain_layer = case.graph.nodes and not is_whole(case) and not case.graph.random
    return "wide" if plain_layer and case.phase is Phase.FORWARD else "new"


def wide_case(case: Case) -> Case | None:
    """A layer on wide inputs, if its second draw was not wide and its result may bend with them."""
    if is_whole(case) or not case.graph.nodes or second_draw(case) == "wide":
        return None
    op = case.graph.nodes[0].op
    linear = op.traits.contracted_axis is not None or op.traits.random_mask
    if linear or (op.may_be_free and not op.traits.bends):
        return None
    return replace(case, graph=case.graph.without_randomness(), draw="wide", varied=())


def layers_of(whole: Case) -> Iterator[tuple[str, Case]]:
    """By name, in each phase that the whole runs, and at its batch and dtype."""
    backward = Phase.BACKWARD if whole.phase is Phase.STEP else whole.phase
    plain = Case(whole.graph, whole.phase, whole.dtype, whole.seed, varied=whole.varied)
    for position, node in enumerate(whole.graph.nodes) if is_whole(whole) else ():
        for phase in dict.fromkeys((Phase.FORWARD, backward)):
            case = replace(plain.of_layer(position), phase=phase)
            if phase is Phase.FORWARD or case.variables:
                yield node.name, case
