"""The interface through which `xbench explain` learns which source line caused which work."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar, Literal, NamedTuple

ActivityKind = Literal[
    "kernel", "copy", "cast", "wait", "region", "compile", "graph break", "recompile"
]
_MARKS_PER_CALL = 5


class Frame(NamedTuple):
    """One level of a Python stack.

    Attributes:
        file: The path of the source file.
        line: The line number, from 1.
        function: The name of the function that the line is in.

    Example:
        >>> from xbench.plugin import Frame
        >>> Frame("model.py", 12, "forward").line
        12
    """

    file: str
    line: int
    function: str


class Origin(NamedTuple):
    """The place in the source code that some of a framework's work came from.

    Attributes:
        stack: The Python stack, with the outermost frame first.
        backward: True if the work is the gradient of that code.
        weight: The origins of a fused kernel share its time in proportion to their weights.

    Example:
        >>> from xbench.plugin import Frame, Origin
        >>> origin = Origin((Frame("train.py", 40, "step"), Frame("model.py", 12, "forward")))
        >>> origin.stack[-1].file
        'model.py'
    """

    stack: tuple[Frame, ...]
    backward: bool = False
    weight: float = 1.0


@dataclass(frozen=True)
class Activity:
    """One event that the framework's profiler saw, such as a kernel or a compilation.

    An activity is charged to its `origins`. Without any, it is charged to the line that was running
    at the time `caused_at`, or else while the activity ran.

    Attributes:
        kind: A "kernel" computes. A "copy", a "cast" and a "wait" for a value on the host are
            kernels of those kinds. A "region" holds kernels and Python code, as the gradient of one
            op does. A "compile" is a compilation during the call. A "graph break" and a "recompile"
            have no time, and say what a compiler did at a line.
        name: The name of the kernel or event.
        start: When the activity began, by `time.perf_counter`.
        end: When the activity ended, by the same clock.
        origins: The source code that the activity came from, if the framework knows it.
        caused_at: When the activity was launched, if it ran later.
        backward: True for a region that is part of the backward pass.
        resumed: True if this continues an earlier kernel after a nested one, and so does not count
            as another call.

    Example:
        >>> from xbench.plugin import Activity, Frame, Origin
        >>> origin = Origin((Frame("model.py", 12, "forward"),))
        >>> activity = Activity("kernel", "matmul", start=2.0, end=2.5, origins=(origin,))
        >>> activity.end - activity.start
        0.5
    """

    kind: ActivityKind
    name: str
    start: float = 0.0
    end: float = 0.0
    origins: tuple[Origin, ...] = ()
    caused_at: float | None = None
    backward: bool = False
    resumed: bool = False


class LineProfiler:
    """The class that records a framework's work, so that xbench can charge it to source lines.

    xbench follows the running Python line itself, so the base class is enough for a framework that
    finishes each op before the next line starts.

    Attributes:
        packages: The framework's packages. Time in them goes to the line that calls them.
        layer_packages: The packages that hold the framework's layers. Their lines are shown for a
            model that has no lines of its own.

    Example:
        >>> from time import perf_counter
        >>> from xbench.plugin import Activity, LineProfiler
        >>> class OneKernel(LineProfiler):
        ...     def record(self, call):
        ...         start = perf_counter()
        ...         call()
        ...         return [Activity("kernel", "everything", start, perf_counter())]
        >>> [activity.name for activity in OneKernel().record(lambda: None)]
        ['everything']
    """

    packages: ClassVar[tuple[str, ...]] = ()
    layer_packages: ClassVar[tuple[str, ...]] = ()

    def record(self, call: Callable[[], Any]) -> Iterable[Activity]:
        """Run `call` once, and return all that the framework did in it."""
        call()
        return ()

    def generated_lines(self, file: str) -> Mapping[int, Activity]:
        """Return what each line runs, by line number, in a Python file that the framework's
        compiler wrote. Return an empty mapping for any other file."""
        return {}


class ClockMarks:
    """A converter from a profiler's clock to `time.perf_counter`, by marks that both clocks see.

    Attributes:
        NAME: The name under which the profiler records the marks.

    Example:
        >>> import time
        >>> from contextlib import contextmanager
        >>> from xbench.plugin import ClockMarks
        >>> ranges = []
        >>> @contextmanager
        ... def annotation(name):  # a profiler with a clock of its own
        ...     start = time.monotonic_ns()
        ...     yield
        ...     ranges.append((start, time.monotonic_ns()))
        >>> marks = ClockMarks(annotation)
        >>> marks.mark()
        >>> time.sleep(0.01)  # the work
        >>> marks.mark()
        >>> to_perf_counter = marks.converter(ranges)
        >>> to_perf_counter(ranges[0][0]) < time.perf_counter()
        True
    """

    NAME = "xbench clock"

    def __init__(self, annotation: Callable[[str], AbstractContextManager[Any]]) -> None:
        """Keep `annotation`: `with annotation(name)` makes the profiler record a named range."""
        self._annotation = annotation
        self._readings: list[float] = []

    def mark(self) -> None:
        """Record a few marks. Call this under the profiler, once before the work and once after."""
        for _ in range(_MARKS_PER_CALL):
            with self._annotation(self.NAME):
                self._readings.append(perf_counter())

    def converter(self, ranges: Sequence[tuple[int, int]]) -> Callable[[int], float]:
        """Return a function from the profiler's nanoseconds to the seconds of `time.perf_counter`.

        `ranges` has the start and the end of each recorded range called `NAME`, in nanoseconds.
        """
        marks = list(zip(sorted(ranges), self._readings, strict=True))
        # In each group of marks, the shortest range locates its reading most exactly.
        (first, first_reading), (last, last_reading) = (
            min(group, key=lambda mark: mark[0][1] - mark[0][0])
            for group in (marks[:_MARKS_PER_CALL], marks[-_MARKS_PER_CALL:])
        )
        origin = sum(first) // 2
        rate = (last_reading - first_reading) / (sum(last) // 2 - origin)
        return lambda nanoseconds: first_reading + (nanoseconds - origin) * rate
