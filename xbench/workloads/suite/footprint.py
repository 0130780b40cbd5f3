"""Estimate the memory that a case needs, to refuse it before anything is allocated."""

from collections.abc import Sequence
from math import prod

from xbench.graph.device import Device
from xbench.graph.dtypes import item_bytes
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.workloads.suite.checks.exact import ProjectedCheck

_REFERENCE_ITEM_BYTES = 8


def host_bytes(cases: Sequence[Case], devices: Sequence[Device]) -> int:
    """Return a low estimate of the host memory for a case's reference and for all its targets,
    which hold the case at the same time since their samples alternate."""
    case, graph = cases[0], cases[0].graph
    weights = sum(prod(weight.shape) for weight in graph.weights.values())
    inputs = sum(tensor.size for tensor in graph.inputs.values())
    outputs = [node.output.size for node in graph.nodes] or [inputs]
    if case.phase is Phase.FORWARD:
        values = weights + inputs + max(outputs)
    else:  # Backward keeps about every other activation.
        values = 2 * (weights + inputs + outputs[-1]) + sum(outputs[:-1]) // 2
    on_host = [one for one, device in zip(cases, devices, strict=True) if device.is_host]
    total = sum(values * item_bytes(one.dtype) for one in on_host)
    if len(graph.nodes) > 1:
        return total + 2 * weights * _REFERENCE_ITEM_BYTES
    if graph.nodes and ProjectedCheck.suits(case):
        return total + values * _REFERENCE_ITEM_BYTES // 2
    for node in graph.nodes:
        if node.op.traits.holds_scores:
            heads = node.op.arguments(graph.input_shapes(node))["heads"]
            values += graph.macs * heads // node.output.shape[-1]
    return total + values * _REFERENCE_ITEM_BYTES
