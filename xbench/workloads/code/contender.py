"""The main process's record of each contender in a race."""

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
from xbench.workloads.code.weights.ported import CommonWeights


class ContenderFailed(Exception):
    """Raised when a contender's worker fails during a check. The error names the contender, which
    may be the baseline and not the one that was being checked."""

    def __init__(self, contender: "Contender", failure: Failure) -> None:
        self.contender = contender
        self.failure = failure


@dataclass(eq=False)
class Contender:
    """One function or model in a race: the client of its worker, how to call it, and all that has
    been learned about it so far."""

    client: Client
    # How its timed forward pass is called.
    trial: Trial
    loaded: Loaded = field(default_factory=Loaded)
    # What its first call gave, the arrays that it holds, and the calls of its modules.
    output: ResultNode | None = None
    state: dict[str, StateArray] = field(default_factory=dict)
    calls: list[ModuleCall] = field(default_factory=list)
    has_gradients: bool = False
    # The source files that its calls have used.
    files: set[str] = field(default_factory=set)
    # The outputs that --outputs selects, under this contender's names for them.
    chosen: Sequence[str] = ()
    # The widest dtype that it runs in.
    precision: str = "float32"
    random: bool = False
    # The weights that the user has copied to it from the baseline, if they did.
    ported: CommonWeights | None = None
    # The first ported weight that name and shape matching would give other values, which points to
    # a mistake in the port.
    first_suspect_weight: str | None = None
    # The baseline's state arrays for which this contender has no counterpart.
    lacks_state: list[str] = field(default_factory=list)
    # Whether it has passed the check on other weights or in a wider dtype, before any timed call.
    proven: bool = False
    # Why it has no forward rows, or no gradients.
    failures: dict[Phase, Failure] = field(default_factory=dict)
    # If it runs an export: the contender that runs the model as it is written.
    source: "Contender | None" = None
    # A hidden contender is only the source of an export, and has no rows.
    hidden: bool = False
    # Whether its timed calls compute in a lower precision than the one in which it was checked.
    lowered: bool = False
    generated_tokens: int | None = None
    # Fields of its whole-model rows that are known before timing, such as the file's size.
    row_fields: dict[str, Any] = field(default_factory=dict)

    @property
    def runs_file(self) -> bool:
        """Whether the contender runs a model file, such as an ONNX file, on a run-time."""
        return bool(self.loaded.model_files)

    @property
    def id(self) -> str:
        return self.client.target.id

    @property
    def weights(self) -> Weights:
        return self.loaded.weights

    @property
    def weight_set(self) -> WeightSet:
        """The contender's weights and module calls, which are what weight matching needs."""
        return WeightSet(self.weights, self.calls)

    @property
    def trains(self) -> bool:
        """Whether the contender has any trainable weight."""
        return any(weight.trainable for weight in self.weights.described.values())

    @property
    def shares_weights(self) -> bool:
        """Whether the contender runs on learned weights copied from the baseline, or neither of the
        two has any. Always false for an export."""
        if self.source:
            return False
        match = self.trial.match
        learned = {weight.name for weight in match.own.learned}
        linked = any(link.own.weight in learned for link in match.links)
        return linked or not (learned or match.baseline.learned)

    def change(self, **changes: Any) -> None:
        """Update fields of the trial that describes the contender's timed call."""
        self.trial = self.trial.but(**changes)

    def failure(self, phase: Phase) -> Failure | None:
        """Return why the contender cannot run `phase`, or None. A failed forward pass fails every
        phase."""
        return self.failures.get(Phase.FORWARD) or self.failures.get(_failure_phase(phase))

    def fail(self, phase: Phase, failure: Failure) -> None:
        """Record why the contender cannot run `phase`, unless an earlier failure is recorded."""
        self.failures.setdefault(_failure_phase(phase), failure)

    def observe(self, trial: Trial) -> Results:
        """Call the contender once as `trial` describes, and return its results.

        A failed call raises Unsupported if the trial is tentative, and Dropped otherwise.
        """
        try:
            reply = self.client.ask(SideRun(case={"trial": trial.model_dump()}, calls=1))
        except Failure as failure:
            if not trial.tentative:
                raise ContenderFailed(self, failure) from None
            self.recover()
            raise Unsupported(str(failure)) from None
        return Results.unpacked(take_arrays(reply.arrays))

    def recover(self) -> None:
        """End a worker that runs on an accelerator, where one error, such as an index out of range,
        makes all later calls fail."""
        if not self.client.target.device.is_host:
            self.client.end_worker()

    def trace(self, trial: Trial, activate: list[int] | None = None) -> Traced:
        """Run one eager forward pass, and return a record of each module's call."""
        try:
            return self.client.ask(Trace(trial=trial, activate=activate or []))
        except Failure as failure:
            raise ContenderFailed(self, failure) from None

    def widest(self, trial: Trial | None = None, **changes: Any) -> Trial:
        """Return a trial that runs eagerly in the widest dtype that the contender supports."""
        return (trial or self.trial).but(eager=True, precision=self.precision, **changes)


def working_contenders(
    contenders: Sequence[Contender], phase: Phase = Phase.FORWARD
) -> list[Contender]:
    """Return the contenders that have not failed in `phase`. The first is the check's baseline."""
    return [contender for contender in contenders if not contender.failure(phase)]


def _failure_phase(phase: Phase) -> Phase:
    """Return the phase under which failures are kept: STEP for any phase with gradients."""
    return Phase.STEP if phase.has_gradients else Phase.FORWARD
