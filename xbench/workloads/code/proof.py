"""Before anything is timed: show that each contender computes what the baseline does.

Both run eagerly, in the widest dtype that they can, and on seeded weights. The timed calls are
then held against the baseline on the real ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from math import prod
from typing import Any

from xbench.engine.workers.client import Failure
from xbench.graph.dtypes import item_bytes
from xbench.graph.phase import Phase
from xbench.lowering.work import gradient_label
from xbench.plugin.adapter import Unsupported
from xbench.plugin.model import ModelWeight
from xbench.verify.tolerance import Outcome, tolerance
from xbench.workloads.code.contender import Contender, Dropped
from xbench.workloads.code.diagnosis import Comparison, floats, path_text
from xbench.workloads.code.judging import NAME, Reference, Verdict
from xbench.workloads.code.matching import Hints, is_square, match, owner
from xbench.workloads.code.survey import differ, is_random, widest_precision
from xbench.workloads.code.trial import Draw, Match, ModuleCall
from xbench.workloads.code.values import matrix_shape

# Ways to take the randomness out of a call, the gentlest first.
_CALM: tuple[dict[str, bool], ...] = ({"dropout": False}, {"dropout": False, "training": False})
_MOST_GUESSES = 40
_WITHOUT_PROOF = "--unchecked times it without a proof"
# Modules' tensors agree within this share of the error at the end, and within these bounds.
_OF_THE_ERROR, _MOST_SHARE = 0.01, 1e-4


class Proof:
    def __init__(self, contenders: Sequence[Contender], names: Mapping[str, str]) -> None:
        self.contenders, self._names = contenders, names
        # What turns the baseline's randomness off; empty if it has none.
        self.calm: dict[str, bool] = {}
        self._references: dict[Any, Reference] = {}
        # Whose weights all use.
        self._owner = next(iter(self.able(Phase.FORWARD)), contenders[0])

    def able(self, phase: Phase) -> list[Contender]:
        """The first of them is the baseline of the check."""
        return [contender for contender in self.contenders if not contender.failure(phase)]

    @contextmanager
    def _dropping(self, phase: Phase) -> Iterator[None]:
        try:
            yield
        except Dropped as dropped:
            dropped.contender.fail(phase, dropped.failure)

    def share_weights(self) -> None:
        for contender in self.able(Phase.FORWARD)[1:]:
            self._rematch(contender, Hints(self._names))

    def _rematch(self, contender: Contender, hints: Hints) -> None:
        found = match(self._owner.side, contender.side, hints)
        contender.trial = contender.trial.but(match=found)

    def run(self, gradients: bool) -> None:
        self._settle_randomness()
        for contender in self.able(Phase.FORWARD):
            with self._dropping(Phase.FORWARD):
                contender.precision = widest_precision(contender, **self.calm)
        for phase in (Phase.FORWARD, Phase.STEP)[: 1 + gradients]:
            done: set[Contender] = set()
            # If the baseline drops out, the next takes its place.
            while waiting := [c for c in self.able(phase) if c not in done]:
                with self._dropping(phase):
                    self._prove(waiting[0], self.able(phase)[0], phase)
                    done.add(waiting[0])
            self._references.clear()

    def _settle_randomness(self) -> None:
        for contender in self.able(Phase.FORWARD):
            with self._dropping(Phase.FORWARD):
                contender.random = is_random(contender, contender.trial)
        able = self.able(Phase.FORWARD)
        if not (able and able[0].random):
            return
        left: list[Contender] = []
        for self.calm in _CALM:
            left = []
            for contender in (c for c in self.able(Phase.FORWARD) if c.random):
                with self._dropping(Phase.FORWARD):
                    left += [contender] * is_random(contender, contender.trial.but(**self.calm))
            if not left:
                return
        for contender in able if able[0] in left else left:
            message = (
                f"{left[0].id} draws random numbers that cannot be turned off; {_WITHOUT_PROOF}"
            )
            contender.fail(Phase.FORWARD, Failure("unsupported", message))

    def _prove(self, contender: Contender, lead: Contender, phase: Phase) -> None:
        if contender is lead:
            outcome = self._of_baseline(lead, phase)
        elif contender.unlike:
            outcome = Outcome(
                NAME, failure=contender.unlike + self._explained(contender, lead, "new", 1.0)
            )
        elif phase is Phase.FORWARD:
            outcome = self._forward(contender, lead)
        else:
            outcome = self._gradients(contender, lead)
        if outcome.failure:
            contender.fail(phase, contender.client.failure("mismatch", outcome.failure))
        elif outcome.doubt:
            contender.fail(phase, Failure("unsupported", outcome.doubt))
        contender.proven = item_bytes(contender.precision) > item_bytes(contender.trial.dtype)

    def _of_baseline(self, lead: Contender, phase: Phase) -> Outcome:
        trial = lead.trial.but(eager=True, phase=phase, **self.calm)
        if phase.has_gradients:
            if lead.precision != trial.dtype:
                try:
                    self._reference(lead, lead, "new", phase).tensors  # noqa: B018
                except Dropped:  # only its forward pass runs that wide
                    lead.precision = trial.dtype
                    self._references.clear()
            return Outcome(NAME)
        usual, new = lead.observe(trial), lead.observe(trial.but(draw="new"))
        varied = any(
            a.dtype.kind == "f" and a.size > 1 and a.min() < a.max() for a in usual.values()
        )
        changed = any((one.kind == "float" and one.batched) or not one.file for one in trial.inputs)
        if varied and changed and not differ(new, usual, 0.0):
            return Outcome(NAME, failure="its results are those of earlier inputs")
        return Outcome(NAME)

    def _changes(self, contender: Contender, lead: Contender, draw: Draw) -> dict[str, Any]:
        redrawn = contender.shares_weights and lead.shares_weights
        return {**self.calm, "draw": draw, "redrawn": redrawn, "dtype": contender.trial.dtype}

    def _reference(
        self, contender: Contender, lead: Contender, draw: Draw, phase: Phase
    ) -> Reference:
        changes = {**self._changes(contender, lead, draw), "phase": phase}
        key = (lead, contender.precision, *changes.items())
        if key not in self._references:
            self._references[key] = lead.reference(lead.trial.but(**changes), contender.precision)
        return self._references[key]

    def _verdict(self, contender: Contender, lead: Contender, draw: Draw, phase: Phase) -> Verdict:
        trial = contender.widest(phase=phase, **self._changes(contender, lead, draw))
        try:
            observed = contender.observe(trial.but(tentative=contender.precision != trial.dtype))
        except Unsupported:  # only its forward pass runs that wide
            contender.precision = trial.dtype
            return self._verdict(contender, lead, draw, phase)
        reference = self._reference(contender, lead, draw, phase)
        return reference.judge(
            observed, contender.client.target.tf32, strict=bool(trial.match.links)
        )

    def _worst(self, contender: Contender, lead: Contender) -> tuple[Draw, Outcome]:
        draws: list[Draw] = ["new", "small"]
        found = {d: self._verdict(contender, lead, d, Phase.FORWARD).outcome for d in draws}
        failed = [draw for draw in draws if found[draw].failure]
        draw = max(failed, key=lambda d: found[d].error or 0.0, default=draws[0])
        return draw, found[draw]

    def _forward(self, contender: Contender, lead: Contender) -> Outcome:
        draw, outcome = self._worst(contender, lead)
        if outcome.failure and contender.trial.match.links and lead is self._owner:
            if self._passes_otherwise(contender, lead):
                return Outcome(NAME)
            draw, outcome = self._worst(contender, lead)
        if not outcome.failure:
            return outcome
        cause = self._explained(contender, lead, draw, outcome.error or 1.0)
        return replace(outcome, failure=outcome.failure + cause)

    def _passes_otherwise(self, contender: Contender, lead: Contender) -> bool:
        """Try what names and shapes leave open. A guess stays if more tensors agree."""
        hints, guesses = Hints(self._names), 0
        best = self._comparison(contender, lead, "new", 1.0)
        improved = True
        while improved:
            improved = False
            for guess in self._guesses(best, hints):
                if (guesses := guesses + 1) > _MOST_GUESSES:
                    break
                self._rematch(contender, guess)
                seen = self._comparison(contender, lead, "new", 1.0, best.theirs.calls)
                improved = seen.agreeing > best.agreeing
                # Quantiles do not show the order of the last module's outputs.
                if (improved or not seen.first.call) and not self._worst(contender, lead)[
                    1
                ].failure:
                    return True
                if improved:
                    hints, best = guess, seen
                    break
        # The user may have given it the right weights, in a form that cannot be matched.
        contender.trial = contender.trial.but(
            match=Match(own=contender.weights, baseline=lead.weights)
        )
        if not self._worst(contender, lead)[1].failure:
            return True
        self._rematch(contender, hints)
        return False

    def _guesses(self, seen: Comparison, hints: Hints) -> list[Hints]:
        found, links = [], {link.own.weight: link for link in seen.match.links}
        for weight in seen.suspects(reach=0):
            before = seen.theirs.calls[: seen.first.call]
            for outer in (
                _image_axes(before, matrix_shape(weight)[1]) if weight.shape[2:] == () else ()
            ):
                found.append(replace(hints, regrouped={**hints.regrouped, weight.name: outer}))
        near = seen.suspects(reach=3)
        for weight in filter(is_square, near):
            roles = [
                seen.match.baseline.described[s.weight].role for s in links[weight.name].sources
            ]
            if (weight.role == "other") != ("other" in roles):
                found.append(replace(hints, transposed=hints.transposed ^ {weight.name}))
        unnamed = [weight for weight in near if not (links[weight.name].by_name or weight.places)]
        for a, b in combinations(unnamed, 2):
            if matrix_shape(a) == matrix_shape(b) and matrix_shape(a)[1] > 1 and a.role == b.role:
                found.append(replace(hints, swapped=(*hints.swapped, (a.name, b.name))))
        if hints.trust_names and len({link.by_name for link in links.values()}) > 1:
            found.append(replace(hints, trust_names=False))
        return found

    def _comparison(
        self,
        contender: Contender,
        lead: Contender,
        draw: Draw,
        error: float,
        theirs: Sequence[ModuleCall] = (),
    ) -> Comparison:
        changes = self._changes(contender, lead, draw)
        theirs = theirs or lead.trace(lead.widest(**changes)).calls
        ours = contender.trace(contender.widest(**changes)).calls
        narrowest = min(contender.precision, lead.precision, key=item_bytes)
        least = max(tolerance(narrowest) / 10, 1e-6)
        share = max(min(_OF_THE_ERROR * error, _MOST_SHARE), least)
        return Comparison(theirs, ours, contender.trial.match, share)

    def _explained(self, contender: Contender, lead: Contender, draw: Draw, error: float) -> str:
        if contender.random and not lead.random:
            return ". It draws random numbers, and the baseline does not"
        if not contender.shares_weights:
            return f". It runs on its own weights, which must equal those of {lead.id}"
        seen = self._comparison(contender, lead, draw, error)
        trial = lead.widest(**self._changes(contender, lead, draw))
        where = seen.place()
        cause = seen.other_setting() or seen.other_activation(
            lead.trace(trial, seen.recent()).activated
        )
        if not cause and (weight := self._transposed(contender, lead, seen, draw, error)):
            where = seen.place_of(weight)
            cause = f"its square weight {weight.name} is used transposed"
        cause = (
            cause
            or seen.missing_weight()
            or seen.usual_cause()
            or (self._like_eps(contender, lead, error) if draw == "small" else None)
        )
        modular = seen.theirs.calls[1:] and seen.ours.calls[1:]
        place = f". The first module that differs is {where}" if modular else ""
        return place + (f". Likely cause: {cause}" if cause else "")

    def _like_eps(self, contender: Contender, lead: Contender, error: float) -> str | None:
        usual = self._verdict(contender, lead, "new", Phase.FORWARD).outcome.error or 0.0
        return "an eps, as the error grows on small values" if error > 10 * usual else None

    def _transposed(
        self, contender: Contender, lead: Contender, seen: Comparison, draw: Draw, error: float
    ) -> ModelWeight | None:
        original = contender.trial
        try:
            for weight in filter(is_square, seen.suspects(reach=3)):
                turned = replace(weight, axes=(weight.axes or (0, 1))[::-1])
                described = {**original.match.own.described, weight.name: turned}
                own = original.match.own.model_copy(update={"described": described})
                contender.trial = original.but(match=original.match.model_copy(update={"own": own}))
                then = self._comparison(contender, lead, draw, error, seen.theirs.calls)
                if then.agreeing > seen.agreeing or not (
                    contender.unlike or self._verdict(contender, lead, draw, Phase.FORWARD).wrong
                ):
                    return weight
        finally:
            contender.trial = original
        return None

    def _gradients(self, contender: Contender, lead: Contender) -> Outcome:
        sides = contender.weights.described.values(), lead.weights.described.values()
        trains = any(weight.trainable for weights in sides for weight in weights)
        if trains and not (contender.shares_weights and lead.shares_weights):
            # One that has no gradients at all says so itself.
            contender.observe(contender.trial.but(eager=True, phase=Phase.STEP))
            return Outcome(
                NAME,
                doubt=f"its weights do not match those of {lead.id}, so their gradients "
                "cannot be compared; give --match or --inference",
            )
        verdict = self._verdict(contender, lead, "new", Phase.STEP)
        wide = not trains and "float64" == contender.precision == lead.precision
        if wide and not verdict.wrong and not any(one.file for one in lead.trial.inputs):
            verdict = self._verdict(contender, lead, "wide", Phase.STEP)
        if not verdict.wrong:
            return verdict.outcome
        # Backward meets the modules last to first.
        weights = {gradient_label(w.name): w for w in self._owner.weights.described.values()}
        calls = self._owner.calls
        places = {n: owner(weights[n].module, calls) if n in weights else -1 for n in verdict.wrong}
        label = max(places, key=places.__getitem__)
        call = calls[max(places[label], 0)]
        place = f". The first module that differs in backward is {path_text(call)} ({call.kind})"
        cause = "a gradient is stopped, or a custom one is wrong"
        if label in verdict.absent:
            cause = "a missing gradient, from a frozen weight, `detach` or `stop_gradient`"
        text = f"{verdict.wrong[label]}{place * bool(call.path)}. Likely cause: {cause}"
        return replace(verdict.outcome, failure=text)


def _image_axes(calls: Sequence[ModuleCall], features: int) -> set[int]:
    """If the latest image has that many values: the outer part of it, in either layout."""
    values = [v for call in calls for v in floats([*call.inputs, *call.outputs]) if v.shape[2:]]
    last = next((v.shape[1:] for v in reversed(values) if prod(v.shape[1:]) == features), None)
    if last:
        return {last[0], features // last[-1]} - {1, features}
    # A pool that is no module may have come between.
    channels = {size for value in values[-1:] for size in (value.shape[1], value.shape[-1])}
    fitting = {size for size in channels if features % size == 0}
    return (fitting | {features // size for size in fitting}) - {1, features}
