"""The interface between `xbench.profile` and a framework: a probe reports to a recorder."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, ClassVar, Literal, NoReturn, Protocol

Part = Literal["data", "loss", "clipping", "optimizer"]


class Recorder(Protocol):
    """The profiler's clock, which a `Probe` tells when each module, gradient or other part of a
    training step starts and ends.

    xbench supplies the recorder. Each `enter` method returns a span, an opaque object to pass to
    `leave`. Spans nest, so leave the newest first.

    Example:
        >>> from xbench.plugin import Recorder
        >>> def call_module(recorder: Recorder, module, x):
        ...     span, output = recorder.enter(module, (x,)), None
        ...     try:
        ...         output = module(x)
        ...     finally:
        ...         recorder.leave(span, output)
        ...     return output
        >>> from unittest.mock import Mock
        >>> call_module(Mock(Recorder), abs, -2)
        2
    """

    def enter(self, module: Any, inputs: Any, in_backward: bool = False) -> Any:
        """Report that a call of `module` starts. Return its span, or None if it is not counted.

        `in_backward` marks a forward pass that the backward pass runs again, as checkpointing does.
        """

    def enter_backward(self, call: Any, op: str, run: object = None) -> Any:
        """Report that the gradient of an op starts, and return its span.

        `call` is the span in which the op ran forward. If two gradients in a row have an equal
        `run`, nothing else ran between them, and the time between them goes to the first.
        """

    def enter_part(self, part: Part) -> Any:
        """Report that a part of the step outside the model starts, and return its span. `part` is
        "data", "loss", "clipping" or "optimizer"."""

    def leave(self, span: Any, output: Any = None) -> None:
        """Report that a span ends. For a module's call, `output` is what the call returned."""

    def refuse(self, reason: str) -> NoReturn:
        """Raise InputError because the profile would be wrong, and withhold its times."""


@contextmanager
def reported_as(part: Part, recorder: Recorder, owner: Any, name: str) -> Iterator[None]:
    """Within a `with` block, report each call of a function as a part of the training step.

    The function is replaced by a wrapper, and is put back when the block ends.

    Args:
        part: What the calls count as: "data", "loss", "clipping" or "optimizer".
        recorder: The recorder to report to.
        owner: The class or module that holds the function.
        name: The function's name in `owner`.

    Example:
        >>> from unittest.mock import Mock
        >>> from xbench.plugin import Recorder, reported_as
        >>> class SGD:
        ...     def step(self): ...
        >>> recorder = Mock(Recorder)
        >>> with reported_as("optimizer", recorder, SGD, "step"):
        ...     SGD().step()
        >>> recorder.enter_part.call_args
        call('optimizer')
    """
    original = getattr(owner, name)

    @wraps(original)
    def reported(*args: Any, **kwargs: Any) -> Any:
        span = recorder.enter_part(part)
        try:
            return original(*args, **kwargs)
        finally:
            recorder.leave(span)

    setattr(owner, name, reported)
    try:
        yield
    finally:
        # Another model's profile may have wrapped the function since. This wrapper then stays in
        # place, and its finished recorder ignores the calls.
        if getattr(owner, name) is reported:
            setattr(owner, name, original)


class Probe:
    """The base class through which `xbench.profile` lists a model's modules and sees their calls.

    A subclass defines `children` and `attached`, and the hook `xbench_probe` returns it.

    Attributes:
        separator: The text that joins the names in a module's path.
        framework: The framework's top-level module, which a saved profile names.

    Example:
        >>> from xbench.plugin import Probe
        >>> class DictProbe(Probe):
        ...     def children(self, module):
        ...         return module.items() if isinstance(module, dict) else ()
        >>> probe = DictProbe({"first": abs, "second": round})
        >>> [name for name, _ in probe.children(probe.model)]
        ['first', 'second']
    """

    separator: ClassVar[str] = "."
    framework: ClassVar[str] = ""

    def __init__(self, model: Any) -> None:
        """Keep the model to profile, as `self.model`."""
        self.model = model

    def obstacle(self) -> str | None:
        """Return why the model cannot be profiled and how to fix that, or None if it can be."""
        return None

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        """Return each module directly under `module`, as a pair of its name and itself."""
        raise NotImplementedError

    def samples(self, inputs: Any) -> int | None:
        """Return the batch size of the inputs given to `Recorder.enter`, or None if they show
        none."""
        return None

    def parameters(self, module: Any) -> int | None:
        """Return the number of trainable values in a module and its children, or None if
        unknown."""
        return None

    def sync(self) -> None:
        """Wait until the device has finished all the work that it was given."""

    def attached(self, recorder: Recorder) -> AbstractContextManager[None]:
        """Return a context in which the model's calls are reported to `recorder`. On exit, the
        context leaves the model as it was."""
        raise NotImplementedError
