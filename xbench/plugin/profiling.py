"""A framework's half of `xbench.profile`, and what it reports to."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, ClassVar, Literal, NoReturn, Protocol

Part = Literal["data", "loss", "clipping", "optimizer"]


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

    def enter_part(self, part: Part) -> Any:
        """A part of the training step that lies outside the model starts. Return a span."""

    def leave(self, span: Any, output: Any = None) -> None:
        """The span ends. `output` is what a module's call returned."""

    def refuse(self, reason: str) -> NoReturn:
        """The tree would be wrong. Raise InputError, and withhold what was gathered."""


@contextmanager
def reported_as(part: Part, recorder: Recorder, owner: Any, name: str) -> Iterator[None]:
    """Within the context, each call of that function of a class or a module counts as `part`."""
    plain = getattr(owner, name)

    @wraps(plain)
    def reported(*args: Any, **kwargs: Any) -> Any:
        span = recorder.enter_part(part)
        try:
            return plain(*args, **kwargs)
        finally:
            recorder.leave(span)

    setattr(owner, name, reported)
    try:
        yield
    finally:
        # Another model's profile may have wrapped it since. This wrapper then stays, and is idle.
        if getattr(owner, name) is reported:
            setattr(owner, name, plain)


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
