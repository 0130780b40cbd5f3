"""What is known so far about each case, on each target."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from statistics import median

from xbench.lowering.case import Case
from xbench.lowering.faults import Fault
from xbench.results.schema import Status
from xbench.runtime.client import Failure
from xbench.runtime.messages import Timed
from xbench.runtime.usage import Usage
from xbench.spec.targets import Target

# A call that takes longer gets fewer rounds, of one call each.
SLOW_SECONDS = 0.5


@dataclass
class Record:
    status: Status = "ok"
    message: str | None = None
    check: str | None = None
    check_error: float | None = None
    fault: Fault | None = None
    # Metrics, by the field of a row that each is for.
    readings: dict[str, float | None] = field(default_factory=dict)
    samples: list[list[float]] = field(default_factory=list)
    # Summed over the timed calls.
    usage: Usage = field(default_factory=Usage)
    flags: set[str] = field(default_factory=set)

    def fail(self, failure: Failure) -> None:
        self.status, self.message, self.fault = failure.status, str(failure), failure.fault
        self.samples = []


@dataclass
class Measurement:
    """One case, on all targets."""

    case: Case
    name: str
    records: dict[str, Record]
    checked: bool = False
    # How long its latest round took.
    cost: float | None = None
    # How many rounds decided the number of the rest; None if that was fixed beforehand.
    pilot: int | None = None

    def case_for(self, target: Target) -> Case:
        return replace(self.case, dtype=target.dtype) if target.dtype else self.case

    def sides(self, targets: Sequence[Target]) -> list["Side"]:
        found = self.live
        return [Side(t, found[t.id], self.case_for(t)) for t in targets if t.id in found]

    @property
    def live(self) -> dict[str, Record]:
        return {target: record for target, record in self.records.items() if record.status == "ok"}

    @property
    def rounds(self) -> int:
        return min((len(record.samples) for record in self.live.values()), default=0)

    @property
    def slow(self) -> bool:
        firsts = (record.samples[0] for record in self.live.values() if record.samples)
        return any(median(samples) > SLOW_SECONDS for samples in firsts)


# Cases that share each round's workers.
Job = Sequence[Measurement]


@dataclass
class Side:
    """One target's part in one round of one case."""

    target: Target
    record: Record
    case: Case
    # Replies that hold samples.
    taken: list[Timed] = field(default_factory=list)
    # Its first call was its sample.
    done: bool = False
    unweighed: bool = False

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.record.fail(failure)


def live(sides: Sequence[Side]) -> list[Side]:
    return [side for side in sides if side.record.status == "ok"]


@dataclass
class Findings:
    """What a run learns about the machine and the targets, apart from its rows."""

    probe: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)
    # By target, and by phase.
    empty_calls: dict[str, dict[str, float]] = field(default_factory=dict)
