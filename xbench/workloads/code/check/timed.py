"""Compare the timed calls of a race with the baseline, in every round.

A worker holds one model, so the baseline can run for the check only once the timing is over.
Until then the calls' results are kept.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, cast

from xbench.engine.checking import Checker
from xbench.engine.records import Side, live
from xbench.engine.workers import messages as m
from xbench.engine.workers.arrays import take_arrays
from xbench.engine.workers.client import Client
from xbench.graph.values import Draw
from xbench.results.schema import UNCHECKED
from xbench.verify.oracle import PassedCall
from xbench.verify.tolerance import Outcome
from xbench.workloads.code.check import hints, randomness
from xbench.workloads.code.check.baseline import BaselineOracle
from xbench.workloads.code.check.counterparts import rules_between
from xbench.workloads.code.check.judge import is_random, reference_for
from xbench.workloads.code.check.proof import Proof
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.contender import Contender, ContenderFailed
from xbench.workloads.code.planning import CodeCase
from xbench.workloads.code.results import Results
from xbench.workloads.code.runtimes.accuracy import LARGEST_ERROR
from xbench.workloads.code.trial import Trial

_PARTLY_NAN_WARNING = (
    "The baseline gives NaN for some of the seeded inputs. Those values are not checked, and may "
    "take another time than numbers do; give real inputs with --data."
)
_WIDE_INPUTS_HINT = (
    "If the code is meant for a narrower range, give real values with --data or --args"
)


@dataclass(frozen=True)
class _CheckedCall:
    """A worker's reply to one call, and the results that are kept from it for the check."""

    reply: m.Called
    results: Results


def _trial(side: Side[CodeCase]) -> Trial:
    return side.case.trial


