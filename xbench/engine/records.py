"""What is known so far about each case, on each target."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from statistics import median
from typing import Generic

from xbench.engine.cases import CaseT
from xbench.engine.workers.client import Failure
from xbench.engine.workers.usage import Usage
from xbench.graph.values import Draw
from xbench.host.load import Load
from xbench.lowering.faults import Fault
from xbench.plugin.adapter import DeviceState
from xbench.results.schema import Status
from xbench.spec.targets import Target
from xbench.stats.rounds import seconds_of
from xbench.stats.samples import split
from xbench.verify.oracle import Seen

THROTTLED, BURSTS = "throttled", "bursts"


@dataclass(frozen=True)
class BurstLoop:
    """An unbroken loop, run to see whether slow calls come back."""

    mean_seconds: float
    # If they did: the calls from one burst to the next, and what the longest added.
    period: int = 0
    burst_seconds: float = 0.0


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
    flags: set[str] = field(default_factory=set)
    # By round, since bursts first came back: its loop, and all its samples.
    burst_loops: dict[int, tuple[BurstLoop, list[float]]] = field(default_factory=dict)
    # For each round in which a long stall came and did not come back: its seconds.
    stalls: list[float] = field(default_factory=list)
    # How many single calls took each time.
    latencies: Counter[float] = field(default_factory=Counter)
    # What was read with each sample, such as a device's sensors, by the field of a row.
    repeated_readings: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def note_device(self, state: DeviceState, workers: int) -> None:
        """`workers` is how many of the run's own processes use the device."""
        flags = {THROTTLED: state.throttled, "shared_device": (state.processes or 0) > workers}
        self.flags |= {flag for flag, holds in flags.items() if holds}
        self.note_readings({"clock_hertz": state.clock_hertz, "watts": state.watts})

    def note_readings(self, readings: Mapping[str, float | None]) -> None:
        """A row gets the median of each."""
        for name, value in readings.items():
            if value is not None:
                self.repeated_readings[name].append(value)
                self.readings[name] = median(self.repeated_readings[name])

    @property
    def expected_bursts(self) -> BurstLoop | None:
        loops = (loop for loop, _ in reversed(self.burst_loops.values()))
        return next((loop for loop in loops if loop.period), None)

    def add_round(self, samples: list[float], loop: BurstLoop | None) -> None:
        """A busy machine can fake bursts now and then. The code's own come in most workers."""
        number = len(self.samples)
        self.samples.append([])
        self.set_aside.append([])
        self._store(number, *split(samples))
        if loop and (loop.period or self.burst_loops):
            self.burst_loops[number] = loop, samples
        with_bursts = sum(bool(loop.period) for loop, _ in self.burst_loops.values())
        without = len(self.burst_loops) - with_bursts
        own = with_bursts > without and (with_bursts > 1 or number == 0)
        for index, (loop, taken) in self.burst_loops.items():
            self._store(index, *(([loop.mean_seconds], taken) if own else split(taken)))
        self.flags = self.flags | {BURSTS} if own else self.flags - {BURSTS}
        if with_bursts < without:
            self.burst_loops.clear()

    @property
    def rounds_before_bursts(self) -> int:
        """These ended too soon to meet the code's bursts, so they read too low."""
        return min(self.burst_loops) if BURSTS in self.flags else 0

    def drop_first_rounds(self, count: int) -> None:
        del self.samples[:count], self.set_aside[:count]
        self.burst_loops = {n - count: one for n, one in self.burst_loops.items() if n >= count}

    def restore_bursts(self) -> None:
        """After an interrupt: a round with bursts keeps one mean, and sets its samples aside."""
        for number, (kept, samples) in enumerate(zip(self.samples, self.set_aside, strict=False)):
            self.burst_loops[number] = BurstLoop(median(kept), period=1), samples or kept

    def _store(self, number: int, kept: list[float], others: list[float]) -> None:
        self.samples[number] = [float(f"{seconds:.5g}") for seconds in kept]
        self.set_aside[number] = [float(f"{seconds:.3g}") for seconds in others]

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage
        self.usual_faults = min(self.usual_faults, usage.page_faults / usage.calls)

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
        return seconds_of(self.samples) if self.samples else None


@dataclass(frozen=True)
class RowToFill:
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
    uses: list[RowToFill] = field(default_factory=list)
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
    # For each round: how long a fixed loop took beside its samples.
    probe_seconds: list[float] = field(default_factory=list)

    def case_for(self, target: Target) -> CaseT:
        return self.case.on_target(target.id, target.dtype)

    def sides(self, targets: Sequence[Target]) -> list["Side[CaseT]"]:
        found = self.live
        return [Side(t, found[t.id], self.case_for(t)) for t in targets if t.id in found]

    def drop_rounds_before_bursts(self) -> None:
        """Drop them on every target, so that the rounds stay paired."""
        count = max((record.rounds_before_bursts for record in self.live.values()), default=0)
        for record in self.live.values():
            record.drop_first_rounds(count)
        del self.probe_seconds[:count]
        if self.retest_from is not None:
            self.retest_from = max(self.retest_from - count, 1)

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
