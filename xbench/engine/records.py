"""What is known so far about each case, on each target."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import exp, inf
from statistics import fmean, median
from typing import Generic

from xbench.engine.cases import CaseT
from xbench.engine.workers.client import Failure
from xbench.engine.workers.usage import NOTICEABLE, Usage
from xbench.graph.values import Draw
from xbench.host.load import Load
from xbench.lowering.faults import Fault
from xbench.plugin.adapter import DeviceState
from xbench.results.schema import Status
from xbench.spec.targets import Target
from xbench.stats.intervals import round_logs
from xbench.stats.samples import SLOW, split
from xbench.verify.oracle import Seen

THROTTLED = "throttled"


@dataclass
class Record:
    status: Status = "ok"
    message: str | None = None
    check: str | None = None
    check_error: float | None = None
    fault: Fault | None = None
    details: str | None = None
    # The results that have passed the check.
    passed: dict[Draw, Seen] = field(default_factory=dict)
    # Metrics, by the field of a row that each is for.
    readings: dict[str, float | None] = field(default_factory=dict)
    # For each round: the samples that count, and the others.
    samples: list[list[float]] = field(default_factory=list)
    set_aside: list[list[float]] = field(default_factory=list)
    # Summed over the timed calls.
    usage: Usage = field(default_factory=Usage)
    # The fewest page faults that a call has had: those that are part of its work.
    usual_faults: float = inf
    # Likewise, the least time in the kernel.
    usual_system_seconds: float = inf
    flags: set[str] = field(default_factory=set)
    # If it works in bursts: the calls from one to the next.
    burst_period: int = 0
    # The rounds that met bursts: the mean of an unbroken loop, and the samples.
    burst_rounds: dict[int, tuple[float, list[float]]] = field(default_factory=dict)
    # The rounds in which a long stall came and did not come back.
    stalled_rounds: int = 0
    # How many single calls took each time.
    latencies: Counter[float] = field(default_factory=Counter)
    # An accelerator's sensors after each sample, by the field of a row that each is for.
    sensors: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def note_device(self, state: DeviceState, workers: int) -> None:
        """`workers` is how many of the run's own processes use the device."""
        flags = {THROTTLED: state.throttled, "shared_device": (state.processes or 0) > workers}
        self.flags |= {flag for flag, holds in flags.items() if holds}
        for name, value in (("clock_hertz", state.clock_hertz), ("watts", state.watts)):
            if value is not None:
                self.sensors[name].append(value)
                self.readings[name] = median(self.sensors[name])

    def add_round(self, samples: list[float], mean_with_bursts: float | None) -> None:
        """A busy machine can fake bursts now and then. The code's own come in most rounds."""
        number = len(self.samples)
        self.samples.append([])
        self.set_aside.append([])
        self._store(number, *split(samples))
        if mean_with_bursts:
            self.burst_rounds[number] = mean_with_bursts, samples
        if not self.burst_rounds:
            return
        own = 2 * len(self.burst_rounds) > len(self.samples)
        for index, (mean, all_samples) in self.burst_rounds.items():
            self._store(index, *(([mean], all_samples) if own else split(all_samples)))
        self.flags = self.flags | {"bursts"} if own else self.flags - {"bursts"}
        self.burst_period *= own

    def restore_bursts(self) -> None:
        """After an interrupt: a round with bursts keeps one mean, and sets its samples aside."""
        for number, (kept, samples) in enumerate(zip(self.samples, self.set_aside, strict=False)):
            if len(kept) == 1 and len(samples) > 1:
                self.burst_rounds[number] = kept[0], samples
        self.burst_period = 1

    def _store(self, number: int, kept: list[float], others: list[float]) -> None:
        self.samples[number] = [float(f"{seconds:.5g}") for seconds in kept]
        self.set_aside[number] = [float(f"{seconds:.3g}") for seconds in others]

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage
        self.usual_faults = min(self.usual_faults, usage.page_faults / usage.calls)
        in_kernel = usage.system_seconds / usage.calls
        self.usual_system_seconds = min(self.usual_system_seconds, in_kernel)

    def was_steady(self, first: Usage) -> bool:
        """Whether a worker's first call was like later ones. Its page faults may be no more, and
        still be slower: a virtual machine's host has yet to provide that memory."""
        slack = SLOW * self.usual_system_seconds + NOTICEABLE * first.seconds
        return first.system_seconds <= slack and not first.was_cold(self.usual_faults)

    def fail(self, failure: Failure) -> None:
        self.status, self.message = failure.status, str(failure)
        self.fault, self.details = failure.fault, failure.details
        self.samples, self.set_aside, self.latencies = [], [], Counter()

    def failure_of_whole(self, layer: str, phase: str) -> Failure:
        """Of a network or a group, given that this record of one of its layers has failed."""
        message = self.message or ""
        if self.status != "unsupported":
            fault = "does not match the reference" if self.status == "mismatch" else "fails"
            message = f"its layer {layer} {fault} in {phase}: {message}"
        return Failure(self.status, message, self.fault, self.details)

    @property
    def seconds(self) -> float | None:
        return exp(fmean(round_logs(self.samples))) if self.samples else None