class RaceChecker(Checker):
    """The checker that compares a race's timed calls with the baseline's eager results."""

    def __init__(
        self,
        clients: Sequence[Client],
        proofs: Mapping[str, Proof],
        checked: bool,
        warnings: list[str],
    ) -> None:
        """Take each benchmark's eager check in `proofs`, by name. Warnings go into `warnings`."""
        super().__init__(clients)
        self._proofs, self._checked, self._warnings = proofs, checked, warnings
        # The calls of this round whose results are yet to be compared.
        self._calls: dict[Side, list[_CheckedCall]] = {}
        # How far dropout moved the first calls of each row that has it, by the id of its record.
        self._dropout_distances: dict[int, list[randomness.DropoutDistances]] = {}
        self._references: dict[Any, BaselineOracle] = {}

    @property
    def contenders(self) -> Sequence[Contender]:
        """The contenders of the first benchmark, without those that only serve as export
        sources."""
        return [one for one in next(iter(self._proofs.values())).contenders if not one.hidden]

    def _proof(self, side: Side[CodeCase]) -> Proof:
        return self._proofs[side.case.benchmark]

    def _contender(self, side: Side[CodeCase]) -> Contender:
        return next(one for one in self._proof(side).contenders if one.id == side.target.id)

    def _rules(self, side: Side[CodeCase], baseline: Contender) -> Rules:
        """Return the rules for comparing one row. Of the user's options, only the tolerance applies
        to the rows of single modules."""
        rules = self._proof(side).rules
        if _trial(side).call:
            return Rules(tolerance=rules.tolerance)
        contender = self._contender(side)
        if contender.lowered and rules.is_exact:
            rules = replace(rules, tolerance=LARGEST_ERROR)
        return rules_between(contender, baseline, rules)

    def host_bytes(self, sides: Sequence[Side]) -> int:
        return sum(side.case.bytes for side in sides)

    def _keep(self, side: Side, reply: m.Called) -> None:
        """Store a call's results, to be compared once the timing is over."""
        results = Results.unpacked(take_arrays(reply.arrays))
        self._calls.setdefault(side, []).append(_CheckedCall(reply, results))

    def _draws(self, side: Side[CodeCase]) -> list[Draw]:
        """Return the other kinds of input values on which a row's timed call is checked."""
        trial = _trial(side)
        if not trial.phase.runs_forward:
            return []
        if trial.call:
            return ["new"]
        # A quantized model is made for the range of values that it was calibrated on.
        wanted = ("new",) if self._contender(side).lowered else ("new", "wide")
        return [cast(Draw, draw) for draw in self._proof(side).draws if draw in wanted]

    def before_timing(self, sides: Sequence[Side]) -> None:
        for side in live(sides):
            contender = self._contender(side)
            rules = self._proof(side).rules if _trial(side).call else self._rules(side, contender)
            side.record.check = rules.check if self._checked else UNCHECKED
            # Code that compiles itself has done so for the proof, and its first call must be cold.
            may_compile = contender.loaded.compiled or contender.loaded.by_reference
            is_warm = not _trial(side).call and (may_compile or contender.trial.effects.consumed)
            with side.catching_failure():
                with contender.client.with_empty_cache() if is_warm else nullcontext():
                    built = self._build(side, self._checked)
                    first = self._first_call(side, built, "arrays" if self._checked else None)
                if self._checked:
                    self._first_calls(side, first)

    def _first_calls(self, side: Side, first: m.Called) -> None:
        """Keep the first call's results, those of repeats if there is dropout, and those on each
        other kind of input. Then restore the usual inputs."""
        client = self._clients[side.target.id]
        call = m.Call(show="arrays")
        self._keep(side, first)
        repeats = randomness.CALLS - 1 if self._proof(side).judge.without_randomness else 0
        for _ in range(repeats):
            client.ask(m.Refill(draw="usual"))
            self._keep(side, client.ask(call))
            if _trial(side).call and len({one.reply.checksum for one in self._calls[side]}) == 1:
                break
        for draw in self._draws(side):
            client.ask(m.Refill(draw=draw))
            self._keep(side, client.ask(call))
        client.ask(m.Refill(draw="usual"))

    def after_timing(self, sides: Sequence[Side]) -> None:
        asked = {}
        checked_sides = live(sides) if self._checked else []
        for side in checked_sides:
            known = {draw: seen.checksum for draw, seen in side.record.passed.items()}
            known |= {call.reply.draw: call.reply.checksum for call in self._calls.get(side, ())}
            draw: Draw = "new" if "new" in self._draws(side) else "usual"
            asked[side] = m.Recheck(draw=draw, show="arrays", known=known)
        for side, reply in self.together(asked).items():
            if reply.arrays:
                self._keep(side, reply)

    def after_release(self, sides: Sequence[Side], first_round: bool) -> None:
        # Contenders go in their given order, so that a baseline that fails gives way to the next.
        ordered = sorted(sides, key=lambda side: list(self._clients).index(side.target.id))
        fresh: set[Contender] = set()
        for side in ordered:
            while side in self._calls and side.record.status == "ok":
                # A module was paired by its values, and is compared with its own eager run.
                baseline = (
                    self._contender(side)
                    if _trial(side).call
                    else self._baseline_for(side, ordered)
                )
                if baseline not in fresh and not _trial(side).call:
                    # The baseline's code may have gone wrong over the timed calls.
                    baseline.client.end_worker()
                    fresh.add(baseline)
                try:
                    with side.catching_failure():
                        self._judge(side, baseline, first_round)
                    break
                except ContenderFailed as dropped:
                    dropped.contender.fail(side.case.phase, dropped.failure)
                    for other in ordered:
                        affected = self._contender(other)
                        if dropped.contender in (affected, affected.source):
                            other.record.fail(dropped.failure)
        self._calls, self._references = {}, {}

    def _baseline_for(self, side: Side[CodeCase], ordered: Sequence[Side]) -> Contender:
        """Return the contender to compare a row with: an export's own source, or else the first
        contender that has not failed (its source, if that one is an export)."""
        own, first = self._contender(side), self._contender(live(ordered)[0])
        return own.source or first.source or first

    def _judge(self, side: Side[CodeCase], baseline: Contender, first_round: bool) -> None:
        """Compare all the kept calls of a row with the baseline. Raises Failure if one fails."""
        calls, record = self._calls[side], side.record
        rules = self._rules(side, baseline)
        has_dropout = first_round and self._proof(side).judge.without_randomness
        if has_dropout and is_random(baseline, side.case.trials[baseline.id]):
            usual = [call for call in calls if call.reply.draw == "usual"]
            self._judge_random(side, baseline, usual)
            calls = calls[len(usual) :]
        for call in calls:
            draw = call.reply.draw
            earlier = self._dropout_distances.get(id(record))
            reference = self._reference(side, baseline, draw, deterministic=bool(earlier))
            if earlier:
                found = randomness.dropout_distances(call.results, reference.in_own_dtype, rules)
                failure = randomness.outlier_mismatch(found, earlier, reference.in_own_dtype)
                outcome, hint = Outcome(rules.check, failure=failure), None
            else:
                outcome, hint = self._compare(side, baseline, reference, call.results)
            if outcome.failure or outcome.doubt:
                failed = self._failure(side, outcome, call.reply.number, draw)
                failed.args = (hints.with_hint(str(failed), hint),)
                raise failed
            record.passed.setdefault(draw, PassedCall(call.reply.checksum, {}))

    def _compare(
        self, side: Side, baseline: Contender, reference: BaselineOracle, observed: Results
    ) -> tuple[Outcome, str | None]:
        """Compare one call's results with the baseline's, and record the error. Return the outcome,
        and a hint at the option that would accept a mismatch."""
        contender, record = self._contender(side), side.record
        rules = self._rules(side, baseline)
        # The baseline need not satisfy the user's comparison with itself, if it is equal.
        tried = (
            [replace(rules, same=None), rules] if rules.same and contender is baseline else [rules]
        )
        for one in tried:
            verdict = reference.judge(observed, one, side.target.tf32, proven=contender.proven)
            if not verdict.wrong:
                break
        outcome = verdict.outcome
        is_wide = reference.trial.draw == "wide"
        if outcome.error is not None and not (is_wide or rules.same):
            record.check_error = max(record.check_error or 0.0, outcome.error)
        if verdict.partial and _PARTLY_NAN_WARNING not in self._warnings:
            self._warnings.append(_PARTLY_NAN_WARNING)
        if not outcome.failure or rules.same:
            return outcome, None
        if is_wide:
            return outcome, _WIDE_INPUTS_HINT
        return outcome, hints.other_answer(verdict) or hints.lower_precision(outcome.error)

    def _judge_random(
        self, side: Side[CodeCase], baseline: Contender, calls: Sequence[_CheckedCall]
    ) -> None:
        """Check a row that has dropout: exactly with dropout off, compiled as it is timed, and then
        by how far dropout moves its results."""
        reference = self._reference(side, baseline, "usual", deterministic=True)
        rules = self._rules(side, baseline)
        deterministic = _trial(side).but(**self._proof(side).judge.without_randomness)
        outcome, _ = self._compare(
            side, baseline, reference, self._contender(side).observe(deterministic)
        )
        trial = side.case.trials[baseline.id].but(eager=True)
        no_dropout = reference.in_own_dtype
        if not (outcome.failure or outcome.doubt):
            found = [
                randomness.dropout_distances(call.results, no_dropout, rules) for call in calls
            ]
            trial = trial.but(by_value=reference.trial.by_value)
            seeded = (baseline.observe(trial.but(seed=n + 1)) for n in range(randomness.CALLS))
            true = [randomness.dropout_distances(results, no_dropout, rules) for results in seeded]
            if trial.phase.runs_forward:
                outcome = replace(outcome, failure=randomness.dropout_mismatch(found, true))
            else:  # A backward pass keeps the mask that forward drew.
                outcome = replace(
                    outcome, failure=randomness.outlier_mismatch(found[0], true, no_dropout)
                )
            self._dropout_distances[id(side.record)] = found + true
        if outcome.failure or outcome.doubt:
            raise self._failure(side, outcome, None)

    def _reference(
        self, side: Side[CodeCase], baseline: Contender, draw: Draw, deterministic: bool
    ) -> BaselineOracle:
        """Return the cached oracle of the baseline's results for one row and kind of input."""
        contender, dtype = self._contender(side), _trial(side).dtype
        key = (baseline, dtype, draw, deterministic, contender.ported and contender)
        if key not in self._references:
            changes = self._proof(side).judge.without_randomness if deterministic else {}
            trial = side.case.trials[baseline.id].but(draw=draw, **changes)
            self._references[key] = reference_for(contender, baseline, trial, dtype)
        return self._references[key]
