"""The data that a run collects: the samples, checks and failures of each case on each target."""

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
from xbench.verify.oracle import PassedCall

THROTTLED = "throttled"
BURSTS = "bursts"


@dataclass(frozen=True)
class BurstLoop:
    """The outcome of an unbroken loop of calls, which is run to see whether slow calls recur."""

    mean_seconds: float
    # If slow calls recurred: the calls from one burst to the next, and the seconds that the longest
    # burst added. Both are 0 otherwise.
    period: int = 0
    burst_seconds: float = 0.0


@dataclass
class Record:
    """The status, check, samples and other readings of one case on one target, over all rounds."""

    status: Status = "ok"
    message: str | None = None
    check: str | None = None
    check_error: float | None = None
    fault: Fault | None = None
    details: str | None = None
    # The results that have passed the check.
    passed: dict[Draw, PassedCall] = field(default_factory=dict)
    # Metrics such as peak memory, by the name of the row's field that each fills.
    readings: dict[str, float | None] = field(default_factory=dict)
    # For each round: the samples that count towards the time, and the others.
    samples: list[list[float]] = field(default_factory=list)
    set_aside: list[list[float]] = field(default_factory=list)
    # The resources that all the timed calls used together.
    usage: Usage = field(default_factory=Usage)
    # The fewest page faults that a call has had. That many are part of its work.
    usual_faults: float = inf
    flags: set[str] = field(default_factory=set)
    # The unbroken loop and all the samples of each round since bursts first recurred, by its index.
    burst_loops: dict[int, tuple[BurstLoop, list[float]]] = field(default_factory=dict)
    # The seconds of each long stall that came in a round and did not recur.
    stalls: list[float] = field(default_factory=list)
    # How many single calls took each time.
    latencies: Counter[float] = field(default_factory=Counter)
    # Every value of the metrics that are read with each sample, such as a device's sensors.
    repeated_readings: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def note_device(self, state: DeviceState, workers: int) -> None:
        """Store a device's sensors, and flag it if it is throttled or shared. `workers` is how many
        of the run's own processes use the device."""
        if state.throttled:
            self.flags.add(THROTTLED)
        if (state.processes or 0) > workers:
            self.flags.add("shared_device")
        self.note_readings({"clock_hertz": state.clock_hertz, "watts": state.watts})

    def note_readings(self, readings: Mapping[str, float | None]) -> None:
        """Add a value to each of these metrics, and update the medians that the row will show."""
        for name, value in readings.items():
            if value is not None:
                self.repeated_readings[name].append(value)
                self.readings[name] = median(self.repeated_readings[name])

    @property
    def expected_bursts(self) -> BurstLoop | None:
        """The latest unbroken loop in which slow calls recurred, if there is one."""
        loops = (loop for loop, _ in reversed(self.burst_loops.values()))
        return next((loop for loop in loops if loop.period), None)

    def add_round(self, samples: list[float], loop: BurstLoop | None) -> None:
        """Store a round's samples, and decide again whether the code has bursts of slow calls.

        A busy machine causes bursts now and then, but the code's own come in most workers. If the
        code has them, a round's value is the mean of its unbroken loop, and its samples are set
        aside.
        """
        number = len(self.samples)
        self.samples.append([])
        self.set_aside.append([])
        self._store(number, *split(samples))
        if loop and (loop.period or self.burst_loops):
            self.burst_loops[number] = loop, samples
        with_bursts = sum(bool(loop.period) for loop, _ in self.burst_loops.values())
        without = len(self.burst_loops) - with_bursts
        code_has_bursts = with_bursts > without and (with_bursts > 1 or number == 0)
        for index, (loop, taken) in self.burst_loops.items():
            if code_has_bursts:
                self._store(index, [loop.mean_seconds], taken)
            else:
                self._store(index, *split(taken))
        self.flags = self.flags | {BURSTS} if code_has_bursts else self.flags - {BURSTS}
        if with_bursts < without:
            self.burst_loops.clear()

    @property
    def rounds_before_bursts(self) -> int:
        """The number of early rounds that ended too soon to meet the code's bursts of slow calls,
        and so read too low."""
        return min(self.burst_loops) if BURSTS in self.flags else 0

    def drop_first_rounds(self, count: int) -> None:
        del self.samples[:count], self.set_aside[:count]
        self.burst_loops = {n - count: one for n, one in self.burst_loops.items() if n >= count}

    def restore_bursts(self) -> None:
        """Rebuild `burst_loops` for a resumed run. A stored round with bursts has its loop's mean
        as its only sample, and its real samples in `set_aside`."""
        for number, (kept, samples) in enumerate(zip(self.samples, self.set_aside, strict=False)):
            self.burst_loops[number] = BurstLoop(median(kept), period=1), samples or kept

    def _store(self, number: int, kept: list[float], others: list[float]) -> None:
        self.samples[number] = [float(f"{seconds:.5g}") for seconds in kept]
        self.set_aside[number] = [float(f"{seconds:.3g}") for seconds in others]

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage
        self.usual_faults = min(self.usual_faults, usage.page_faults / usage.calls)

    def fail(self, failure: Failure) -> None:
        """Store why the case failed on this target, and discard its samples."""
        self.status = failure.status
        self.message = str(failure)
        self.fault = failure.fault
        self.details = failure.details
        self.samples = []
        self.set_aside = []
        self.latencies = Counter()

    def failure_of_whole(self, layer: str, phase: str) -> Failure:
        """Return the failure to report for a network or a group, given that this record, which is
        of one of its layers, has failed."""
        message = self.message or ""
        if self.status != "unsupported":
            fault = "does not match the reference" if self.status == "mismatch" else "fails"
            message = f"its layer {layer} {fault} in {phase}: {message}"
        return Failure(self.status, message, self.fault, self.details)

    @property
    def seconds(self) -> float | None:
        return seconds_of(self.samples) if self.samples else None


