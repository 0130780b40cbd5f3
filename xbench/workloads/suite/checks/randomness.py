"""Check ops that draw random numbers by their statistical properties."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil, isfinite, sqrt

import numpy as np

from xbench.graph.dtypes import item_bytes
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.lowering.work import OUTPUT, gradient_label
from xbench.ops.base import Array
from xbench.verify.deviation import Limit, deviation
from xbench.verify.oracle import Observation
from xbench.verify.tolerance import Outcome, norm, relative_error, tolerance
from xbench.workloads.suite.checks.base import Check, SideRun
from xbench.workloads.suite.checks.exact import ExactCheck

_NAME = "properties"
# Correct randomness is off by this many standard deviations about once in a billion.
_SIGMAS = 6
_IMPOSSIBLE_CHANCE = 1e-12
_MAX_CALLS = 200
# Two random masks almost surely differ somewhere once this many differences are expected.
_ENOUGH_DIFFERENCES = 25


class DropoutCheck(Check):
    """The check of a dropout layer. It tests the kept share, the scale, that each call has a fresh
    mask, and that backward uses the same mask."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        node = case.graph.nodes[0]
        self._rate: float = node.op.arguments(case.graph.input_shapes(node))["rate"]
        self._input = node.inputs[0]
        if case.phase is Phase.FORWARD:
            needed = ceil(_ENOUGH_DIFFERENCES / self._differences(node.output.size))
            self.calls = min(1 + needed, _MAX_CALLS)

    def _differences(self, values: int) -> float:
        """Return in how many of so many `values` two independent masks are expected to differ."""
        return 2 * self._rate * (1 - self._rate) * values

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        values = self.case.values
        keep = 1 - self._rate
        x = values.input(self._input).astype(np.float64)
        visible = x != 0  # A zero looks the same whether it is kept or dropped.
        masks = [(seen[OUTPUT] != 0) & visible for seen in observed]
        pairs = {OUTPUT: (observed[0][OUTPUT], x * masks[0] / keep)}
        if self.case.phase.has_gradients:
            label = gradient_label(self._input)
            expected = values.output_gradient().astype(np.float64) * masks[0] / keep
            pairs[label] = (observed[0][label] * visible, expected)
        limit = Limit(tolerance(self.case.dtype))
        failures = (deviation(label, *pair, limit) for label, pair in pairs.items())
        error = max(relative_error(*pair) for pair in pairs.values())
        outcome = Outcome(
            _NAME, error if isfinite(error) else None, next(filter(None, failures), None)
        )

        draws = int(visible.sum()) * len(masks)
        kept = sum(int(mask.sum()) for mask in masks)
        # Random numbers of 16 bits are too coarse to hit every rate.
        coarse = draws / 128 if item_bytes(self.case.dtype) == 2 else 0
        if abs(kept - draws * keep) > _SIGMAS * (sqrt(draws * keep * self._rate) + 1) + coarse:
            return replace(
                outcome, failure=f"output keeps {kept / draws:.1%} of values, not {keep:.1%}"
            )
        if stuck := self._stuck_slice(masks, visible):
            return replace(outcome, failure=stuck)
        decisive = self._differences(draws - int(visible.sum())) >= _ENOUGH_DIFFERENCES
        if decisive and all(np.array_equal(masks[0], mask) for mask in masks[1:]):
            return replace(outcome, failure="output has the same mask on every call")
        return outcome

    def _stuck_slice(self, masks: Sequence[Array], visible: Array) -> str | None:
        """Name a sample or channel that is all dropped or all kept, if chance cannot explain it."""
        for axis in range(visible.ndim):
            others = tuple(other for other in range(visible.ndim) if other != axis)
            draws, kept = visible.sum(others) * len(masks), sum(m.sum(others) for m in masks)
            for verb, count, chance in (("drops", 0, self._rate), ("keeps", draws, 1 - self._rate)):
                stuck = np.flatnonzero((kept == count) & (chance**draws < _IMPOSSIBLE_CHANCE))
                if stuck.size:
                    return f"output {verb} every value at index {stuck[0]} of axis {axis}"
        return None


class RandomOpCheck(Check):
    """The check of a random op other than dropout. The op must be exact with its randomness off;
    with it on, unbiased and different on each call."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.calls = 2 if case.phase is Phase.FORWARD else 1

    @cached_property
    def _without_randomness(self) -> ExactCheck:
        return ExactCheck(replace(self.case, graph=self.case.graph.without_randomness()))

    def before(self, run: SideRun, tf32: bool) -> Outcome:
        return replace(
            self._without_randomness.judge([run(self._without_randomness.case, 1)], tf32),
            check=_NAME,
        )

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        rows = self.case.graph.output.size // self.case.graph.output.shape[-1]
        for label, expected in self._without_randomness.expectation.tensors.items():
            actual, size = observed[0][label], norm(expected)
            if not np.isfinite(actual).all():
                return Outcome(_NAME, failure=f"{label} is not finite")
            scale = float(np.sum(actual * expected)) / size**2 if size else 1.0
            noise = relative_error(actual, expected) / sqrt(rows)
            if abs(scale - 1) > _SIGMAS * noise + tolerance(self.case.dtype, tf32):
                return Outcome(
                    _NAME, failure=f"{label} is on average {scale:.3g} times its true size"
                )
        decisive = len(observed) > 1 and rows >= 10 * _ENOUGH_DIFFERENCES
        if decisive and np.array_equal(observed[0][OUTPUT], observed[1][OUTPUT]):
            return Outcome(_NAME, failure="output has the same mask on every call")
        return Outcome(_NAME)
