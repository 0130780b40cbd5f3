"""Explain a mismatch: where it arises, its likely cause, and the option that would accept it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from xbench.errors import Unsupported
from xbench.graph.phase import Phase
from xbench.lowering.work import gradient_label
from xbench.plugin.model import ModelWeight
from xbench.workloads.code.check import hints
from xbench.workloads.code.check.baseline import Verdict
from xbench.workloads.code.check.diagnosis import ModuleComparison, path_text
from xbench.workloads.code.check.judge import Judge
from xbench.workloads.code.contender import Contender, ContenderFailed
from xbench.workloads.code.results import is_gradient, is_output
from xbench.workloads.code.trial import Draw
from xbench.workloads.code.weights.matching import is_square, owner


class MismatchExplainer:
    """The writer of the message for a mismatch between one contender and the baseline."""

    def __init__(
        self, judge: Judge, contender: Contender, baseline: Contender, gradients: bool
    ) -> None:
        """With `gradients`, make any suggested tolerance cover the training step too."""
        self._judge, self._contender, self._baseline = judge, contender, baseline
        self._phases = (Phase.FORWARD, Phase.STEP) if gradients else (Phase.FORWARD,)

    def of_forward(self, verdict: Verdict, draw: Draw) -> str:
        """Return the message for a forward pass that differs, with its likely cause and a hint."""
        label, failure = next(iter(verdict.wrong.items()))
        if hint := hints.other_answer(verdict):
            return hints.with_hint(failure, hint)
        if mode := self._mode_difference():
            return hints.with_hint(failure, mode)
        cause = self._cause(verdict, draw) if is_output(label) else None
        return hints.with_hint(
            hints.with_hint(failure, cause),
            self._tolerance_hint(verdict) or hints.other_outputs(verdict),
        )

    def of_step(self, verdict: Verdict) -> str:
        """Return the message for a step that differs, naming the first wrong gradient in
        backward."""
        if not all(map(is_gradient, verdict.wrong)):
            return next(text for label, text in verdict.wrong.items() if not is_gradient(label))
        # Backward meets the modules last to first.
        weights = {gradient_label(w.name): w for w in self._baseline.weights.described.values()}
        calls = self._baseline.calls
        places = {n: owner(weights[n].module, calls) if n in weights else -1 for n in verdict.wrong}
        label = max(places, key=places.__getitem__)
        text = verdict.wrong[label]
        if places[label] > 0:
            call = calls[places[label]]
            text += (
                f". The first module that differs in backward is {path_text(call)} ({call.kind})"
            )
        cause = "a gradient is stopped, or a custom one is wrong"
        if not np.any(verdict.pairs[label][1]):
            cause = "a missing gradient, from a frozen weight, `detach` or `stop_gradient`"
        return hints.with_hint(f"{text}. Likely cause: {cause}", self._tolerance_hint(verdict))

    def _tolerance_hint(self, verdict: Verdict) -> str | None:
        """Suggest a --tolerance that would accept the mismatch. The error is measured as the user
        would then run the code: in its own dtype, on the real weights."""
        if self._judge.rules.same or not hints.tolerance_for(verdict.outcome.error):
            return None
        errors = []
        for phase in self._phases:
            with suppress(ContenderFailed, Unsupported):
                found = self._judge.as_timed(self._contender, self._baseline, "usual", phase)
                for label in found.wrong.keys() - found.comparison.errors.keys():
                    expected, actual = found.pairs.get(label, (np.zeros(0), np.ones(1)))
                    same_shape = expected.shape == actual.shape
                    errors.append(float(np.mean(expected != actual)) if same_shape else np.inf)
                errors.append(np.inf if found.outcome.error is None else found.outcome.error)
        return hints.lower_precision(max(errors, default=None) or verdict.outcome.error)

    def _mode_difference(self) -> str | None:
        """Return a sentence if only one side is in training mode, or only the contender is
        random."""
        contender, baseline = self._contender, self._baseline
        modes = [one.loaded.training and one.trial.training for one in (contender, baseline)]
        if modes[0] != modes[1]:
            ours, theirs = ("training" if mode else "inference" for mode in modes)
            return (
                f"It is in {ours} mode, and the baseline in {theirs} mode; put both in one, or "
                "give --inference"
            )
        if contender.random and not baseline.random:
            return "It draws random numbers, and the baseline does not"
        return None

    def _cause(self, verdict: Verdict, draw: Draw) -> str | None:
        """Return sentences on the first module that differs and the likely cause, if any is
        found."""
        contender, baseline = self._contender, self._baseline
        if contender.ported:
            moved = (
                f"; check how {contender.first_suspect_weight} was copied"
                if contender.first_suspect_weight
                else ""
            )
            return f"It holds the values of {baseline.id}'s weights, so they ran as they are{moved}"
        if not contender.shares_weights:
            return f"It runs on its own weights, which must equal those of {baseline.id}"
        error = verdict.outcome.error or 1.0
        modules = self._judge.modules(contender, baseline, draw, error)
        trial = baseline.widest(**self._judge.changes(contender, baseline, draw))
        where = modules.place()
        cause = modules.other_setting() or modules.other_activation(
            baseline.trace(trial, modules.recent()).activated
        )
        if not cause and (weight := self._transposed_weight(modules, draw, error)):
            where = modules.place_of(weight)
            cause = f"its square weight {weight.name} is used transposed"
        cause = cause or modules.missing_weight() or self._other_buffer() or modules.usual_cause()
        if not cause and draw == "small":
            cause = self._eps_cause(error)
        sentences = []
        if modules.theirs.calls[1:] and modules.ours.calls[1:]:
            sentences.append(f"The first module that differs is {where}")
        if cause:
            sentences.append(f"Likely cause: {cause}")
        return ". ".join(sentences) or None

    def _other_buffer(self) -> str | None:
        """Name a buffer that has the same name in both models but other values, if there is one."""
        ours, theirs = self._contender.weights, self._baseline.weights
        buffers = [w.name for w in ours.described.values() if w.buffer and w.name in theirs.files]
        for name in buffers:
            if not np.array_equal(np.load(ours.files[name]), np.load(theirs.files[name])):
                return f"its buffer {name} is not the baseline's; --match {name}={name} shares it"
        return None

    def _eps_cause(self, error: float) -> str | None:
        """Blame an eps if `error`, found on small inputs, is far above the error on normal ones."""
        usual = self._judge.verdict(
            self._contender, self._baseline, "new", Phase.FORWARD
        ).outcome.error
        return "an eps, as the error grows on small values" if error > 10 * (usual or 0.0) else None

    def _transposed_weight(
        self, modules: ModuleComparison, draw: Draw, error: float
    ) -> ModelWeight | None:
        """Find a square weight whose transposition brings the contender closer to the baseline."""
        contender, baseline = self._contender, self._baseline
        original = contender.trial
        try:
            for weight in filter(is_square, modules.suspects(reach=3)):
                turned = replace(weight, axes=(weight.axes or (0, 1))[::-1])
                described = {**original.match.own.described, weight.name: turned}
                own = original.match.own.model_copy(update={"described": described})
                contender.change(match=original.match.model_copy(update={"own": own}))
                then = self._judge.modules(contender, baseline, draw, error, modules.theirs.calls)
                if then.agreeing > modules.agreeing:
                    return weight
                if not self._judge.verdict(contender, baseline, draw, Phase.FORWARD).wrong:
                    return weight
        finally:
            contender.trial = original
        return None
