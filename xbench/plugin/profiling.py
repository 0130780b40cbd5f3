"""A framework's half of `xbench.profile`, and what it reports to."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NoReturn, Protocol


class Recorder(Protocol):
    """It holds the clock. Spans are opaque, and nest: leave the newest first."""

    def enter(self, module: Any, inputs: Any, in_backward: bool = False) -> Any:
        """A call of `module` starts. Return its span, or None if the call is not to be counted.

        `in_backward` marks a forward pass that backward runs again, as checkpointing does.
        """

    def enter_backward(self, call: Any, op: str, run: object = None) -> Any:
        """The gradient of an op starts; `call` is the span in which that op ran. Return a span.

        Two in a row with an equal `run` had nothing foreign between them, so the time between
        them goes to the first.
        """

    def leave(self, span: Any, output: Any = None) -> None:
        """The span ends. `output` is what a module's call returned."""

    def refuse(self, reason: str) -> NoReturn:
        """The tree would be wrong. Raise InputError, and withhold what was gathered."""


class Probe:
    """How one framework lists a model's modules, reports their calls, and waits."""

    # It joins the names in a module's path.
    separator: ClassVar[str] = "."
    # The top-level module of its framework, which a saved profile names.
    framework: ClassVar[str] = ""

    def __init__(self, model: Any) -> None:
        self.model = model

    def obstacle(self) -> str | None:
        """Why the model cannot be profiled, with the fix; None if it can."""
        return None

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        """The name of each module directly under `module`, and that module."""
        raise NotImplementedError

    def samples(self, inputs: Any) -> int | None:
        """The batch size of the `inputs` given to `Recorder.enter`, if they show one."""
        return None

    def parameters(self, module: Any) -> int | None:
        """How many trainable values `module` holds, those of its children included."""
        return None

    def sync(self) -> None:
        """Return when the device has done all that it was given."""

    def attached(self, recorder: Recorder) -> AbstractContextManager[None]:
        """Report to `recorder` within the context, and leave nothing behind."""
        raise NotImplementedError
