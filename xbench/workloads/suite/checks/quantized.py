"""Check quantized cases by their own scheme, and measure their error against floating point."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from xbench.graph.model import Graph
from xbench.lowering.case import Case
from xbench.lowering.work import OUTPUT
from xbench.verify.oracle import Observation
from xbench.verify.tolerance import Outcome, relative_error, tolerance
from xbench.workloads.suite.checks.base import SideRun
from xbench.workloads.suite.checks.exact import ExactCheck
from xbench.workloads.suite.checks.expectation import Expectation
from xbench.workloads.suite.checks.wiring import WiringCheck

# One input that is rounded the other way changes later layers' roundings, until those are
# independent of the reference's. Two such results are √2 times their errors apart.
_INDEPENDENT = 2.0
_ROUNDINGS = 4
# Fewer output values may lie near the unquantized ones by chance, making the limit too tight.
_ENOUGH_VALUES = 32


def _in_float(case: Case) -> Case:
    return case.with_graphs(Graph.without_quantization)


class QuantizedCheck(ExactCheck):
    """The exact check of a quantized layer, which also reports its error against floating point."""

    @cached_property
    def _float(self) -> Expectation:
        return Expectation(_in_float(self.case))

    def judge(self, observed: Sequence[Observation], tf32: bool) -> Outcome:
        outcome = super().judge(observed, tf32)
        if self.case.draw != "usual":
            return outcome
        error = relative_error(observed[0][OUTPUT], self._float.tensors[OUTPUT])
        return replace(outcome, from_float=error)


class QuantizedWiringCheck(WiringCheck):
    """The check of a quantized network. Its wiring is checked in floating point, where the limit is
    tight. Then the quantized network, on a small batch, must be as near to its reference as
    quantization allows."""

    def _small_case(self, dtype: str) -> Case:
        return _in_float(super()._small_case(dtype))

    @cached_property
    def _quantized(self) -> Case:
        return super()._small_case(self.case.dtype)

    @cached_property
    def _outputs(self) -> Observation:
        cases = {"quantized": self._quantized, "float": _in_float(self._quantized)}
        return {name: Expectation(case).tensors[OUTPUT] for name, case in cases.items()}

    @property
    def before_key(self) -> str:
        return f"{super().before_key} {self._quantized.key}"

    def before(self, run: SideRun, tf32: bool) -> Outcome:
        outcome = super().before(run, tf32)
        if outcome.failure or outcome.doubt or self.case.graph.output.kind != "float":
            return outcome
        output = run(self._quantized, 1)[OUTPUT]
        expected, in_float = self._outputs["quantized"], self._outputs["float"]
        limit = _INDEPENDENT * relative_error(expected, in_float)
        limit += _ROUNDINGS * tolerance(self.case.dtype, tf32)
        error = relative_error(output, expected)
        # Written with `not`, the comparison also fails an error of NaN.
        if not error <= limit and output.size >= _ENOUGH_VALUES:
            failure = f"quantized, its output is off by {error:.2g} (relative L2 error)"
            return replace(outcome, failure=failure)
        return replace(outcome, from_float=relative_error(output, in_float))
