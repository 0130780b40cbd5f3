"""A contender as the main process knows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xbench.engine.workers.arrays import take_arrays
from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.messages import SideRun
from xbench.errors import Unsupported
from xbench.graph.phase import Phase
from xbench.workloads.code.results import ResultNode, Results
from xbench.workloads.code.trial import (
    Loaded,
    ModuleCall,
    StateArray,
    Trace,
    Traced,
    Trial,
    Weights,
)
from xbench.workloads.code.weights.matching import WeightSet
from xbench.workloads.code.weights.ported import Held


class Dropped(Exception):
    """A contender failed outside its own request, as the baseline of another's check."""

    def __init__(self, contender: "Contender", failure: Failure) -> None:
        self.contender, self.failure = contender, failure


@dataclass(eq=False)
class Contender:
    client: Client
    # Its timed forward pass.
    trial: Trial
    loaded: Loaded = field(default_factory=Loaded)
    # What its first call gave, the arrays that it holds, and the calls of its modules.
    output: ResultNode | None = None
    state: dict[str, StateArray] = field(default_factory=dict)
    calls: list[ModuleCall] = field(default_factory=list)
    has_gradients: bool = False
    # The source files that its calls have used.
    files: set[str] = field(default_factory=set)
    # What --outputs chooses, in its own names.
    chosen: Sequence[str] = ()
    # The widest dtype that it runs in.
    precision: str = "float32"
    random: bool = False
    # The weights that the user has copied to it from the baseline, if they did.
    ported: Held | None = None
    # Why that port is suspect: the first weight that matching would give other values.
    first_moved: str | None = None
    # The baseline's state that it has no counterpart for.
    lacks_state: list[str] = field(default_factory=list)
    # It has passed on other weights or in a wider dtype, before any timed call.
    proven: bool = False
    # Why it has no forward rows, or no gradients.
    failures: dict[Phase, Failure] = field(default_factory=dict)
    # If it runs an export: the contender that runs the model as it is written.
    source: "Contender | None" = None
    # It is only another's source, and has no rows.
    hidden: bool = False
    # Its timed calls compute in a lower precision than that in which it was proven.
    lowered: bool = False
    generated_tokens: int | None = None
    # What is known of its whole rows before they are timed, by field.
    row_fields: dict[str, Any] = field(default_factory=dict)

    @property
    def runs_file(self) -> bool:
        return bool(self.loaded.model_files)

    @property
    def id(self) -> str:
        return self.client.target.id

    @property
    def weights(self) -> Weights:
        return self.loaded.weights

    @property
    def side(self) -> WeightSet:
        return WeightSet(self.weights, self.calls)

    @property
    def trains(self) -> bool:
        return any(weight.trainable for weight in self.weights.described.values())

    @property
    def shares_weights(self) -> bool:
        """Whether it runs on the baseline's."""
        if self.source:
            return False
        match = self.trial.match
        learned = {weight.name for weight in match.own.learned}
        linked = any(link.own.weight in learned for link in match.links)
        return linked or not (learned or match.baseline.learned)

    def change(self, **changes: Any) -> None:
        self.trial = self.trial.but(**changes)

    def failure(self, phase: Phase) -> Failure | None:
        return self.failures.get(Phase.FORWARD) or self.failures.get(_kind(phase))

    def fail(self, phase: Phase, failure: Failure) -> None:
        self.failures.setdefault(_kind(phase), failure)

    def observe(self, trial: Trial) -> Results:
        """Raises Unsupported for a tentative trial that fails, and else Dropped."""
        try:
            reply = self.client.ask(SideRun(case={"trial": trial.model_dump()}, calls=1))
        except Failure as failure:
            if not trial.tentative:
                raise Dropped(self, failure) from None
            self.recover()
            raise Unsupported(str(failure)) from None
        return Results.unpacked(take_arrays(reply.arrays))

    def recover(self) -> None:
        """After an error on an accelerator, such as an index out of range, all later calls fail."""
        if not self.client.target.device.is_host:
            self.client.end_worker()

    def trace(self, trial: Trial, activate: list[int] | None = None) -> Traced:
        try:
            return self.client.ask(Trace(trial=trial, activate=activate or []))
        except Failure as failure:
            raise Dropped(self, failure) from None

    def widest(self, trial: Trial | None = None, **changes: Any) -> Trial:
        return (trial or self.trial).but(eager=True, precision=self.precision, **changes)


def able(contenders: Sequence[Contender], phase: Phase = Phase.FORWARD) -> list[Contender]:
    """Those that have not failed. The first of them is the baseline of the check."""
    return [contender for contender in contenders if not contender.failure(phase)]


def _kind(phase: Phase) -> Phase:
    return Phase.STEP if phase.has_gradients else Phase.FORWARD
