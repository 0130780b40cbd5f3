"""Run a contender and the baseline eagerly on the same trial, and hold them against each other."""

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

# A kernel that reads float64 as float32 gives other results, not more exact ones.
_SAME_IN_ANY_DTYPE = 0.3
# Modules' tensors agree within this share of the error at the end, and within these bounds.
_OF_THE_ERROR, _MOST_SHARE = 0.01, 1e-4


def differ(first: Results, second: Results, chosen: Sequence[str], share: float) -> bool:
    """Whether two calls of one contender gave or changed other things."""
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
    trial = trial.but(eager=True, phase=Phase.FORWARD)
    first, second = (contender.observe(trial.but(seed=seed)) for seed in (0, 1))
    return differ(second, first, () if trial.call else contender.chosen, tolerance(trial.dtype))


def widest_precision(contender: Contender, **changes: bool) -> str:
    trial = contender.trial.but(eager=True, **changes)
    wider = [name for name in ("float64", "float32") if item_bytes(name) > item_bytes(trial.dtype)]
    own = contender.observe(trial)
    for precision in wider:
        with suppress(Unsupported):
            found = contender.observe(trial.but(precision=precision, tentative=True))
            if _has_widened(found, own, trial.dtype) and not differ(
                found, own, contender.chosen, _SAME_IN_ANY_DTYPE
            ):
                return precision
    return trial.dtype


def _has_widened(found: Results, own: Results, dtype: str) -> bool:
    """Code that casts to its usual dtype gains nothing from wider inputs."""
    dtypes = {leaf.name: real_dtype(leaf.dtype) for leaf in found.structure.output.leaves()}
    usual = [leaf for leaf in own.structure.output.leaves() if leaf.kind == "array"]
    narrow = compute_dtype(dtype)
    return not any(real_dtype(x.dtype) == narrow == dtypes.get(x.name) for x in usual)


def reference_for(
    contender: Contender, lead: Contender, trial: Trial, rounds_in: str
) -> BaselineOracle:
    """`trial` is the baseline's. The contender's results are computed in `rounds_in`."""
    trial = trial.but(dtype=contender.trial.dtype)
    if contender.ported:
        trial = trial.but(by_value=contender.ported.baseline)
    return BaselineOracle(
        lead.observe, lead.widest(trial), min(rounds_in, lead.precision, key=item_bytes)
    )


class Judge:
    """It keeps the baseline's results, which all contenders are held against."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        # What turns the baseline's randomness off; empty if it has none.
        self.without_randomness: dict[str, bool] = {}
        self._references: dict[Any, BaselineOracle] = {}

    def forget(self) -> None:
        self._references.clear()

    def changes(
        self, contender: Contender, lead: Contender, draw: Draw, exact: bool = True
    ) -> dict[str, Any]:
        """What both sides' trials have in common."""
        redrawn = exact and self.rules.is_exact and contender.shares_weights and lead.shares_weights
        return {
            **self.without_randomness,
            "draw": draw,
            "redrawn": redrawn,
            "dtype": contender.trial.dtype,
        }

    def verdict(
        self, contender: Contender, lead: Contender, draw: Draw, phase: Phase, **more: Any
    ) -> Verdict:
        """In the widest dtype that both run in, and on seeded weights. If the user has loosened the
        check, it is in their own dtype and on their own weights, which that was chosen for."""
        changes = {**self.changes(contender, lead, draw), "phase": phase, **more}
        own = contender.trial.dtype
        if not self.rules.is_exact or contender.precision == own:
            return self._held(contender, lead, own, changes)
        try:
            verdict = self._held(contender, lead, contender.precision, changes)
        except Unsupported:  # Only its forward pass runs that wide.
            contender.precision = own
            return self._held(contender, lead, own, changes)
        if verdict.wrong and lead.trial.dtype == own:
            # Code may ask its dtype for an eps, and so differ only when it is widened.
            usual = self._held(contender, lead, own, changes)
            errors = usual.outcome.error, verdict.outcome.error
            if not usual.wrong and (errors[0] or 0.0) < (errors[1] or np.inf) / 10:
                contender.precision = own
                return usual
        return verdict

    def as_timed(self, contender: Contender, lead: Contender, draw: Draw, phase: Phase) -> Verdict:
        """In the contender's own dtype, and on the real weights."""
        changes = {**self.changes(contender, lead, draw, exact=False), "phase": phase}
        return self._held(contender, lead, contender.trial.dtype, changes)

    def _held(
        self, contender: Contender, lead: Contender, precision: str, changes: dict[str, Any]
    ) -> Verdict:
        trial = contender.trial.but(eager=True, precision=precision, **changes)
        observed = contender.observe(trial.but(tentative=precision != trial.dtype))
        key = (lead, lead.precision, precision, contender.ported and contender, *changes.items())
        if key not in self._references:
            self._references[key] = reference_for(
                contender, lead, lead.trial.but(**changes), precision
            )
        rules, tf32 = rules_between(contender, lead, self.rules), contender.client.target.tf32
        return self._references[key].judge(
            observed, rules, tf32, strict=trial.redrawn and bool(trial.match.links)
        )

    def modules(
        self,
        contender: Contender,
        lead: Contender,
        draw: Draw,
        error: float,
        theirs: Sequence[ModuleCall] = (),
    ) -> ModuleComparison:
        """`error` is that of the outputs. `theirs` is the baseline's trace, if it is at hand."""
        changes = self.changes(contender, lead, draw)
        theirs = theirs or lead.trace(lead.widest(**changes)).calls
        ours = contender.trace(contender.widest(**changes)).calls
        narrowest = min(contender.precision, lead.precision, key=item_bytes)
        least = max(tolerance(narrowest) / 10, 1e-6)
        share = max(min(_OF_THE_ERROR * error, _MOST_SHARE), least)
        return ModuleComparison(theirs, ours, contender.trial.match, share)
