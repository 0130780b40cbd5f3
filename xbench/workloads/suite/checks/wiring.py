"""Check whole networks and groups of layers.

In float32 a few ReLUs flip, which moves correct gradients by whole percents. So the layers are
checked one by one as they are timed, and the wiring in float64 on a small batch. The timed call
must be finite, follow its inputs, repeat itself, and agree with the other targets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf

import numpy as np

from xbench.errors import Unsupported
from xbench.graph.dtypes import item_bytes, rounding
from xbench.graph.model import Graph
from xbench.graph.values import Draw
from xbench.lowering.case import Case
from xbench.lowering.work import OUTPUT, gradient_label
from xbench.verify.deviation import Limit
from xbench.verify.oracle import Observation, PassedCall
from xbench.verify.tolerance import ZERO, Outcome, relative_error, rms
from xbench.workloads.suite.checks.base import Check, SideRun
from xbench.workloads.suite.checks.expectation import Expectation
from xbench.workloads.suite.checks.optimizer import check_optimizer

# For each dtype: the check's name, the limits for the output and for a gradient, and the share
# of the largest gradient below which one counts as cancelled (a bias before a batch norm).
_LEVELS = {
    "float64": ("wiring", Limit(1e-7), Limit(1e-7), 1e-4),
    "float32": ("wiring_float32", Limit(2e-3), Limit(0.1, each=inf), 1e-2),
}
_NAME = "wiring"
# The root mean squares of a tensor from two calls may differ by this share.
_AGREEMENT = 0.05
# Against the reference, they may differ by this many standard deviations of noise more.
_SIGMAS = 4
# A tensor other than the output counts as at least this share of the largest such tensor.
_NEGLIGIBLE = 0.01
# A true change this large cannot be rounded away.
_NOTICEABLE = 0.1
# Below this many multiply-adds for each sample, the small batch is 4 and not 2.
_SMALL_MACS = 1e8
# Any value may be off by this many roundings of 1. A saturated function's tail, such as 1 - tanh²,
# is a difference of values near 1. It keeps their error however small it is, and the layers
# around it magnify that error.
_LOST_TO_SATURATION = 256


class WiringCheck(Check):
    """The check of a network or group: exact on a small batch, and by each tensor's root mean
    square for the timed call."""

    summarized = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._small_expectations: dict[str, Expectation] = {}

    @cached_property
    def _full_batch(self) -> Expectation:
        """The reference at the real batch size. It is slow, and only decides who is at fault."""
        return Expectation(replace(self.case, graph=self.case.graph.without_randomness()))

    def _small_case(self, dtype: str) -> Case:
        """Return the case in `dtype`, without randomness or an optimizer, and at a batch of at most
        4 unless the batch is what varies."""
        case = self.case
        *others, last = case.varied or [case.graph]
        batch = min(last.batch, 4 if last.macs / last.batch < _SMALL_MACS else 2)
        plain = Case(case.graph, case.phase, dtype, case.seed, varied=case.varied, index=case.index)
        if all(other.batch == last.batch for other in others):  # A varying batch is kept.
            plain = plain.with_graphs(lambda graph: graph.with_batch(batch))
        return plain.with_graphs(Graph.without_randomness)

    @property
    def before_key(self) -> str:
        # Networks that differ only in batch, dtype or feed are wired alike.
        return f"wiring {self._small_case('float64').key} {self.case.optimizer}"

    def before(self, run: SideRun, tf32: bool) -> Outcome:
        try:
            dtype, observed = "float64", run(self._small_case("float64"), 1)
        except Unsupported:
            dtype, observed = "float32", run(self._small_case("float32"), 1)
        expectation = self._small_expectations.setdefault(
            dtype, Expectation(self._small_case(dtype))
        )
        name, of_output, of_gradient, negligible = _LEVELS[dtype]
        gradients = set(map(gradient_label, self.case.variables))
        sizes = [rms(array) for label, array in expectation.tensors.items() if label in gradients]
        lost = _LOST_TO_SATURATION * rounding(dtype)
        least = max(negligible * max(sizes, default=0.0), lost / of_gradient.share)
        of_gradient = replace(of_gradient, least_size=least)
        of_output = replace(of_output, least_size=lost / of_output.share)
        outcome = expectation.judge(
            name, observed, lambda label: of_gradient if label in gradients else of_output, tf32
        )
        if self.case.optimizer == "none" or outcome.failure:
            return outcome
        return replace(outcome, failure=check_optimizer(self.case.optimizer, dtype, run))

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        for label, size in observed[0].items():
            if not np.isfinite(size):
                if cause := self._full_batch.overflow():
                    return Outcome(_NAME, doubt=cause)
                return Outcome(_NAME, failure=f"{label} is not finite in {self.case.dtype}")
        return Outcome(_NAME)

    def judge_later(
        self, observed: Observation, checksum: int, passed: Mapping[Draw, PassedCall], tf32: bool
    ) -> Outcome:
        case = self.case
        outcome = self.judge([observed], tf32)
        if outcome.failure or outcome.doubt or case.graph.random:
            return outcome
        for draw, seen in passed.items():
            if draw != case.draw and seen.checksum == checksum and self._differs_from(draw):
                return Outcome(_NAME, failure="its results are those of earlier inputs")
            if draw == case.draw and case.optimizer == "none":
                for label in _size_excesses(observed, seen.summary):
                    sizes = f"{observed[label]:.4g}, and was {seen.summary[label]:.4g} at first"
                    return Outcome(_NAME, failure=f"the root mean square of {label} is {sizes}")
        return outcome

    def _differs_from(self, draw: Draw) -> bool:
        """Return whether the true results on `draw` differ too much from this case's for a target
        to give both the same bits."""
        case = self.case
        # An optimizer's step is too small to show a gradient.
        variables = case.variables if case.optimizer == "none" else []
        if not (case.graph.output.shape or variables) and item_bytes(case.dtype) == 2:
            return False  # In 16 bits, two losses often round to the same value.
        other = self.on(draw)._full_batch.tensors
        least = _NOTICEABLE if item_bytes(case.dtype) == 2 else _NOTICEABLE / 100
        changes = (
            relative_error(other[label], array, 1.0)
            for label, array in self._full_batch.tensors.items()
            if label in (OUTPUT, *map(gradient_label, variables))
        )
        return any(change > least for change in changes)

    def blame(self, summary: Observation, others: Sequence[Observation]) -> Outcome:
        """If a target's timed call disagrees with another's, ask the reference whether it is
        wrong."""
        if self.case.graph.random or not any(_size_excesses(summary, other) for other in others):
            return Outcome(_NAME)
        true = {label: np.array(rms(array)) for label, array in self._full_batch.tensors.items()}
        for label, excess in _size_excesses(summary, true).items():
            # A saturated function may round its whole tail away, which is one rounding of 1.
            spread = rms(self._full_batch.noise(label, Limit(_AGREEMENT))) + rounding(
                self.case.dtype
            )
            noise = _SIGMAS * spread
            # Noise as large as the tensor is only a lower bound.
            if noise < min(excess, float(true[label])):
                sizes = f"{summary[label]:.4g}, not {true[label]:.4g}"
                return Outcome(_NAME, failure=f"the root mean square of {label} is {sizes}")
        return Outcome(_NAME)


def _size_excesses(summary: Observation, measure: Observation) -> dict[str, float]:
    """Return the tensors whose root mean squares in `summary` differ too much from those in
    `measure`, each with the amount by which it exceeds the limit."""
    sizes = {label: float(measure[label]) for label in measure.keys() & summary.keys()}
    floor = _NEGLIGIBLE * max((size for label, size in sizes.items() if label != OUTPUT), default=0)
    excesses = {
        label: abs(float(summary[label]) - size)
        - _AGREEMENT * max(size, ZERO, 0 if label == OUTPUT else floor)
        for label, size in sorted(sizes.items())
    }
    return {label: excess for label, excess in excesses.items() if excess > 0}
