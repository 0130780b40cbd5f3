"""A framework's half of `xbench explain` on the user's own code: which line caused which work."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar, Literal, NamedTuple

# A "copy", a "cast" and a "wait" for a value on the host are kernels of those kinds. A "region"
# holds kernels and Python code, as the gradient of one op does. A "compile" happened in the call.
# The last two have no time: they say what a compiler did at a line.
ActivityKind = Literal[
    "kernel", "copy", "cast", "wait", "region", "compile", "graph break", "recompile"
]
_MARKS = 5


class Frame(NamedTuple):
    """One level of a Python stack."""

    file: str
    line: int
    function: str


class Origin(NamedTuple):
    """The code that some work came from."""

    # The outermost frame comes first.
    stack: tuple[Frame, ...]
    backward: bool = False
    # The origins of a fused kernel share its time in proportion to this.
    weight: float = 1.0


@dataclass(frozen=True)
class Activity:
    """Something that the framework's profiler saw. Times are those of `time.perf_counter`.

    It belongs to its `origins`. Without any, it belongs to the line that was running at the time
    `caused_at`, or else while it ran.
    """

    kind: ActivityKind
    name: str
    start: float = 0.0
    end: float = 0.0
    origins: tuple[Origin, ...] = ()
    caused_at: float | None = None
    # Whether a region is a part of the backward pass.
    backward: bool = False
    # It continues an earlier kernel, after one that this called, and is not counted again.
    resumed: bool = False


class LineProfiler:
    """Records a framework's work, so that xbench can charge it to lines of source code.

    xbench follows the running Python line itself. This class is enough for a framework that
    finishes each op before the next line starts.
    """

    # The framework's packages, whose time goes to the line that calls them.
    packages: ClassVar[tuple[str, ...]] = ()
    # Where its layers are. Their own lines stand for a model that has no others.
    layer_packages: ClassVar[tuple[str, ...]] = ()

    def record(self, call: Callable[[], Any]) -> Iterable[Activity]:
        """Run `call` once, and return all that the framework did in it."""
        call()
        return ()

    def generated_lines(self, file: str) -> Mapping[int, Activity]:
        """For a Python file that the framework's compiler wrote: what each line of it runs."""
        return {}


class ClockMarks:
    """Converts a profiler's times to `time.perf_counter`'s, by marks that both clocks see."""

    NAME = "xbench clock"

    def __init__(self, annotation: Callable[[str], AbstractContextManager[Any]]) -> None:
        """`annotation(name)` makes the profiler record a range of that name."""
        self._annotation = annotation
        self._readings: list[float] = []

    def mark(self) -> None:
        """Call it under the profiler, once before the work and once after."""
        for _ in range(_MARKS):
            with self._annotation(self.NAME):
                self._readings.append(perf_counter())

    def converter(self, ranges: Sequence[tuple[int, int]]) -> Callable[[int], float]:
        """`ranges` has the start and the end of each range called NAME, in nanoseconds."""
        marks = list(zip(sorted(ranges), self._readings, strict=True))
        # The shortest range says best where its reading lies.
        (first, first_reading), (last, last_reading) = (
            min(group, key=lambda mark: mark[0][1] - mark[0][0])
            for group in (marks[:_MARKS], marks[-_MARKS:])
        )
        origin = sum(first) // 2
        rate = (last_reading - first_reading) / (sum(last) // 2 - origin)
        return lambda nanoseconds: first_reading + (nanoseconds - origin) * rate
