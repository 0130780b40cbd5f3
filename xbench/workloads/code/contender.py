"""A contender as the main process knows it."""

from dataclasses import dataclass, field
from typing import Any

from xbench.engine.workers.arrays import take_arrays
from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.messages import SideRun
from xbench.graph.dtypes import item_bytes
from xbench.graph.phase import Phase
from xbench.plugin.adapter import Unsupported
from xbench.verify.oracle import Observation
from xbench.workloads.code.judging import Reference
from xbench.workloads.code.matching import Side
from xbench.workloads.code.trial import ModuleCall, Trace, Traced, Trial, Weights


class Dropped(Exception):
    """A contender failed outside its own request, as the baseline of another's check."""

    def __init__(self, contender: "Contender", failure: Failure) -> None:
        self.contender, self.failure = contender, failure


@dataclass(eq=False)
class Contender:
    client: Client
    # Its timed forward pass.
    trial: Trial
    weights: Weights = field(default_factory=Weights)
    calls: list[ModuleCall] = field(default_factory=list)
    # The widest dtype that it runs in.
    precision: str = "float32"
    strided: bool = False
    random: bool = False
    # How its outputs differ from the baseline's in number or shape.
    unlike: str | None = None
    # It has passed on other weights or in a wider dtype, before any timed call.
    proven: bool = False
    # Why it has no forward rows, or no gradients.
    failures: dict[Phase, Failure] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.client.target.id

    @property
    def side(self) -> Side:
        return Side(self.weights, self.calls)

    @property
    def shares_weights(self) -> bool:
        """Whether it runs on the baseline's."""
        match = self.trial.match
        return bool(match.links) or not (match.own.described or match.baseline.described)

    def failure(self, phase: Phase) -> Failure | None:
        return self.failures.get(Phase.FORWARD) or self.failures.get(_kind(phase))

    def fail(self, phase: Phase, failure: Failure) -> None:
        self.failures.setdefault(_kind(phase), failure)

    def observe(self, trial: Trial) -> Observation:
        """Raises Unsupported for a tentative trial that fails, and else Dropped."""
        try:
            reply = self.client.ask(SideRun(case={"trial": trial.model_dump()}, calls=1))
        except Failure as failure:
            if trial.tentative:
                raise Unsupported(str(failure)) from None
            raise Dropped(self, failure) from None
        return take_arrays(reply.arrays)

    def trace(self, trial: Trial, activate: list[int] | None = None) -> Traced:
        try:
            return self.client.ask(Trace(trial=trial, activate=activate or []))
        except Failure as failure:
            raise Dropped(self, failure) from None

    def widest(self, trial: Trial | None = None, **changes: Any) -> Trial:
        return (trial or self.trial).but(eager=True, precision=self.precision, **changes)

    def reference(self, trial: Trial, rounds_in: str) -> Reference:
        """For results that were computed in `rounds_in`."""
        narrower = min(rounds_in, self.precision, key=item_bytes)
        return Reference(self.observe, self.widest(trial), narrower)


def _kind(phase: Phase) -> Phase:
    return Phase.STEP if phase.has_gradients else Phase.FORWARD
