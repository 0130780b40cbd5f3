"""Record which line of a model's code is running at each moment, using `sys.settrace`."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from xbench.plugin.source_lines import Activity, Frame, LineProfiler
from xbench.spec.user_code import is_installed, is_library

# "source" is the user's code or a library's model, and "layer" is one of the framework's own.
Role = Literal["source", "layer", "generated"]
# In a library, these functions are a model's code. Any other is a part of the line that calls it.
_MODEL_FUNCTIONS = ("forward", "backward", "__call__", "call")
# Code that a library writes has these file names, as do a dataclass's methods and a traced graph.
_WRITTEN_BY_LIBRARIES = ("<string>", "<eval_with_key")
_ENTER = -1
_LEAVE = -2


class TraceEvent(NamedTuple):
    """A moment at which traced code started a line, or entered or left a function."""

    time: float
    code: CodeType
    # The number of the line that starts, or _ENTER or _LEAVE.
    line: int
    # The bytecode's offset, which tells the parts of one line apart.
    offset: int
    # How often Python has called the tracer so far.
    interruptions: int

    @property
    def enters(self) -> bool:
        return self.line == _ENTER

    @property
    def leaves(self) -> bool:
        return self.line == _LEAVE

    @property
    def frame(self) -> Frame:
        return Frame(self.code.co_filename, self.line, self.code.co_name)


class SourceFilter:
    """A classifier of stack frames, which decides the ones that count as lines of the model."""

    def __init__(self, profiler: LineProfiler) -> None:
        self.generated_lines = cache(profiler.generated_lines)
        self.role = cache(self._role)
        self.shown = cache(self._shown)
        self._frameworks = _folders_of(profiler.packages)
        self._layers = _folders_of(profiler.layer_packages)
        self._ours = _folders_of(name for name in sys.modules if name.split("_")[0] == "xbench")

    def is_framework_file(self, file: str) -> bool:
        return file.startswith(self._frameworks)

    def _role(self, file: str, function: str) -> Role | None:
        """Return whether a function is the model's source, a framework's layer or a compiler's
        generated code. Return None if its lines are not to be followed."""
        if file.startswith((*self._ours, *_WRITTEN_BY_LIBRARIES)):
            return None
        if self.is_framework_file(file):
            is_layer = function in _MODEL_FUNCTIONS and file.startswith(self._layers)
            return "layer" if is_layer else None
        if not is_installed(file) and self.generated_lines(file):
            return "generated"
        is_model = is_installed(file) and function in _MODEL_FUNCTIONS
        return "source" if is_model or not is_library(file, "") else None

    def _shown(self, stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
        """Return the frames of a stack that a profile shows: the model's source, or the framework's
        layers if the stack has no source."""
        roles = [self.role(frame.file, frame.function) for frame in stack]
        wanted = "source" if "source" in roles else "layer"
        return tuple(frame for frame, role in zip(stack, roles, strict=True) if role == wanted)

    def generated(self, event: TraceEvent) -> Activity | None:
        """Return the activity that a line of a compiler's generated code stands for, if any."""
        lines: Mapping[int, Activity] = self.generated_lines(event.code.co_filename)
        return lines.get(event.line)


def _folders_of(packages: Iterable[str]) -> tuple[str, ...]:
    paths = (getattr(sys.modules.get(name), "__path__", ()) for name in packages)
    return tuple(folder + os.sep for path in paths for folder in path)


@contextmanager
def following_lines(source: SourceFilter) -> Iterator[list[TraceEvent]]:
    """Trace the lines that this thread runs in the block. Yields a list, which is filled with the
    events when the block ends."""
    raw: list[tuple[float, CodeType, int, int, int]] = []
    roles: dict[CodeType, Role | None] = {}
    interruptions = open_sources = 0

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal interruptions, open_sources
        interruptions += 1
        code = frame.f_code
        if code not in roles:
            roles[code] = source.role(code.co_filename, code.co_name)
        role = roles[code]
        if role is None or (role == "layer" and open_sources):
            return None
        open_sources += role == "source"
        raw.append((perf_counter(), code, _ENTER, 0, interruptions))
        return on_line

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal interruptions, open_sources
        interruptions += 1
        if event == "line":
            raw.append((perf_counter(), frame.f_code, frame.f_lineno, frame.f_lasti, interruptions))
        elif event == "return":
            open_sources -= roles[frame.f_code] == "source"
            raw.append((perf_counter(), frame.f_code, _LEAVE, 0, interruptions))
        return on_line

    events: list[TraceEvent] = []
    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield events
    finally:
        sys.settrace(earlier)
        events += map(TraceEvent._make, raw)


def count_runs(events: list[TraceEvent]) -> dict[tuple[str, int], tuple[int, int]]:
    """Return, for each file and line, how often the line ran and how often its function was
    called."""
    calls = Counter(event.code for event in events if event.enters)
    # Python comes back to the first line of a statement that has several, but at another offset.
    runs = Counter((e.code, e.line, e.offset) for e in events if not (e.enters or e.leaves))
    found: dict[tuple[str, int], tuple[int, int]] = {}
    for (code, line, _), count in runs.items():
        # A comprehension is a function of its own, so the function that holds its line comes first.
        most, function_calls = found.get((code.co_filename, line), (0, calls[code]))
        found[code.co_filename, line] = max(most, count), function_calls
    return found
