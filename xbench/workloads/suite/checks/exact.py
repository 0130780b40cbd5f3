"""Compare a layer's output and gradients with the reference, at the layer's real shape."""

from collections.abc import Sequence
from functools import cached_property
from math import sqrt
from typing import Self

import numpy as np

from xbench.graph.phase import Phase
from xbench.graph.reference import widened
from xbench.graph.values import Draw
from xbench.lowering.case import Case
from xbench.lowering.work import OUTPUT, gradient_label
from xbench.ops.base import Array
from xbench.verify.deviation import Limit, deviation
from xbench.verify.oracle import Observation
from xbench.verify.tolerance import Outcome, relative_error, rms, tolerance
from xbench.workloads.suite.checks.base import Check
from xbench.workloads.suite.checks.expectation import Expectation

# Above this many multiply-adds, the whole reference would take seconds.
_MAX_EXACT_MACS = 4e9
# This many slices are summed. With more, one wrong value would be lost in rounding at 16 bits.
_GROUP_SIZE = 16


class ExactCheck(Check):
    """The check that compares every value of a layer's results with the float64 reference."""

    name = "exact"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.expectation = Expectation(case)

    def on(self, draw: Draw) -> Self:
        other = super().on(draw)
        if other.case.negated:
            other.expectation = Expectation(other.case, opposite=self.expectation)
        return other

    def reference(self) -> object:
        return self.expectation.tensors

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        expected = self.expectation.tensors
        share = tolerance(self.case.dtype, tf32)
        summed = {gradient_label(name) for name in self.case.graph.trainable} & expected.keys()
        # A small weight's gradient may cancel by chance; its neighbours give the scale.
        scale = max((rms(expected[label]) for label in summed), default=0.0)
        least = {label: scale / sqrt(expected[label].size) / 4 for label in summed}
        return self.expectation.judge(
            self.name, observed[0], lambda label: Limit(share, least.get(label, 0.0)), tf32
        )


def _projected(array: Array, axis: int) -> Array:
    """Sum each group of neighbouring slices along `axis`, with fixed random weights. No weight is
    near zero, so every value counts."""
    array = np.moveaxis(array, axis, 0)
    generator = np.random.RandomState(0)
    weights = generator.uniform(0.5, 1.5, len(array)) * generator.choice([-1, 1], len(array))
    weights = weights.reshape(-1, *[1] * (array.ndim - 1))
    total: Array = array[::_GROUP_SIZE] * weights[::_GROUP_SIZE]
    for offset in range(1, min(_GROUP_SIZE, len(array))):
        part = array[offset::_GROUP_SIZE]
        total[: len(part)] += part * weights[offset::_GROUP_SIZE]
    return np.moveaxis(total, 0, axis)


class ProjectedCheck(ExactCheck):
    """A cheaper check for a large convolution or dense layer, which compares weighted sums.

    These ops carry a weighted sum of samples through, and their weight's gradient one of input
    channels. So the reference runs on such sums alone (Freivalds' method). A result that fails
    there gets the exact check, which can say where and why.
    """

    name = "projected"
    # The check of the same backward pass with the output gradient negated, if there is one.
    _opposite: "ProjectedCheck | None" = None

    @staticmethod
    def suits(case: Case) -> bool:
        """Return whether a layer is large enough, and linear enough, to be checked by its sums."""
        node, graph = case.graph.nodes[0], case.graph
        axis = node.op.traits.contracted_axis
        if axis is None or graph.macs <= _MAX_EXACT_MACS or graph.batch <= 3:
            return False
        weights = graph.node_weights(node)
        if graph.quantized or len({weight.trainable for weight in weights.values()}) > 1:
            return False
        # With groups, a weight meets only some of the channels.
        return weights["weight"].shape[1] == graph.input_shapes(node)[0][axis]

    def on(self, draw: Draw) -> Self:
        other = super().on(draw)
        other._opposite = self if other.case.negated else None
        return other

    @cached_property
    def _sums(self) -> dict[str, tuple[int | None, Array]]:
        """The summed axis (None for no sum) and the expected sums of each result, by label."""
        if self._opposite:
            return {label: (axis, -sums) for label, (axis, sums) in self._opposite._sums.items()}
        case, values, node = self.case, self.case.values, self.case.graph.nodes[0]
        names = {local: node.weight_name(local) for local in case.graph.node_weights(node)}
        weights = {local: widened(values.weight(name)) for local, name in names.items()}
        x = values.input(node.inputs[0])
        few_x = _projected(x, 0)
        if case.phase is Phase.FORWARD:
            bias = node.op.forward([np.zeros_like(few_x[:1])], weights)
            biases = _projected(np.ones([len(x), *[1] * (x.ndim - 1)]), 0)
            return {OUTPUT: (0, node.op.forward([few_x], weights) + (biases - 1) * bias)}
        sums: dict[str, tuple[int | None, Array]] = {}
        dy = values.output_gradient()
        if node.inputs[0] in case.variables:
            (dx,), _ = node.op.backward(_projected(dy, 0), [few_x], weights)
            assert dx is not None
            sums[gradient_label(node.inputs[0])] = 0, dx
        if names["weight"] in case.variables:
            narrow_x = _projected(x, node.op.traits.contracted_axis or 0)
            narrow = {**weights, "weight": _projected(weights["weight"], 1)}
            for local, found in node.op.backward(widened(dy), [narrow_x], narrow)[1].items():
                sums[gradient_label(names[local])] = 1 if local == "weight" else None, found
        return sums

    def reference(self) -> object:
        return self._sums

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        limit = Limit(tolerance(self.case.dtype, tf32))
        errors = []
        for label, (axis, expected) in self._sums.items():
            with np.errstate(all="ignore"):
                actual = (
                    observed[0][label] if axis is None else _projected(observed[0][label], axis)
                )
            if deviation(label, actual, expected, limit):
                return super().judge(observed, tf32)
            errors.append(relative_error(actual, expected))
        return Outcome(self.name, max(errors))
