"""What a worker holds to call: a suite's case, or the user's own code."""

from collections.abc import Callable
from typing import Any

from xbench.graph.device import Device
from xbench.graph.values import Draw
from xbench.lowering.faults import Fault
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter

Call = Callable[[], Any]
OUTPUT = "output"
WIDENED, CACHE_COPIED, BUILT_PER_SHAPE = "widened", "cache_copied", "built_per_shape"


def gradient_label(name: str) -> str:
    return f"gradient of {name}"


def update_label(name: str) -> str:
    return f"updated {name}"


class WrongTensor(Exception):
    """A tensor has another shape, dtype or device than was asked for, or was fed otherwise."""

    def __init__(self, message: str, fault: Fault | None = None) -> None:
        super().__init__(message)
        self.fault = fault


class Work:
    """What a worker holds to call, check and time."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        # What must run before each call, outside the clock.
        self.prelude: Call | None = None
        # The tensors that no call may write to, by name.
        self.read_only: dict[str, Any] = {}
        # Returns when a call's results are computed.
        self.sync: Callable[[Any], None] = adapter.sync
        # Whether `build` leaves nothing for the first call to compile.
        self.compiles_ahead = adapter.compiles_ahead
        # With --concurrency: how many threads make the call at once.
        self.callers = 0

    def _require_on_device(self, label: str, tensor: Any) -> None:
        found, wanted = self.adapter.device_of(tensor), Device(self.adapter.settings.device)
        if not wanted.fits(found):
            raise WrongTensor(f"{label} has device {found}, not {wanted}", Fault.DEVICE)

    def calls_per_sync(self) -> int | None:
        """How many calls' results may wait for one sync on an accelerator; None for any number."""
        return None if self.adapter.runs_in_order else 1

    def before_call(self) -> None:
        if self.prelude:
            self.prelude()

    def build(self) -> Call:
        """Trace and compile."""
        raise NotImplementedError

    def single_calls(self) -> list[Call]:
        """If the built call is a pass over several shapes: the call of each."""
        return []

    def calls_of_callers(self) -> list[Call]:
        """With `callers`: the built call as each of them makes it."""
        return []

    def begin_caller(self) -> None:
        self.adapter.begin_caller(self.callers)

    def take_readings(self) -> dict[str, float | None]:
        """What its calls have measured since this was last asked, by the field of a row."""
        return {}

    def refill(self, draw: Draw) -> Call:
        """The same compiled call on other values, in the same buffers if they can be written."""
        raise NotImplementedError

    def read(self, results: Any) -> dict[str, Array]:
        """What a call gave, on the host and with axes as written, by label."""
        raise NotImplementedError

    @property
    def statistics(self) -> set[str]:
        """The labels of what each call takes over from the last, and changes."""
        return set()

    def flags(self) -> set[str]:
        """For what the framework could not avoid, such as a copy on each call."""
        return set()

    def gives_view(self, results: Any) -> bool:
        """Whether a lone layer answers with the memory of one of its operands."""
        raise NotImplementedError
