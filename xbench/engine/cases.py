"""What the engine knows about the things that it times, whichever workload they come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, Self

from typing_extensions import TypeVar

from xbench.engine.workers.client import Failure
from xbench.graph.codec import Json
from xbench.graph.phase import DEFAULT_PHASES, Phase

Scope = Literal["layer", "group", "network"]
# The layer and the op of a row that only feeds a benchmark's inputs.
FEED = "feed"


class TimedCase(Protocol):
    """One call to check and time. Rows with the same `identity` share its measurement."""

    @property
    def identity(self) -> str: ...

    @property
    def key(self) -> str:
        """Equal for cases that compute the same thing, in this run or in another."""

    @property
    def phase(self) -> Phase: ...

    @property
    def dtype(self) -> str: ...

    @property
    def batch(self) -> int: ...

    @property
    def output_shape(self) -> tuple[int, ...]: ...

    @property
    def layers(self) -> Sequence[str]:
        """The names of the layers that it runs."""

    @property
    def shapes(self) -> int:
        """How many of the user's calls make one of the engine's. The figures below cover all."""

    @property
    def total_batch(self) -> int: ...

    @property
    def flops(self) -> int: ...

    @property
    def tokens(self) -> int: ...

    @property
    def bytes(self) -> int:
        """The size of what the call takes and gives."""

    @property
    def touches_all_bytes(self) -> bool:
        """Whether the call is known to read or write all of them."""

    def on_target(self, target: str, dtype: str | None) -> Self:
        """The case as that target runs it, given the dtype that the target asks for."""

    def encode(self) -> Json:
        """What a worker needs to build the call."""


class BenchmarkInfo(Protocol):
    """What a group of rows is called, and how they relate."""

    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str:
        """The name that all the points of a sweep share."""

    @property
    def sweep(self) -> dict[str, Any]: ...

    @property
    def is_network(self) -> bool: ...

    @property
    def train(self) -> bool: ...


CaseT = TypeVar("CaseT", bound=TimedCase, default=Any)
BenchmarkT = TypeVar("BenchmarkT", bound=BenchmarkInfo, default=Any)


@dataclass(frozen=True)
class Selection:
    """The rows that the user asked for."""

    layers: Sequence[str] = ()
    phases: Sequence[Phase] = DEFAULT_PHASES
    whole: Sequence[str] = ()
    # A pattern may match nothing, as it may be meant for benchmarks that another node runs.
    lenient: bool = False


@dataclass(frozen=True)
class PlannedRow(Generic[BenchmarkT, CaseT]):
    """A row for each target."""

    benchmark: BenchmarkT = field(repr=False)
    scope: Scope
    layer: str | None
    op: str | None
    params: int
    case: CaseT = field(repr=False)
    # The targets that are already known to fail, and why.
    failures: Mapping[str, Failure] = field(default_factory=dict, repr=False, compare=False)
    # The targets that have no such row.
    absent: frozenset[str] = frozenset()
    # By target: the fields of its row that were settled before any timing, such as a file's size.
    fields: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def identity(self) -> str:
        """Rows that share this are measured once."""
        return self.case.identity

    @property
    def place(self) -> tuple[str, str | None, str]:
        """Its benchmark, layer and phase, which tell it from a result's other rows."""
        return self.benchmark.name, self.layer, self.case.phase

    def __str__(self) -> str:
        layer = [self.layer] if self.layer and self.layer != self.benchmark.name else []
        return " ".join([self.benchmark.name, *layer, self.case.phase])