@dataclass(frozen=True)
class Use:
    """A row that a measurement fills."""

    benchmark: str
    family: str
    # It is an answer by itself: a lone layer, or all of a network.
    is_answer: bool
    # It is one of the layers that add up to the benchmark.
    is_part: bool
    # A user calls it by itself: a lone layer, or a network in any phase.
    is_whole: bool = False


@dataclass(eq=False)
class Measurement(Generic[CaseT]):
    """One case, on all targets."""

    case: CaseT
    name: str
    records: dict[str, Record]
    uses: list[Use] = field(default_factory=list)
    checked: bool = False
    # The seconds of each round, but the one that checked it.
    costs: list[float] = field(default_factory=list)
    # How many rounds decided the number of the rest; None if that was fixed beforehand.
    pilot: int | None = None
    # The first of the rounds with which a gate retests it, and how often it has added some.
    retest_from: int | None = None
    retests: int = 0
    # How many of its rounds had workers of each generation of servers.
    servers: Counter[int] = field(default_factory=Counter)
    load: Load = field(default_factory=Load)

    def case_for(self, target: Target) -> CaseT:
        return self.case.on_target(target.id, target.dtype)

    def sides(self, targets: Sequence[Target]) -> list["Side[CaseT]"]:
        found = self.live
        return [Side(t, found[t.id], self.case_for(t)) for t in targets if t.id in found]

    @property
    def is_answer(self) -> bool:
        return any(use.is_answer for use in self.uses)

    @property
    def is_whole(self) -> bool:
        return any(use.is_whole for use in self.uses)

    @property
    def live(self) -> dict[str, Record]:
        return {target: record for target, record in self.records.items() if record.status == "ok"}

    @property
    def rounds(self) -> int:
        return min((len(record.samples) for record in self.live.values()), default=0)

    @property
    def effective_servers(self) -> float:
        """As many servers, with equal shares of the rounds, would average out as much bias."""
        counts = self.servers.values()
        return round(sum(counts) ** 2 / sum(n * n for n in counts), 1) if any(counts) else 1.0


# Cases that share each round's workers.
Job = Sequence[Measurement]


@dataclass(eq=False)
class Side(Generic[CaseT]):
    """One target's part in one round of one case."""

    target: Target
    record: Record
    case: CaseT
    # Its first call, if that ran alone and had nothing left to prepare.
    first: Usage | None = None

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.record.fail(failure)


def live(sides: Sequence[Side[CaseT]]) -> list[Side[CaseT]]:
    return [side for side in sides if side.record.status == "ok"]


@dataclass
class Findings:
    """What a run learns about the machine and the targets, apart from its rows."""

    probe: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target, and by phase.
    empty_calls: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target: the seconds to import its framework, and to start it.
    startups: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target: why none of its times could be trusted.
    faults: dict[str, str] = field(default_factory=dict)
