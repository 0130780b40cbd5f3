"""Run a contender and the baseline eagerly on the same inputs, and compare their results."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xbench.errors import Unsupported
from xbench.graph.dtypes import compute_dtype, item_bytes
from xbench.graph.phase import Phase
from xbench.verify.tolerance import relative_error, tolerance
from xbench.workloads.code.check.baseline import BaselineOracle, Verdict
from xbench.workloads.code.check.counterparts import rules_between
from xbench.workloads.code.check.diagnosis import ModuleComparison
from xbench.workloads.code.check.pairing import pair_results
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.dtypes import real_dtype
from xbench.workloads.code.results import Results, is_gradient
from xbench.workloads.code.trial import Draw, ModuleCall, Trial

# A wider run that is off by more than this is broken, as when a kernel reads float64 as float32.
_MAX_WIDENING_ERROR = 0.3
# Two modules' tensors count as equal within this share of the error in the final output.
_MODULE_ERROR_SHARE = 0.01
# That tolerance is capped here, unless the dtype itself needs more.
_MAX_MODULE_TOLERANCE = 1e-4


def results_differ(first: Results, second: Results, chosen: Sequence[str], share: float) -> bool:
    """Return whether two calls of one contender differ by a relative error of more than `share`, in
    the `chosen` outputs or in what they changed. Gradients are ignored."""
    pairing = pair_results(second, first, Rules(outputs=chosen))
    for label, actual in pairing.observed.items():
        if is_gradient(label):
            continue
        expected = second.arrays[label]
        ours, theirs = (np.nan_to_num(array, posinf=0, neginf=0) for array in (actual, expected))
        if ours.shape != theirs.shape or relative_error(ours, theirs) > share:
            return True
    return bool(pairing.wrong)


def is_random(contender: Contender, trial: Trial) -> bool:
    """Return whether a contender's forward pass gives other results under another seed."""
    trial = trial.but(eager=True, phase=Phase.FORWARD)
    first, second = (contender.observe(trial.but(seed=seed)) for seed in (0, 1))
    return results_differ(
        second, first, () if trial.call else contender.chosen, tolerance(trial.dtype)
    )


def widest_precision(contender: Contender, **changes: bool) -> str:
    """Return the widest dtype in which a contender runs and still gives about the same results."""
    trial = contender.trial.but(eager=True, **changes)
    wider = [name for name in ("float64", "float32") if item_bytes(name) > item_bytes(trial.dtype)]
    own = contender.observe(trial)
    for precision in wider:
        with suppress(Unsupported):
            found = contender.observe(trial.but(precision=precision, tentative=True))
            if _has_widened(found, own, trial.dtype) and not results_differ(
                found, own, contender.chosen, _MAX_WIDENING_ERROR
            ):
                return precision
    return trial.dtype


def _has_widened(found: Results, own: Results, dtype: str) -> bool:
    """Return whether a run on wider inputs gave no output in the usual dtype. Code that casts back
    to its usual dtype gains nothing from wider inputs."""
    dtypes = {leaf.name: real_dtype(leaf.dtype) for leaf in found.structure.output.leaves()}
    usual = [leaf for leaf in own.structure.output.leaves() if leaf.kind == "array"]
    narrow = compute_dtype(dtype)
    return not any(real_dtype(x.dtype) == narrow == dtypes.get(x.name) for x in usual)


def reference_for(
    contender: Contender, baseline: Contender, trial: Trial, compared_dtype: str
) -> BaselineOracle:
    """Make the oracle that a contender's results in `compared_dtype` are checked against. `trial`
    says how the baseline is called."""
    trial = trial.but(dtype=contender.trial.dtype)
    if contender.ported:
        trial = trial.but(by_value=contender.ported.baseline)
    return BaselineOracle(
        baseline.observe,
        baseline.widest(trial),
        min(compared_dtype, baseline.precision, key=item_bytes),
    )


