"""Whole networks and groups.

In float32 a few ReLUs flip, which moves honest gradients by whole percents. So the wiring is
checked in float64 on a small batch, and the timed call only for being finite and for agreeing
with the other targets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np

from xbench.lowering.case import Case
from xbench.lowering.runnable import OUTPUT
from xbench.ops.base import Array
from xbench.plugin.adapter import Unsupported
from xbench.verify.base import Check, Observation, SideRun
from xbench.verify.exact import expected_tensors
from xbench.verify.optimizer import check_optimizer
from xbench.verify.tolerance import Outcome, judged, relative_error, rms

# For each dtype: the check's name, the limits for the output and for a gradient, and the share
# of the largest gradient below which one counts as cancelled (a bias before a batch norm).
_LEVELS = {
    "float64": ("wiring", 1e-7, 1e-7, 1e-4),
    "float32": ("wiring_float32", 2e-3, 0.1, 1e-2),
}
_AGREEMENT = 0.05
_NEGLIGIBLE = 0.01
_SMALL_MACS = 1e8


class WiringCheck(Check):
    summarized = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._expected: dict[str, dict[str, Array]] = {}

    def _small(self, dtype: str) -> Case:
        graph = self.case.graph
        batch = min(graph.batch, 4 if graph.macs / graph.batch < _SMALL_MACS else 2)
        small = graph.with_batch(batch).without_randomness()
        return Case(small, self.case.phase, dtype, self.case.seed)

    @property
    def before_key(self) -> str:
        # Networks that differ only in batch, dtype or feed are wired alike.
        return f"wiring {self._small('float64').key} {self.case.optimizer}"

    def before(self, run: SideRun, tf32: bool) -> Outcome:
        try:
            dtype, observed = "float64", run(self._small("float64"), 1)
        except Unsupported:
            dtype, observed = "float32", run(self._small("float32"), 1)
        if dtype not in self._expected:
            self._expected[dtype] = expected_tensors(self._small(dtype))
        expected = self._expected[dtype]
        name, output_limit, gradient_limit, negligible = _LEVELS[dtype]
        gradients = {label for label in expected if label.startswith("gradient")}
        floor = negligible * max((rms(expected[label]) for label in gradients), default=0.0)
        errors = {
            label: (relative_error(observed[label], array, floor), gradient_limit)
            if label in gradients
            else (relative_error(observed[label], array), output_limit)
            for label, array in expected.items()
        }
        outcome = judged(name, errors)
        if self.case.optimizer == "none" or outcome.failure:
            return outcome
        return replace(outcome, failure=check_optimizer(self.case.optimizer, dtype, run).failure)

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        for label, size in observed[0].items():
            if not np.isfinite(size):
                return Outcome("wiring", failure=f"{label} is not finite in {self.case.dtype}")
        return Outcome("wiring")

    @property
    def comparable_across_targets(self) -> bool:
        return self.case.dtype == "float32" and not self.case.graph.random


def disagreements(summaries: Mapping[str, Observation]) -> dict[str, str]:
    """The targets whose timed call strays from the others', each with the worst tensor.

    With two targets the first is the measure; with more, the median.
    """
    first = next(iter(summaries.values()), {})
    usual = {
        label: median_low(float(seen[label]) for seen in summaries.values())
        if len(summaries) > 2
        else float(first[label])
        for label in first
    }
    floor = _NEGLIGIBLE * max((size for label, size in usual.items() if label != OUTPUT), default=0)
    found = {}
    for target, seen in summaries.items():
        strays = {
            label: abs(float(seen[label]) - size)
            / (max(size, 0 if label == OUTPUT else floor) or 1)
            for label, size in usual.items()
        }
        worst = max(strays, key=strays.__getitem__)
        if strays[worst] > _AGREEMENT:
            found[target] = f"the norm of {worst} is {strays[worst]:.0%} off the other targets'"
    return found
