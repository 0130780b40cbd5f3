"""Show, before anything is timed, that each contender computes what the baseline does.

Both run eagerly, in the widest dtype that they can, and on seeded weights. The timed calls are
later compared with the baseline on the real weights.
"""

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
from xbench.workloads.code.check.judge import Judge, is_random, results_differ, widest_precision
from xbench.workloads.code.check.pairing import paired_outputs
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.contender import Contender, ContenderFailed, working_contenders
from xbench.workloads.code.results import Results, is_output
from xbench.workloads.code.trial import Draw
from xbench.workloads.code.weights.sharing import WeightSharing

# Ways to take the randomness out of a call, the gentlest first.
_DETERMINISTIC_MODES: tuple[dict[str, bool], ...] = (
    {"dropout": False},
    {"dropout": False, "training": False},
)
_UNCHECKED_HINT = "--unchecked times it without a proof"


@contextmanager
def _recording_failure(phase: Phase) -> Iterator[None]:
    """Record a contender's failure in `phase` if the block raises Dropped, and carry on."""
    try:
        yield
    except ContenderFailed as dropped:
        dropped.contender.fail(phase, dropped.failure)


class Proof:
    """The eager comparison of one benchmark's contenders with the baseline, made before timing."""

    def __init__(
        self, contenders: Sequence[Contender], names: Mapping[str, str], rules: Rules
    ) -> None:
        """Decide which weights each contender runs on. `names` holds the pairs from --match."""
        self.contenders, self.judge, self.rules = contenders, Judge(rules), rules
        # The kinds of input values, beyond the usual ones, on which the baseline can run.
        self.draws: list[Draw] = []
        # How many outputs, gradients, arguments and state arrays are compared, by phase.
        self.compared: dict[str, dict[str, int]] = {}
        self._gradients = False
        # The other contenders get their weights from this one.
        self._weight_source, *others = working_contenders(contenders) or contenders[:1]
        self._sharing = {
            other: WeightSharing(other, self._weight_source, names) for other in others
        }
        for sharing in self._sharing.values():
            sharing.settle()
        self._pair_state()

    def _pair_state(self) -> None:
        if working_contenders(self.contenders):
            pair_state([self._weight_source, *self._sharing])

    def run(self, gradients: bool) -> None:
        """Check each contender's forward pass, and with `gradients` its step too. Failures are
        recorded on the contenders."""
        self._gradients = gradients
        self._turn_off_randomness()
        for contender in working_contenders(self.contenders):
            with _recording_failure(Phase.FORWARD):
                contender.precision = widest_precision(contender, **self.judge.without_randomness)
        phases = (Phase.FORWARD, Phase.STEP) if gradients else (Phase.FORWARD,)
        for phase in phases:
            done: set[Contender] = set()
            # If the baseline drops out, the next takes its place.
            while waiting := [
                c for c in working_contenders(self.contenders, phase) if c not in done
            ]:
                with _recording_failure(phase):
                    self._prove(waiting[0], working_contenders(self.contenders, phase)[0], phase)
                    done.add(waiting[0])
            self.judge.forget()

    def add_export(self, contender: Contender, checked: bool) -> None:
        """Add a contender that runs an exported model. If `checked`, compare its unquantized file
        with the model that it was exported from."""
        self.contenders = [*self.contenders, contender]
        if not (checked and contender.source and working_contenders([contender])):
            return
        with _recording_failure(Phase.FORWARD):
            _, verdict = self._worst_forward(contender, contender.source)
            outcome = verdict.outcome
            if outcome.failure:
                hint = hints.other_answer(verdict) or hints.lower_precision(outcome.error)
                message = hints.with_hint(f"in its export, {outcome.failure}", hint)
                contender.fail(Phase.FORWARD, contender.client.failure("mismatch", message))
            elif outcome.doubt:
                contender.fail(Phase.FORWARD, Failure("unsupported", outcome.doubt))
        self.judge.forget()

    def _random_contenders(
        self, contenders: Sequence[Contender], **changes: bool
    ) -> list[Contender]:
        """Return the contenders whose results still depend on the seed under these `changes`."""
        found = []
        for contender in contenders:
            with _recording_failure(Phase.FORWARD):
                if is_random(contender, contender.trial.but(**changes)):
                    found.append(contender)
        return found

    def _turn_off_randomness(self) -> None:
        """Find the gentlest mode that makes a random baseline and the other random contenders
        deterministic. Code that stays random in every mode becomes unsupported."""
        still_random = self._random_contenders(working_contenders(self.contenders))
        for contender in still_random:
            contender.random = True
        if not any(contender.random for contender in working_contenders(self.contenders)[:1]):
            return
        for changes in _DETERMINISTIC_MODES:
            self.judge.without_randomness = changes
            if not (still_random := self._random_contenders(still_random, **changes)):
                return
        name = still_random[0].id
        message = f"{name} draws random numbers that cannot be turned off; {_UNCHECKED_HINT}"
        contenders = working_contenders(self.contenders)
        # A random baseline leaves nothing to compare any contender with.
        uncheckable = contenders if contenders[0] in still_random else still_random
        for contender in uncheckable:
            contender.fail(Phase.FORWARD, Failure("unsupported", message))

    def _prove(self, contender: Contender, baseline: Contender, phase: Phase) -> None:
        """Check one contender in one phase, and record a mismatch or a doubt as its failure."""
        if contender is baseline:
            outcome = self._probe_baseline(baseline, phase)
        elif phase is Phase.FORWARD:
            outcome = self._check_forward(contender, baseline)
        else:
            outcome = self._check_step(contender, baseline)
        if outcome.failure:
            contender.fail(phase, contender.client.failure("mismatch", outcome.failure))
        elif outcome.doubt:
            contender.fail(phase, Failure("unsupported", outcome.doubt))
        contender.proven = item_bytes(contender.precision) > item_bytes(contender.trial.dtype)

    def _probe_baseline(self, baseline: Contender, phase: Phase) -> Outcome:
        """Learn which inputs and dtype the baseline can run on, and count the results to
        compare."""
        trial = baseline.trial.but(eager=True, phase=phase, **self.judge.without_randomness)
        if phase.has_gradients and baseline.precision != trial.dtype:
            try:
                baseline.observe(trial.but(precision=baseline.precision, tentative=True))
            except Unsupported:  # Only its forward pass runs that wide.
                baseline.precision = trial.dtype
        if phase.has_gradients:
            timed = trial.but(input_gradients=not baseline.trains)
            self.compared[phase] = _count_results(baseline.observe(timed), baseline.chosen)
            return Outcome(self.rules.check)
        usual = baseline.observe(trial)
        self.compared[phase] = _count_results(usual, baseline.chosen)
        self.draws = [
            draw for draw in self._possible_draws(baseline) if self._runs(baseline, draw=draw)
        ]
        if self._is_stale(baseline, usual):
            doubt = (
                "it answers with the results of earlier inputs, so its time is not that of the work"
            )
            return Outcome(self.rules.check, doubt=doubt)
        return Outcome(self.rules.check)

    def _possible_draws(self, baseline: Contender) -> list[Draw]:
        """Return the other kinds of input values that suit the baseline's arguments."""
        trial = baseline.trial
        draws: list[Draw] = []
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
            if self.rules.is_exact and (has_floats or baseline.weights.described):
                draws.append("small")
            if has_floats and not self.judge.without_randomness:
                draws.append("wide")
        return draws

    def _runs(self, baseline: Contender, **changes: object) -> bool:
        """Return whether the baseline runs eagerly, without an error, under these `changes`."""
        with suppress(Unsupported):
            baseline.observe(baseline.trial.but(eager=True, tentative=True, **changes))
            return True
        return False

    @property
    def _fresh_draw(self) -> Draw:
        return "new" if "new" in self.draws else "usual"

    def _is_stale(self, contender: Contender, usual: Results | None = None) -> bool:
        """Return whether a contender answers with the results of earlier inputs. If so, a second
        call on other values in the same buffers differs from a first call on those values."""
        effects = contender.trial.effects
        if contender.trial.resets_private or effects.changes_arguments or contender.trial.state:
            return False
        if contender.weights.described and not effects.changes_private:
            return False
        trial = contender.trial.but(eager=True, tentative=True, **self.judge.without_randomness)
        with suppress(Unsupported):
            second = contender.observe(trial.but(then=("reordered",)))
            # A cache that xbench cannot see shows in results that have not moved at all.
            if not effects.changes_private:
                if results_differ(second, usual or contender.observe(trial), contender.chosen, 0.0):
                    return False
                contender.client.end_worker()
            first = contender.observe(trial.but(draw="reordered"))
            return results_differ(second, first, contender.chosen, tolerance(trial.dtype))
        return False

    def _worst_forward(self, contender: Contender, baseline: Contender) -> tuple[Draw, Verdict]:
        """Compare a forward pass on fresh and on small inputs. Return the draw and the verdict with
        the worst mismatch, or those of the fresh inputs if all pass."""
        draws: list[Draw] = [self._fresh_draw, *(draw for draw in self.draws if draw == "small")]
        found = {
            draw: self.judge.verdict(contender, baseline, draw, Phase.FORWARD) for draw in draws
        }
        failed = [draw for draw in draws if found[draw].wrong]
        draw = max(failed, key=lambda draw: found[draw].outcome.error or 0.0, default=draws[0])
        return draw, found[draw]

    def _check_forward(self, contender: Contender, baseline: Contender) -> Outcome:
        """Check a contender's forward pass and its state, and explain any mismatch."""
        draw, verdict = self._worst_forward(contender, baseline)
        can_rematch = baseline is self._weight_source and contender.trial.match.links
        if can_rematch and any(map(is_output, verdict.wrong)):
            self._rematch(contender, baseline)
            draw, verdict = self._worst_forward(contender, baseline)
        explainer = MismatchExplainer(self.judge, contender, baseline, self._gradients)
        if verdict.wrong:
            return replace(verdict.outcome, failure=explainer.of_forward(verdict, draw))
        if contender.lacks_state and baseline is self._weight_source:
            names = first_names(contender.lacks_state)
            failure = f"each call of {baseline.id} updates {names}, and it keeps no such state"
            return Outcome(verdict.check, failure=failure)
        if (later := self._check_later_calls(contender, baseline)) and later.wrong:
            return replace(later.outcome, failure=f"{later.outcome.failure} (on the third call)")
        if self._is_stale(contender):
            return Outcome(verdict.check, failure="its results are those of earlier inputs")
        return verdict.outcome

    def _rematch(self, contender: Contender, baseline: Contender) -> None:
        """Try other pairings of the contender's weights with the baseline's, after a mismatch."""

        def passes() -> bool:
            self._pair_state()
            self.judge.forget()
            return not any(map(is_output, self._worst_forward(contender, baseline)[1].wrong))

        self._sharing[contender].find_another_match(
            lambda theirs: self.judge.modules(contender, baseline, self._fresh_draw, 1.0, theirs),
            passes,
        )
        self._pair_state()
        self.judge.forget()

    def _check_later_calls(self, contender: Contender, baseline: Contender) -> Verdict | None:
        """Compare the results after three calls in a row, of which the second has other values.
        Returns None if the code has no state, or if the baseline cannot make such calls."""
        effects = [one.trial.effects for one in (contender, baseline)]
        has_state = any(one.changes_private for one in effects) or effects[1].changes_arguments
        has_state |= any(
            array.changes for one in (contender, baseline) for array in one.state.values()
        )
        if not has_state:
            return None
        # What only one side overwrites, or what is not compared, would differ from then on.
        ours, theirs = (one.overwritten.keys() for one in effects)
        free = {name for name in theirs if self.rules.outputs and self.rules.may_overwrite(name)}
        later = {
            "then": (self._fresh_draw, "usual"),
            "scratch": tuple(sorted((ours ^ theirs) | free)),
        }
        if not self._runs(baseline, **later):
            return None
        return self.judge.verdict(contender, baseline, "usual", Phase.FORWARD, **later)

    def _check_step(self, contender: Contender, baseline: Contender) -> Outcome:
        """Check a contender's gradients against the baseline's, and explain any mismatch."""
        comparable = contender.shares_weights
        if contender.ported and baseline is self._weight_source:
            trained = {w.name for w in baseline.weights.described.values() if w.trainable}
            comparable = trained.issubset(contender.ported.baseline)
        if (contender.trains or baseline.trains) and not (comparable and baseline.shares_weights):
            # A contender that has no gradients at all fails here, with its own message.
            contender.observe(contender.trial.but(eager=True, phase=Phase.STEP))
            doubt = (
                f"its weights do not match those of {baseline.id}, so their gradients cannot be "
                "compared; give --match or --inference"
            )
            return Outcome(self.rules.check, doubt=doubt)
        verdict = self.judge.verdict(contender, baseline, self._fresh_draw, Phase.STEP)
        is_wide = "wide" in self.draws and "float64" == contender.precision == baseline.precision
        if is_wide and self.rules.is_exact and not (baseline.trains or verdict.wrong):
            verdict = self.judge.verdict(contender, baseline, "wide", Phase.STEP)
        if not verdict.wrong:
            return verdict.outcome
        explainer = MismatchExplainer(self.judge, contender, baseline, gradients=True)
        return replace(verdict.outcome, failure=explainer.of_step(verdict))


def _count_results(results: Results, chosen: Sequence[str]) -> dict[str, int]:
    """Count the outputs, gradients, changed arguments and state arrays of a call, omitting
    zeros."""
    structure = results.structure
    counts = {
        "outputs": len(paired_outputs(structure.output, structure.output, Rules(outputs=chosen))),
        "gradients": len(results.gradients),
        "arguments": len(structure.arguments),
        "state": len(structure.state),
    }
    return {kind: count for kind, count in counts.items() if count}
