"""The requests that the main process can send to a worker, and the reply to each.

A worker holds one case at a time. `Build` makes a case current, and `Release` frees it.
"""

from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

from xbench.engine.workers.arrays import SavedArray
from xbench.engine.workers.timing import BLOCK_SECONDS
from xbench.engine.workers.usage import Usage
from xbench.graph.codec import Json
from xbench.graph.values import Draw
from xbench.lowering.faults import Fault
from xbench.plugin.adapter import DeviceState
from xbench.results.schema import Status
from xbench.stats.samples import TimedBlock

# How a call's results are sent back: in full, or as the root mean square of each.
Shown = Literal["arrays", "summary"]
_BY_NAME: dict[str, type["Message"]] = {}


class Message(BaseModel):
    """A request to a worker or its reply. Subclasses are registered by name, for `decode`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        _BY_NAME[cls.__name__] = cls


class Failed(Message):
    """A worker's reply to any request that raised an exception."""

    status: Status
    message: str
    fault: Fault | None = None
    traceback: str = ""


class Done(Message):
    """A worker's reply to a request that succeeded and has nothing to return."""


class Started(Message):
    """A worker's reply to `Start`, with the versions and settings that are in force."""

    # The versions and settings in force, from `Adapter.describe`.
    description: dict[str, Any]
    # The time to put the settings in force, and to start the device.
    seconds: float = 0.0


class Built(Message):
    """A worker's reply to `Build`, with the seconds that building or compiling the call took."""

    seconds: float
    # Whether the first call has nothing left to compile, and so can be a sample.
    ready: bool
    # The time to make the case's tensors and move them, which `seconds` leaves out.
    prepare_seconds: float = 0.0


class Observed(Message):
    """A worker's reply with the results of an untimed case, saved as files."""

    arrays: dict[str, SavedArray]


class Timed(Message):
    """A worker's reply to a timing request: the timed blocks of calls, and what they used."""

    blocks: list[TimedBlock]
    usage: Usage
    # The CPU time of the worker's whole life so far.
    process_seconds: float = 0.0
    # The time of the untimed work before each call.
    prelude_seconds: float = 0.0
    recompiled: bool = False
    # How long a block of short calls should be.
    block_seconds: float = BLOCK_SECONDS
    # An accelerator's state after the calls. It also counts as throttled if it was so before them.
    device: DeviceState | None = None
    # Metrics, by the name of the row's field that each fills.
    readings: dict[str, float | None] = {}
    # With simultaneous callers: pairs of a time, and how many calls took it.
    latencies: list[tuple[float, int]] = []


class Called(Message):
    """A worker's reply after a single call: its resource usage and, if asked for, its results."""

    usage: Usage
    # How many calls the case has had in this worker, and which values this call got.
    number: int
    draw: Draw
    # The next three describe the results, and are set only if the request asked to show them.
    checksum: int = 0
    view: bool = False
    flags: list[str] = []
    # How often the framework has compiled since the case's build began.
    compilations: int = 0
    # Metrics, by the name of the row's field that each fills.
    readings: dict[str, int | float | None] = {}
    arrays: dict[str, SavedArray] = {}


class Waited(Message):
    """The seconds of one call with its sync, of reading its results, and of reading them again."""

    seconds: float
    read_seconds: float
    reread_seconds: float


class Profiled(Message):
    """A worker's reply to `ProfileHost`, with the Python functions that took the most time."""

    profile: dict[str, Any]


class KernelTime(NamedTuple):
    """The time that one of a framework's kernels takes within a call."""

    name: str
    dtype: str
    copies: bool
    # The kernel's time and its number of runs, both for one call of the case.
    seconds: float
    calls: float


class Listed(Message):
    """A worker's reply to `ListKernels`, with the time of each kernel that a call runs."""

    # None if the adapter has no profiler.
    kernels: list[KernelTime] | None
    # The time of one call under the profiler.
    seconds: float


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply]):
    """A message to a worker. The type parameter is the type of the worker's reply."""

    # Whether the request needs nothing from earlier ones, so that a fresh worker can answer it.
    opens: ClassVar[bool] = False


class Start(Request[Started]):
    """A worker's first request, which sets up its adapter and makes some warm-up calls."""

    # These cases are called once each. A process's first calls start threads and load code, which
    # no row should pay for.
    warm_up_cases: list[Json] = []
    # This case is called before every timed call, to empty the caches.
    flush: Json | None = None


class SideRun(Request[Observed]):
    """A request to build and call an extra case that is not timed, and to send its results."""

    opens = True
    case: Json
    calls: int


class Build(Request[Built]):
    """A request to build a case, and make it the current case that later requests call."""

    opens = True
    case: Json
    # Whether to check how the case's inputs are fed, and that its calls do not write to operands.
    checked: bool = False


class Refill(Request[Done]):
    """A request to fill the current case's operands with another draw of values."""

    draw: Draw


class Call(Request[Called]):
    """A request to call the current case once, and optionally to send results or peak memory."""

    show: Shown | None = None
    measure_memory: bool = False
    # If the call proves too long to repeat for a check, hold on to the latest results from now on.
    keep: bool = False
    # In a case with `vary`: call only the shape with this index, instead of a pass over all shapes.
    shape: int | None = None


class Recheck(Request[Called]):
    """A request for results to check after timing: those of the last timed call if they were kept,
    or else those of one more call on the values of `draw`."""

    draw: Draw
    show: Shown
    # Results with these checksums are not sent.
    known: dict[Draw, int]


class WarmUp(Request[Timed]):
    """A request to call the current case until its memory stops growing and its times are
    steady."""


class Loop(Request[Timed]):
    """A request to time `blocks` blocks of the current case, each of `calls` calls."""

    blocks: int
    calls: int


class SingleCalls(Request[Timed]):
    """A request to time `calls` calls one by one, after `untimed` calls that do not count."""

    calls: int
    untimed: int


class OnDevice(Request[Timed]):
    """A request to read an accelerator's own timer, and optionally its energy, for the current
    case, whose calls take about `seconds` each."""

    seconds: float
    energy: bool


class WaitAndRead(Request[Waited]):
    """A request to time one call and two reads of its results, to see whether `sync` waits."""


class ProfileHost(Request[Profiled]):
    """A request to run the current case under cProfile, and to save the profile in `file`."""

    file: str


class ListKernels(Request[Listed]):
    """A request to run the current case under the framework's profiler, and list its kernels."""

    # About how long a call takes.
    seconds: float


class Release(Request[Done]):
    """A request to free the current case."""

    # Whether to collect garbage, and to hand free memory back to the system. Both take time.
    collect: bool
    trim: bool


def encode(message: Message) -> Json:
    return {"kind": type(message).__name__, "fields": message.model_dump()}


def decode(data: Json) -> Message:
    return _BY_NAME[data["kind"]].model_validate(data["fields"])
