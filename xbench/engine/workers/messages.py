"""All that the main process can ask of a worker, and the reply to each."""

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

# A call's results in full, or the root mean square of each.
Shown = Literal["arrays", "summary"]
_BY_NAME: dict[str, type["Message"]] = {}


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        _BY_NAME[cls.__name__] = cls


class Failed(Message):
    """The reply to any request that raised."""

    status: Status
    message: str
    fault: Fault | None = None
    traceback: str = ""


class Done(Message):
    pass


class Started(Message):
    # As `Adapter.describe` gives it.
    description: dict[str, Any]
    # For putting the settings in force, and starting the device.
    seconds: float = 0.0


class Built(Message):
    seconds: float
    # Its first call prepares nothing, and so can be a sample.
    ready: bool
    # For making its tensors and moving them, which `seconds` leaves out.
    prepare_seconds: float = 0.0


class Observed(Message):
    arrays: dict[str, SavedArray]


class Timed(Message):
    blocks: list[TimedBlock]
    usage: Usage
    # The CPU time of the worker's whole life so far.
    process_seconds: float = 0.0
    # Of the untimed work before each call.
    prelude_seconds: float = 0.0
    recompiled: bool = False
    # How long a block of short calls should be.
    block_seconds: float = BLOCK_SECONDS
    # Of an accelerator, after the calls. It counts as throttled if it was so before them.
    device: DeviceState | None = None
    # By the field of a row that each is for.
    readings: dict[str, float | None] = {}
    # Of simultaneous callers: pairs of a time, and how many calls took it.
    latencies: list[tuple[float, int]] = []


class Called(Message):
    usage: Usage
    # How many calls the case has had in this worker, and the values of this one.
    number: int
    draw: Draw
    # Of its results, if they were to be shown.
    checksum: int = 0
    view: bool = False
    flags: list[str] = []
    # Since the case's build began.
    compilations: int = 0
    # By the field of a row that each is for.
    readings: dict[str, int | float | None] = {}
    arrays: dict[str, SavedArray] = {}


class Waited(Message):
    # For the call and its sync, for reading its results, and for reading them again.
    seconds: float
    read_seconds: float
    reread_seconds: float


class Profiled(Message):
    profile: dict[str, Any]


class KernelTime(NamedTuple):
    name: str
    dtype: str
    copies: bool
    # Both per call.
    seconds: float
    calls: float


class Listed(Message):
    # None if the adapter has no profiler.
    kernels: list[KernelTime] | None
    # Of a call under the profiler.
    seconds: float


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply]):
    # It needs nothing from earlier requests, so a fresh worker can answer it.
    opens: ClassVar[bool] = False


class Start(Request[Started]):
    """A worker's first request."""

    # Called once each: a process's first calls start threads and load code, which no row should
    # pay for.
    primers: list[Json] = []
    # Called before every timed call, to empty the caches.
    flush: Json | None = None


class SideRun(Request[Observed]):
    """Build and call a case that is not timed."""

    opens = True
    case: Json
    calls: int


class Build(Request[Built]):
    """Make this the case that later requests call."""

    opens = True
    case: Json
    # Also check how it is fed, and that its calls leave their operands alone.
    checked: bool = False


class Refill(Request[Done]):
    """Give the case other values."""

    draw: Draw


class Call(Request[Called]):
    """One call by itself."""

    show: Shown | None = None
    weigh: bool = False
    # If the call proves too long to repeat for a check, hold on to the latest results from now on.
    keep: bool = False
    # Of a case with `vary`: only the call of this shape, and not a pass over all.
    shape: int | None = None


class Recheck(Request[Called]):
    """After timing: one call on that draw, or the last timed call if its results were kept."""

    draw: Draw
    show: Shown
    # Results with these checksums are not sent.
    known: dict[Draw, int]


class WarmUp(Request[Timed]):
    pass


class Loop(Request[Timed]):
    """Time so many blocks, of so many calls each."""

    blocks: int
    calls: int


class SingleCalls(Request[Timed]):
    """Time each of so many calls by itself, after some that are not timed."""

    calls: int
    untimed: int


class OnDevice(Request[Timed]):
    """Read an accelerator's own timer, and perhaps its energy, for calls of about `seconds`."""

    seconds: float
    energy: bool


class WaitAndRead(Request[Waited]):
    pass


class ProfileHost(Request[Profiled]):
    file: str


class ListKernels(Request[Listed]):
    # About how long a call takes.
    seconds: float


class Release(Request[Done]):
    # Whether to collect garbage, and to hand free memory back to the system. Both take time.
    collect: bool
    trim: bool


def encode(message: Message) -> Json:
    return {"kind": type(message).__name__, "fields": message.model_dump()}


def decode(data: Json) -> Message:
    return _BY_NAME[data["kind"]].model_validate(data["fields"])
