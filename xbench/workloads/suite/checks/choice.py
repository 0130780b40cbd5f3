"""Choose a case's kind of check, its input values, and the other cases that must pass with it."""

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
    """Return whether a case is checked as a network: it has several layers, or is a step."""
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
    """Choose the second set of values on which a case's timed call is checked. Backward can take
    only a new output gradient, and wide inputs would overflow a network or drown the test of a
    random op."""
    plain_layer = case.graph.nodes and not is_whole(case) and not case.graph.random
    return "wide" if plain_layer and case.phase is Phase.FORWARD else "new"


def wide_case(case: Case) -> Case | None:
    """Return a separate case that checks a layer on wide (large) inputs. Returns None for a
    network, a linear op, or a layer whose second draw is already wide."""
    if is_whole(case) or not case.graph.nodes or second_draw(case) == "wide":
        return None
    op = case.graph.nodes[0].op
    linear = op.traits.contracted_axis is not None or op.traits.random_mask
    if linear or (op.may_be_free and not op.traits.bends):
        return None
    return replace(case, graph=case.graph.without_randomness(), draw="wide", varied=())


def layers_of(whole: Case) -> Iterator[tuple[str, Case]]:
    """Yield the name and the case of each layer of a network or group, in each phase that the whole
    runs and at its batch and dtype. A single layer yields nothing."""
    if not is_whole(whole):
        return
    backward = Phase.BACKWARD if whole.phase is Phase.STEP else whole.phase
    plain = Case(whole.graph, whole.phase, whole.dtype, whole.seed, varied=whole.varied)
    for position, node in enumerate(whole.graph.nodes):
        for phase in dict.fromkeys((Phase.FORWARD, backward)):
            case = replace(plain.of_layer(position), phase=phase)
            if phase is Phase.FORWARD or case.variables:
                yield node.name, case
