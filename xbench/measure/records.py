"""What is known so far about each case, on each target."""

from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import median

from xbench.lowering.case import Case
from xbench.results.schema import Status
from xbench.spec.targets import Target

# A call that takes longer gets fewer rounds, of one call each.
SLOW_SECONDS = 0.5


@dataclass
class Record:
    status: Status = "ok"
    message: str | None = None
    check: str | None = None
    check_error: float | None = None
    first_call_seconds: float | None = None
    peak_bytes: int | None = None
    samples: list[list[float]] = field(default_factory=list)
    # Summed over the timed calls: calls, seconds, user_seconds, system_seconds, page_faults.
    usage: Counter[str] = field(default_factory=Counter)
    flags: set[str] = field(default_factory=set)

    def fail(self, status: Status, message: str) -> None:
        self.status, self.message, self.samples = status, message, []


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