@dataclass(frozen=True)
class RowRole:
    """The role that a row plays in its benchmark, which decides how long its case is measured."""

    benchmark: str
    family: str
    # The row is its benchmark's main result: a single layer, or a whole network. The forward pass
    # of a network that trains is not.
    is_main: bool
    # The row is one of the layers that add up to a network.
    is_part: bool
    # A user makes this call by itself: it is a single-layer benchmark, or a network in any phase.
    is_whole: bool = False


@dataclass(eq=False)
class Measurement(Generic[CaseT]):
    """One case with its records on all targets. Rows that compute the same thing share one."""

    case: CaseT
    name: str
    # The record of each target, by its id.
    records: dict[str, Record]
    uses: list[RowRole] = field(default_factory=list)
    checked: bool = False
    # The seconds that each round took, except the round that included the check.
    costs: list[float] = field(default_factory=list)
    # How many rounds decided the number of the rest; None if that was fixed beforehand.
    pilot: int | None = None
    # The index of the first round of a gate's retests, and the number of retests.
    retest_from: int | None = None
    retests: int = 0
    # The number of rounds that ran on each generation of servers.
    servers: Counter[int] = field(default_factory=Counter)
    load: Load = field(default_factory=Load)
    # For each round: the time of the speed probe, a fixed loop that runs between the samples.
    probe_seconds: list[float] = field(default_factory=list)

    def case_for(self, target: Target) -> CaseT:
        return self.case.on_target(target.id, target.dtype)

    def sides(self, targets: Sequence[Target]) -> list["Side[CaseT]"]:
        """Return a `Side` for each of the targets that runs this case and has not failed it."""
        found = self.live
        return [Side(t, found[t.id], self.case_for(t)) for t in targets if t.id in found]

    def drop_rounds_before_bursts(self) -> None:
        """Drop the early rounds that missed a target's recurring slow calls. They go on every
        target, so that the rounds stay paired."""
        count = max((record.rounds_before_bursts for record in self.live.values()), default=0)
        for record in self.live.values():
            record.drop_first_rounds(count)
        del self.probe_seconds[:count]
        if self.retest_from is not None:
            self.retest_from = max(self.retest_from - count, 1)

    @property
    def is_main(self) -> bool:
        return any(use.is_main for use in self.uses)

    @property
    def is_whole(self) -> bool:
        return any(use.is_whole for use in self.uses)

    @property
    def live(self) -> dict[str, Record]:
        """The records that have not failed, by target id."""
        return {target: record for target, record in self.records.items() if record.status == "ok"}

    @property
    def rounds(self) -> int:
        """The number of rounds that all the targets that have not failed have finished."""
        return min((len(record.samples) for record in self.live.values()), default=0)

    @property
    def effective_servers(self) -> float:
        """The number of servers that, with equal shares of the rounds, would average out as much
        bias as the servers that were used."""
        counts = self.servers.values()
        return round(sum(counts) ** 2 / sum(n * n for n in counts), 1) if any(counts) else 1.0


# A job is a group of cases that share each round's workers.
Job = Sequence[Measurement]


@dataclass(eq=False)
class Side(Generic[CaseT]):
    """One target's part in one round of one case: the target, its record, and the case as it runs
    it."""

    target: Target
    record: Record
    case: CaseT
    # The usage of the first call, if that call ran alone and had nothing left to compile.
    first: Usage | None = None

    @contextmanager
    def catching_failure(self) -> Iterator[None]:
        """Catch a Failure and store it in this target's record, so that other targets go on."""
        try:
            yield
        except Failure as failure:
            self.record.fail(failure)


def live(sides: Sequence[Side[CaseT]]) -> list[Side[CaseT]]:
    """Return the sides that have not failed."""
    return [side for side in sides if side.record.status == "ok"]


@dataclass
class Findings:
    """What a run learns about the machine and the targets, apart from its rows."""

    # The times of each piece of the drift probe, one for each round.
    probe: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    # By device: its best FLOP/s and bytes per second.
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target and phase: the seconds of a call that computes next to nothing.
    empty_calls: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target: the seconds to import its framework, and to start it.
    startups: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target: why none of its times could be trusted.
    faults: dict[str, str] = field(default_factory=dict)
