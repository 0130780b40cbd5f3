"""A layer's output and gradients against the reference, at its real shape."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from xbench.graph.phase import Phase
from xbench.graph.reference import Reference, widened
from xbench.lowering.case import Case
from xbench.lowering.runnable import OUTPUT, gradient_label, update_label
from xbench.ops.base import Array
from xbench.verify.base import Check, Observation
from xbench.verify.tolerance import Outcome, judged, relative_error, rms, tolerance

# Above this many multiply-adds, the whole reference would take seconds.
_MOST_EXACT_MACS = 4e9


def expected_tensors(case: Case) -> dict[str, Array]:
    """What a call of this case should give, under the labels that `Runnable.read` uses."""
    values = case.values
    if not case.graph.nodes:
        return {name: values.input(name) for name in case.graph.inputs}
    reference = Reference.of(values)
    expected = {}
    if case.phase.runs_forward:
        expected[OUTPUT] = reference.output
        expected |= {update_label(name): new for name, new in reference.next_state().items()}
    if case.variables:
        gradients = reference.gradients(values.output_gradient())
        expected |= {gradient_label(name): gradients[name] for name in case.variables}
    return expected


class ExactCheck(Check):
    name = "exact"

    @cached_property
    def expected(self) -> dict[str, Array]:
        return expected_tensors(self.case)

    def comparable(self, label: str, observed: Observation) -> Array:
        return observed[label]

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        graph = self.case.graph
        summed = {gradient_label(name) for name in graph.trainable} & self.expected.keys()
        # A small weight's gradient may cancel by chance; its neighbours give the scale.
        scale = max((rms(self.expected[label]) for label in summed), default=0.0)
        terms = max(
            tensor.size // tensor.shape[1] for tensor in graph.tensors.values() if tensor.shape[1:]
        )
        errors = {}
        for label, expected in self.expected.items():
            actual = self.comparable(label, observed[0])
            if label in summed:
                least_rms = scale / np.sqrt(expected.size) / 4
                limit = tolerance(self.case.dtype, tf32, terms)
            else:
                least_rms, limit = 0.0, tolerance(self.case.dtype, tf32)
            errors[label] = (relative_error(actual, expected, least_rms), limit)
        return judged(self.name, errors)


class SampledCheck(ExactCheck):
    """For a large convolution or dense layer.

    Outputs and input gradients are compared for the first sample, the last, and a signed sum of
    all, which these ops carry through and in which any one wrong sample shows. The weight's
    gradient is compared for the first and last input channel, over the whole batch.
    """

    name = "sampled"
    _SAMPLES = ("first sample", "last sample", "sum of samples")

    @staticmethod
    def suits(case: Case) -> bool:
        node, graph = case.graph.nodes[0], case.graph
        axis = node.op.traits.contracted_axis
        if axis is None or graph.macs <= _MOST_EXACT_MACS or graph.batch <= 3:
            return False
        # With groups, a weight meets only some of the channels.
        return graph.node_weights(node)["weight"].shape[1] == graph.input_shapes(node)[0][axis]

    def _mixed(self, array: Array, sample: str) -> Array:
        if sample != "sum of samples":
            return widened(array[0 if sample == "first sample" else -1])
        signs = np.random.RandomState(0).choice([-1.0, 1.0], len(array))
        signs[0] += 1 - signs.sum()  # shares that add up to 1 leave the bias as it is
        total = np.zeros_like(array[0], np.float64)
        for sign, one in zip(signs, array, strict=True):
            total += sign * one
        return total

    @cached_property
    def expected(self) -> dict[str, Array]:
        case, values, node = self.case, self.case.values, self.case.graph.nodes[0]
        names = {local: node.weight_name(local) for local in case.graph.node_weights(node)}
        weights = {local: widened(values.weight(name)) for local, name in names.items()}
        x = values.input(node.inputs[0])
        few_x = np.stack([self._mixed(x, sample) for sample in self._SAMPLES])
        if case.phase is Phase.FORWARD:
            return self._by_sample(OUTPUT, node.op.forward([few_x], weights))
        expected: dict[str, Array] = {}
        dy = values.output_gradient()
        if node.inputs[0] in case.variables:
            few_dy = np.stack([self._mixed(dy, sample) for sample in self._SAMPLES])
            (dx,), _ = node.op.backward(few_dy, [few_x], weights)
            assert dx is not None
            expected |= self._by_sample(gradient_label(node.inputs[0]), dx)
        if names["weight"] in case.variables:
            narrow_x = widened(np.take(x, [0, -1], axis=node.op.traits.contracted_axis))
            narrow = {**weights, "weight": weights["weight"][:, [0, -1]]}
            _, gradients = node.op.backward(widened(dy), [narrow_x], narrow)
            expected |= {gradient_label(names[local]): found for local, found in gradients.items()}
        return expected

    def _by_sample(self, label: str, few: Array) -> dict[str, Array]:
        return {f"{label}, {sample}": one for sample, one in zip(self._SAMPLES, few, strict=True)}

    def comparable(self, label: str, observed: Observation) -> Array:
        if label in observed:
            return observed[label][:, [0, -1]] if observed[label].ndim > 1 else observed[label]
        whole, _, sample = label.rpartition(", ")
        return self._mixed(observed[whole], sample)
