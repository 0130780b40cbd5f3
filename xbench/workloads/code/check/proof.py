"""Before anything is timed: show that each contender computes what the baseline does.

Both run eagerly, in the widest dtype that they can, and on seeded weights. The timed calls are
then held against the baseline on the real ones.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from xbench.engine.workers.client import Failure
from xbench.errors import Unsupported, first_names
from xbench.graph.dtypes import item_bytes
from xbench.graph.phase import Phase
from xbench.verify.tolerance import Outcome, tolerance
from xbench.workloads.code.check import hints
from xbench.workloads.code.check.baseline import Verdict
from xbench.workloads.code.check.causes import MismatchExplainer
from xbench.workloads.code.check.counterparts import pair_state
from xbench.workloads.code.check.judge import Judge, differ, is_random, widest_precision
from xbench.workloads.code.check.pairing import paired_outputs
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.contender import Contender, Dropped, able
from xbench.workloads.code.results import Results, is_output
from xbench.workloads.code.trial import Draw
from xbench.workloads.code.weights.sharing import Sharing

# Ways to take the randomness out of a call, the gentlest first.
_DETERMINISTIC_MODES: tuple[dict[str, bool], ...] = (
    {"dropout": False},
    {"dropout": False, "training": False},
)
_WITHOUT_PROOF = "--unchecked times it without a proof"


@contextmanager
def _dropping(phase: Phase) -> Iterator[None]:
    try:
        yield
    except Dropped as dropped:
        dropped.contender.fail(phase, dropped.failure)


class Proof:
    def __init__(
        self, contenders: Sequence[Contender], names: Mapping[str, str], rules: Rules
    ) -> None:
        """It settles the weights that each runs on. `names` are from --match."""
        self.contenders, self.judge, self.rules = contenders, Judge(rules), rules
        # The draws beside the usual one that there are, and that the baseline runs on.
        self.draws: list[Draw] = []
        # By phase: how many things of each kind are compared.
        self.compared: dict[str, dict[str, int]] = {}
        self._gradients = False
        self._owner, *others = able(contenders) or contenders[:1]
        self._sharing = {other: Sharing(other, self._owner, names) for other in others}
        for sharing in self._sharing.values():
            sharing.settle()
        self._pair_state()

    def _pair_state(self) -> None:
        if able(self.contenders):
            pair_state([self._owner, *self._sharing])

    def run(self, gradients: bool) -> None:
        self._gradients = gradients
        self._settle_randomness()
        for contender in able(self.contenders):
            with _dropping(Phase.FORWARD):
                contender.precision = widest_precision(contender, **self.judge.without_randomness)
        for phase in (Phase.FORWARD, Phase.STEP) if gradients else (Phase.FORWARD,):
            done: set[Contender] = set()
            # If the baseline drops out, the next takes its place.
            while waiting := [c for c in able(self.contenders, phase) if c not in done]:
                with _dropping(phase):
                    self._prove(waiting[0], able(self.contenders, phase)[0], phase)
                    done.add(waiting[0])
            self.judge.forget()

    def add_export(self, contender: Contender, checked: bool) -> None:
        """Add a contender that runs an export, and hold its plain file against its source."""
        self.contenders = [*self.contenders, contender]
        if not (checked and contender.source and able([contender])):
            return
        with _dropping(Phase.FORWARD):
            _, verdict = self._worst(contender, contender.source)
            outcome = verdict.outcome
            if outcome.failure:
                hint = hints.other_answer(verdict) or hints.lower_precision(outcome.error)
                message = hints.with_hint(f"in its export, {outcome.failure}", hint)
                contender.fail(Phase.FORWARD, contender.client.failure("mismatch", message))
            elif outcome.doubt:
                contender.fail(Phase.FORWARD, Failure("unsupported", outcome.doubt))
        self.judge.forget()

    def _random_ones(self, contenders: Sequence[Contender], **changes: bool) -> list[Contender]:
        found = []
        for contender in contenders:
            with _dropping(Phase.FORWARD):
                if is_random(contender, contender.trial.but(**changes)):
                    found.append(contender)
        return found

    def _settle_randomness(self) -> None:
        left = self._random_ones(able(self.contenders))
        for contender in left:
            contender.random = True
        if not any(contender.random for contender in able(self.contenders)[:1]):
            return
        for changes in _DETERMINISTIC_MODES:
            self.judge.without_randomness = changes
            if not (left := self._random_ones(left, **changes)):
                return
        message = f"{left[0].id} draws random numbers that cannot be turned off; {_WITHOUT_PROOF}"
        contenders = able(self.contenders)
        for contender in contenders if contenders[0] in left else left:
            contender.fail(Phase.FORWARD, Failure("unsupported", message))

    def _prove(self, contender: Contender, lead: Contender, phase: Phase) -> None:
        if contender is lead:
            outcome = self._of_baseline(lead, phase)
        elif phase is Phase.FORWARD:
            outcome = self._forward(contender, lead)
        else:
            outcome = self._step(contender, lead)
        if outcome.failure:
            contender.fail(phase, contender.client.failure("mismatch", outcome.failure))
        elif outcome.doubt:
            contender.fail(phase, Failure("unsupported", outcome.doubt))
        contender.proven = item_bytes(contender.precision) > item_bytes(contender.trial.dtype)

    def _of_baseline(self, lead: Contender, phase: Phase) -> Outcome:
        """Learn what the baseline can run on, and what it gives."""
        trial = lead.trial.but(eager=True, phase=phase, **self.judge.without_randomness)
        if phase.has_gradients and lead.precision != trial.dtype:
            try:
                lead.observe(trial.but(precision=lead.precision, tentative=True))
            except Unsupported:  # Only its forward pass runs that wide.
                lead.precision = trial.dtype
        if phase.has_gradients:
            timed = trial.but(input_gradients=not lead.trains)
            self.compared[phase] = _counted(lead.observe(timed), lead.chosen)
            return Outcome(self.rules.check)
        usual = lead.observe(trial)
        self.compared[phase] = _counted(usual, lead.chosen)
        self.draws = [draw for draw in self._possible_draws(lead) if self._runs(lead, draw=draw)]
        if self._is_stale(lead, usual):
            doubt = (
                "it answers with the results of earlier inputs, so its time is not that of the work"
            )
            return Outcome(self.rules.check, doubt=doubt)
        return Outcome(self.rules.check)

    def _possible_draws(self, lead: Contender) -> list[Draw]:
        trial, draws = lead.trial, list[Draw]()
        operands = trial.arguments.operands
        samples = [one for one in operands if one.origin == "data" and one.batched]
        if (
            trial.fresh
            or any(x.origin == "seeded" for x in operands)
            or any(x.shape[0] > 1 for x in samples)
        ):
            draws.append("new")
        # The user's own values say what range the code is for.
        if trial.arguments.is_seeded and not self.rules.same:
            has_floats = any(x.kind in ("float", "complex") and not x.is_mask for x in operands)
            if self.rules.is_exact and (has_floats or lead.weights.described):
                draws.append("small")
            if has_floats and not self.judge.without_randomness:
                draws.append("wide")
        return draws

    def _runs(self, lead: Contender, **changes: object) -> bool:
        with suppress(Unsupported):
            lead.observe(lead.trial.but(eager=True, tentative=True, **changes))
            return True
        return False

    @property
    def _fresh_draw(self) -> Draw:
        return "new" if "new" in self.draws else "usual"

    def _is_stale(self, contender: Contender, usual: Results | None = None) -> bool:
        """Whether a second call, on other values in the same buffers, differs from a first."""
        effects, without = contender.trial.effects, self.judge.without_randomness
        if contender.trial.resets_private or effects.changes_arguments or contender.trial.state:
            return False
        if contender.weights.described and not effects.changes_private:
            return False
        trial = contender.trial.but(eager=True, tentative=True, **without)
        with suppress(Unsupported):
            second = contender.observe(trial.but(then=("reordered",)))
            # A cache that xbench cannot see shows in results that have not moved at all.
            if not effects.changes_private:
                if differ(second, usual or contender.observe(trial), contender.chosen, 0.0):
                    return False
                contender.client.end_worker()
            first = contender.observe(trial.but(draw="reordered"))
            return differ(second, first, contender.chosen, tolerance(trial.dtype))
        return False

    def _worst(self, contender: Contender, lead: Contender) -> tuple[Draw, Verdict]:
        draws: list[Draw] = [self._fresh_draw, *(draw for draw in self.draws if draw == "small")]
        found = {draw: self.judge.verdict(contender, lead, draw, Phase.FORWARD) for draw in draws}
        failed = [draw for draw in draws if found[draw].wrong]
        draw = max(failed, key=lambda draw: found[draw].outcome.error or 0.0, default=draws[0])
        return draw, found[draw]

    def _forward(self, contender: Contender, lead: Contender) -> Outcome:
        draw, verdict = self._worst(contender, lead)
        can_rematch = lead is self._owner and contender.trial.match.links
        if can_rematch and any(map(is_output, verdict.wrong)):
            self._rematch(contender, lead)
            draw, verdict = self._worst(contender, lead)
        explainer = MismatchExplainer(self.judge, contender, lead, self._gradients)
        if verdict.wrong:
            return replace(verdict.outcome, failure=explainer.of_forward(verdict, draw))
        if contender.lacks_state and lead is self._owner:
            names = first_names(contender.lacks_state)
            failure = f"each call of {lead.id} updates {names}, and it keeps no such state"
            return Outcome(verdict.check, failure=failure)
        if (later := self._later_calls(contender, lead)) and later.wrong:
            return replace(later.outcome, failure=f"{later.outcome.failure} (on the third call)")
        if self._is_stale(contender):
            return Outcome(verdict.check, failure="its results are those of earlier inputs")
        return verdict.outcome

    def _rematch(self, contender: Contender, lead: Contender) -> None:
        def passes() -> bool:
            self._pair_state()
            self.judge.forget()
            return not any(map(is_output, self._worst(contender, lead)[1].wrong))

        self._sharing[contender].find_another_match(
            lambda theirs: self.judge.modules(contender, lead, self._fresh_draw, 1.0, theirs),
            passes,
        )
        self._pair_state()
        self.judge.forget()

    def _later_calls(self, contender: Contender, lead: Contender) -> Verdict | None:
        """For code with state: three calls in a row, of which the second has other values."""
        effects = [one.trial.effects for one in (contender, lead)]
        has_state = any(one.changes_private for one in effects) or effects[1].changes_arguments
        has_state |= any(array.changes for one in (contender, lead) for array in one.state.values())
        if not has_state:
            return None
        # What only one side overwrites, or what is not compared, would differ from then on.
        ours, theirs = (one.overwritten.keys() for one in effects)
        free = {name for name in theirs if self.rules.outputs and self.rules.may_overwrite(name)}
        later = {
            "then": (self._fresh_draw, "usual"),
            "scratch": tuple(sorted((ours ^ theirs) | free)),
        }
        if not self._runs(lead, **later):
            return None
        return self.judge.verdict(contender, lead, "usual", Phase.FORWARD, **later)

    def _step(self, contender: Contender, lead: Contender) -> Outcome:
        comparable = contender.shares_weights
        if contender.ported and lead is self._owner:
            trained = {w.name for w in lead.weights.described.values() if w.trainable}
            comparable = trained.issubset(contender.ported.baseline)
        if (contender.trains or lead.trains) and not (comparable and lead.shares_weights):
            # One that has no gradients at all says so itself.
            contender.observe(contender.trial.but(eager=True, phase=Phase.STEP))
            doubt = (
                f"its weights do not match those of {lead.id}, so their gradients cannot be "
                "compared; give --match or --inference"
            )
            return Outcome(self.rules.check, doubt=doubt)
        verdict = self.judge.verdict(contender, lead, self._fresh_draw, Phase.STEP)
        is_wide = "wide" in self.draws and "float64" == contender.precision == lead.precision
        if is_wide and self.rules.is_exact and not (lead.trains or verdict.wrong):
            verdict = self.judge.verdict(contender, lead, "wide", Phase.STEP)
        if not verdict.wrong:
            return verdict.outcome
        explainer = MismatchExplainer(self.judge, contender, lead, gradients=True)
        return replace(verdict.outcome, failure=explainer.of_step(verdict))


def _counted(results: Results, chosen: Sequence[str]) -> dict[str, int]:
    structure = results.structure
    counts = Counter(
        outputs=len(paired_outputs(structure.output, structure.output, Rules(outputs=chosen))),
        gradients=len(results.gradients),
        arguments=len(structure.arguments),
        state=len(structure.state),
    )
    return dict(+counts)