class Judge:
    """Eager comparisons of contenders with the baseline, whose results are cached between them."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        # The changes to a trial that turn the baseline's randomness off. Empty if it has none.
        self.without_randomness: dict[str, bool] = {}
        self._references: dict[Any, BaselineOracle] = {}

    def forget(self) -> None:
        """Drop the baseline's cached results."""
        self._references.clear()

    def changes(
        self, contender: Contender, baseline: Contender, draw: Draw, exact: bool = True
    ) -> dict[str, Any]:
        """Return the settings that the contender's trial and the baseline's must share."""
        redrawn = (
            exact and self.rules.is_exact and contender.shares_weights and baseline.shares_weights
        )
        return {
            **self.without_randomness,
            "draw": draw,
            "redrawn": redrawn,
            "dtype": contender.trial.dtype,
        }

    def verdict(
        self, contender: Contender, baseline: Contender, draw: Draw, phase: Phase, **more: Any
    ) -> Verdict:
        """Compare a contender with the baseline in their widest dtype, on seeded weights.

        A check that the user has loosened runs in the contender's own dtype and on the real
        weights, since the tolerance was chosen for those.
        """
        changes = {**self.changes(contender, baseline, draw), "phase": phase, **more}
        own = contender.trial.dtype
        if not self.rules.is_exact or contender.precision == own:
            return self._compare(contender, baseline, own, changes)
        try:
            verdict = self._compare(contender, baseline, contender.precision, changes)
        except Unsupported:  # Only its forward pass runs that wide.
            contender.precision = own
            return self._compare(contender, baseline, own, changes)
        if verdict.wrong and baseline.trial.dtype == own:
            # Code may ask its dtype for an eps, and so differ only when it is widened.
            usual = self._compare(contender, baseline, own, changes)
            own_error = usual.outcome.error or 0.0
            widened_error = verdict.outcome.error or np.inf
            if not usual.wrong and own_error < widened_error / 10:
                contender.precision = own
                return usual
        return verdict

    def as_timed(
        self, contender: Contender, baseline: Contender, draw: Draw, phase: Phase
    ) -> Verdict:
        """Compare a contender with the baseline in its own dtype, on the real weights."""
        changes = {**self.changes(contender, baseline, draw, exact=False), "phase": phase}
        return self._compare(contender, baseline, contender.trial.dtype, changes)

    def _compare(
        self, contender: Contender, baseline: Contender, precision: str, changes: dict[str, Any]
    ) -> Verdict:
        """Run a contender eagerly in `precision`, and compare its results with the baseline's."""
        trial = contender.trial.but(eager=True, precision=precision, **changes)
        observed = contender.observe(trial.but(tentative=precision != trial.dtype))
        key = (
            baseline,
            baseline.precision,
            precision,
            contender.ported and contender,
            *changes.items(),
        )
        if key not in self._references:
            self._references[key] = reference_for(
                contender, baseline, baseline.trial.but(**changes), precision
            )
        rules = rules_between(contender, baseline, self.rules)
        tf32 = contender.client.target.tf32
        return self._references[key].judge(
            observed, rules, tf32, strict=trial.redrawn and bool(trial.match.links)
        )

    def modules(
        self,
        contender: Contender,
        baseline: Contender,
        draw: Draw,
        error: float,
        theirs: Sequence[ModuleCall] = (),
    ) -> ModuleComparison:
        """Trace both models, to compare them module by module. `error` is the relative error of the
        outputs, and `theirs` is the baseline's trace if the caller already has it."""
        changes = self.changes(contender, baseline, draw)
        theirs = theirs or baseline.trace(baseline.widest(**changes)).calls
        ours = contender.trace(contender.widest(**changes)).calls
        narrowest = min(contender.precision, baseline.precision, key=item_bytes)
        least = max(tolerance(narrowest) / 10, 1e-6)
        share = max(min(_MODULE_ERROR_SHARE * error, _MAX_MODULE_TOLERANCE), least)
        return ModuleComparison(theirs, ours, contender.trial.match, share)
