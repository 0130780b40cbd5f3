"""Hold the timed calls of a race against the baseline, in every round.

A worker holds one model, so the baseline can run for the check only once the timing is over.
Until then the calls' results are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from xbench.engine.checking import Checker
from xbench.engine.records import Side, live
from xbench.engine.workers import messages as m
from xbench.engine.workers.arrays import take_arrays
from xbench.graph.values import Draw
from xbench.results.schema import UNCHECKED
from xbench.verify.oracle import Observation, Seen
from xbench.verify.tolerance import Outcome
from xbench.workloads.code import randomness
from xbench.workloads.code.contender import Contender, Dropped
from xbench.workloads.code.judging import NAME, Reference
from xbench.workloads.code.planning import CodeCase
from xbench.workloads.code.proof import Proof
from xbench.workloads.code.survey import is_random
from xbench.workloads.code.trial import Trial

_PARTLY_NAN = (
    "The baseline gives NaN for some of the seeded inputs. Those values are not checked, and may "
    "take another time than numbers do; give real inputs with --data."
)


@dataclass(frozen=True)
class _Call:
    reply: m.Called
    arrays: Observation


def _trial(side: Side) -> Trial:
    return cast(CodeCase, side.case).trial


def _trial_of(contender: Contender, side: Side) -> Trial:
    return cast(CodeCase, side.case).trials[contender.id]


class RaceChecker(Checker):
    def __init__(self, proof: Proof, checked: bool, warnings: list[str]) -> None:
        super().__init__([contender.client for contender in proof.contenders])
        self._proof, self._checked, self._warnings = proof, checked, warnings
        self._contenders = {contender.id: contender for contender in proof.contenders}
        self._calls: dict[Side, list[_Call]] = {}
        # By the id of a row's record, if it has dropout: how far its first calls strayed.
        self._strays: dict[int, list[randomness.Strays]] = {}
        self._references: dict[Any, Reference] = {}

    def host_bytes(self, sides: Sequence[Side]) -> int:
        return sum(side.case.bytes for side in sides)

    def _keep(self, side: Side, reply: m.Called) -> None:
        self._calls.setdefault(side, []).append(_Call(reply, take_arrays(reply.arrays)))

    def _draws(self, side: Side) -> list[Draw]:
        trial = _trial(side)
        # Real inputs say what range the code is for.
        real = trial.call or any(one.file for one in trial.inputs)
        wide = not (real or self._proof.calm) and any(one.kind == "float" for one in trial.inputs)
        return [] if not trial.phase.runs_forward else ["new", "wide"] if wide else ["new"]

    def before_timing(self, sides: Sequence[Side]) -> None:
        for side in live(sides):
            side.record.check = NAME if self._checked else UNCHECKED
            with side.failing_alone():
                first = self._built_and_called(side, "arrays" if self._checked else None)
                if self._checked:
                    self._first_calls(side, first)

    def _first_calls(self, side: Side, first: m.Called) -> None:
        client, call = self._clients[side.target.id], m.Call(show="arrays")
        self._keep(side, first)
        for _ in range(randomness.CALLS - 1 if self._proof.calm else 0):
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
        for side in live(sides) if self._checked else ():
            known = {draw: seen.checksum for draw, seen in side.record.passed.items()}
            known |= {call.reply.draw: call.reply.checksum for call in self._calls.get(side, ())}
            draw = next(iter(self._draws(side)), "usual")
            asked[side] = m.Recheck(draw=draw, show="arrays", known=known)
        for side, reply in self.together(asked).items():
            if reply.arrays:
                self._keep(side, reply)

    def after_release(self, sides: Sequence[Side], first_round: bool) -> None:
        # In the contenders' order, so that a baseline that fails gives way to the next.
        ordered = sorted(sides, key=lambda side: list(self._contenders).index(side.target.id))
        fresh: set[Contender] = set()
        for side in ordered:
            while side in self._calls and side.record.status == "ok":
                lead = self._lead(side, ordered)
                if lead not in fresh and not _trial(side).call:
                    lead.client.end_worker()  # its code may have gone wrong over the timed calls
                    fresh.add(lead)
                try:
                    with side.failing_alone():
                        self._judge(side, lead, first_round)
                    break
                except Dropped as dropped:
                    dropped.contender.fail(side.case.phase, dropped.failure)
                    for other in ordered:
                        if other.target.id == dropped.contender.id:
                            other.record.fail(dropped.failure)
        self._calls, self._references = {}, {}

    def _lead(self, side: Side, sides: Sequence[Side]) -> Contender:
        """A module was paired by its values, and is held against its own eager self."""
        first = side if _trial(side).call else live(sides)[0]
        return self._contenders[first.target.id]

    def _judge(self, side: Side, lead: Contender, first_round: bool) -> None:
        calls, record = self._calls[side], side.record
        usual = [call for call in calls if call.reply.draw == "usual"]
        if first_round and self._proof.calm and is_random(lead, _trial_of(lead, side)):
            self._judge_random(side, lead, usual)
            calls = calls[len(usual) :]
        for call in calls:
            draw, reference = (
                call.reply.draw,
                self._reference(side, lead, call.reply.draw, id(record) in self._strays),
            )
            if earlier := self._strays.get(id(record)):
                found = randomness.strays(call.arrays, reference.tensors)
                outcome = Outcome(
                    NAME, failure=randomness.outlying(found, earlier, reference.tensors)
                )
            else:
                outcome = self._held(side, reference, call.arrays)
            if outcome.failure or (outcome.doubt and draw != "wide"):
                raise self._failure(side, outcome, call.reply.number, draw)
            record.passed.setdefault(draw, Seen(call.reply.checksum, {}))

    def _held(self, side: Side, reference: Reference, observed: Observation) -> Outcome:
        proven = self._contenders[side.target.id].proven
        verdict = reference.judge(observed, side.target.tf32, proven=proven)
        if side.record.check_error is None:
            side.record.check_error = verdict.outcome.error
        if verdict.partial and _PARTLY_NAN not in self._warnings:
            self._warnings.append(_PARTLY_NAN)
        return verdict.outcome

    def _judge_random(self, side: Side, lead: Contender, calls: Sequence[_Call]) -> None:
        """Exactly with dropout off, compiled as it is timed; and by its size with dropout on."""
        reference, contender = (
            self._reference(side, lead, "usual", calm=True),
            self._contenders[side.target.id],
        )
        outcome = self._held(
            side, reference, contender.observe(_trial(side).but(**self._proof.calm))
        )
        trial = _trial_of(lead, side).but(eager=True)
        if not (outcome.failure or outcome.doubt):
            found = [randomness.strays(call.arrays, reference.tensors) for call in calls]
            seeds = range(1, randomness.CALLS + 1)
            true = [
                randomness.strays(lead.observe(trial.but(seed=n)), reference.tensors) for n in seeds
            ]
            if trial.phase.runs_forward:
                outcome = replace(outcome, failure=randomness.unlike(found, true))
            else:  # it keeps the mask that forward drew
                failure = randomness.outlying(found[0], true, reference.tensors)
                outcome = replace(outcome, failure=failure)
            self._strays[id(side.record)] = found + true
        if outcome.failure or outcome.doubt:
            raise self._failure(side, outcome, None)

    def _reference(self, side: Side, lead: Contender, draw: Draw, calm: bool) -> Reference:
        dtype = _trial(side).dtype
        if (key := (lead, dtype, draw, calm)) not in self._references:
            trial = _trial_of(lead, side)
            trial = trial.but(draw=draw, dtype=dtype, **(self._proof.calm if calm else {}))
            self._references[key] = lead.reference(trial, dtype)
        return self._references[key]
