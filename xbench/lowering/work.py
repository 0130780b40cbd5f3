"""Defines `Work`, the interface through which a worker calls a suite's case or a user's code."""

from collections.abc import Callable
from typing import Any

from xbench.graph.device import Device
from xbench.graph.values import Draw
from xbench.lowering.faults import Fault
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter

Call = Callable[[], Any]
OUTPUT = "output"
# These flags of a row name extra work that the framework could not avoid.
WIDENED = "widened"
CACHE_COPIED = "cache_copied"
BUILT_PER_SHAPE = "built_per_shape"


def gradient_label(name: str) -> str:
    return f"gradient of {name}"


def update_label(name: str) -> str:
    return f"updated {name}"


class WrongTensor(Exception):
    """Raised when a call mishandles a tensor: its shape, dtype or device is wrong, it is missing,
    it was fed in the wrong way, or it was written to though read-only."""

    def __init__(self, message: str, fault: Fault | None = None) -> None:
        super().__init__(message)
        self.fault = fault


class Work:
    """The base class for code that a worker builds into a call, checks and times."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        # If set, this runs before each call, and is not timed.
        self.prelude: Call | None = None
        # The tensors that no call may write to, by name.
        self.read_only: dict[str, Any] = {}
        # This waits until a call's results are computed.
        self.sync: Callable[[Any], None] = adapter.sync
        # Whether `build` leaves nothing for the first call to compile.
        self.compiles_ahead = adapter.compiles_ahead
        # With --concurrency, this many threads make the call at once.
        self.callers = 0

    def _require_on_device(self, label: str, tensor: Any) -> None:
        found, wanted = self.adapter.device_of(tensor), Device(self.adapter.settings.device)
        if not wanted.fits(found):
            raise WrongTensor(f"{label} has device {found}, not {wanted}", Fault.DEVICE)

    def calls_per_sync(self) -> int | None:
        """Return how many calls may be queued on an accelerator per sync, or None for no limit."""
        return None if self.adapter.runs_in_order else 1

    def before_call(self) -> None:
        if self.prelude:
            self.prelude()

    def build(self) -> Call:
        """Trace and compile the code, and return the call to time."""
        raise NotImplementedError

    def single_calls(self) -> list[Call]:
        """Return one call for each input shape if the built call runs several, or else no calls."""
        return []

    def calls_of_callers(self) -> list[Call]:
        """Return the call that each concurrent thread makes, when `callers` is set."""
        return []

    def begin_caller(self) -> None:
        """Set the current thread up as one of the threads that make the call at once."""
        self.adapter.begin_caller(self.callers)

    def take_readings(self) -> dict[str, float | None]:
        """Return what the calls have measured since the last reading, by the name of a row's
        field."""
        return {}

    def refill(self, draw: Draw) -> Call:
        """Return the same compiled call on other values, reusing the buffers if they are
        writable."""
        raise NotImplementedError

    def read(self, results: Any) -> dict[str, Array]:
        """Return a call's results as host arrays, by label, with their axes in the written
        order."""
        raise NotImplementedError

    @property
    def statistics(self) -> set[str]:
        """The labels of the results that each call updates and hands on to the next, such as batch
        norm's running mean."""
        return set()

    def flags(self) -> set[str]:
        """Return the row's flags for work that the framework could not avoid, such as a copy on
        each call."""
        return set()

    def gives_view(self, results: Any) -> bool:
        """Return whether a single layer's results share memory with one of its operands."""
        raise NotImplementedError
