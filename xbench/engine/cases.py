"""The engine's view of cases, benchmarks and planned rows, whichever workload they come from."""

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
    """A call to check and time. Rows whose cases have the same `identity` share one measurement."""

    @property
    def identity(self) -> str: ...

    @property
    def key(self) -> str:
        """A string that is equal for cases that compute the same thing, in this run or in
        another."""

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
        """The names of the layers that the call runs."""

    @property
    def shapes(self) -> int:
        """How many of the user's calls, one for each input shape, make up one timed call.
        `total_batch`, `flops`, `tokens` and `bytes` are sums over all of them."""

    @property
    def total_batch(self) -> int: ...

    @property
    def flops(self) -> int: ...

    @property
    def tokens(self) -> int: ...

    @property
    def bytes(self) -> int:
        """The size in bytes of the tensors that the call takes and returns."""

    @property
    def touches_all_bytes(self) -> bool:
        """Whether the call is known to read or write every byte of its operands and results."""

    def on_target(self, target: str, dtype: str | None) -> Self:
        """Return the case as the target with this id runs it, given the dtype that it asks for."""

    def encode(self) -> Json:
        """Return the JSON from which a worker builds the call."""


class BenchmarkInfo(Protocol):
    """What the engine needs to know of a benchmark: its name, its sweep and its kind."""

    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str:
        """The name that all the benchmarks of one parameter sweep share."""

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
    """The layers, phases and groups of layers for which the user wants rows."""

    layers: Sequence[str] = ()
    phases: Sequence[Phase] = DEFAULT_PHASES
    whole: Sequence[str] = ()
    # Whether a pattern may match nothing, as it may be meant for benchmarks that another node runs.
    lenient: bool = False


@dataclass(frozen=True)
class PlannedRow(Generic[BenchmarkT, CaseT]):
    """A layer, group or network in one phase, which becomes one row of the result per target."""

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
    # By target: the fields of its row that are known before any timing, such as a file's size.
    fields: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def identity(self) -> str:
        """The id of the row's case. Rows with the same id are measured only once."""
        return self.case.identity

    @property
    def place(self) -> tuple[str, str | None, str]:
        """The row's benchmark, layer and phase, which tell it from a target's other rows."""
        return self.benchmark.name, self.layer, self.case.phase

    def __str__(self) -> str:
        layer = [self.layer] if self.layer and self.layer != self.benchmark.name else []
        return " ".join([self.benchmark.name, *layer, self.case.phase])
