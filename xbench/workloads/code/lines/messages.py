"""The request that asks a worker for a profile by source lines, and the worker's reply."""

from pydantic import BaseModel

from xbench.engine.workers.messages import Message, Request
from xbench.graph.codec import Json
from xbench.plugin.source_lines import Frame


class Tally(BaseModel):
    """How often a kernel or another activity occurs in one call, and the time that it takes in
    all."""

    calls: float = 0.0
    seconds: float = 0.0


class LineCost(BaseModel):
    """The time that one source line takes in one call, without the traced lines that it calls."""

    frame: Frame
    # The line's source, without its indentation.
    text: str = ""
    forward_seconds: float = 0.0
    backward_seconds: float = 0.0
    # The part of those two times in which other kernels ran beside the line's own.
    overlapped_seconds: float = 0.0
    # How often the line runs, and how often its function is called. In compiled code, these are
    # counted while it is traced. They are 0 where that cannot be seen.
    runs: float = 0.0
    function_calls: float = 0.0
    kernels: dict[str, Tally] = {}
    # By the kind of activity, such as "copy".
    kinds: dict[str, Tally] = {}
    # By the kind of a compiler's note, such as "graph break": the reasons that it gave.
    reasons: dict[str, list[str]] = {}
    # The lines with which it shares a kernel, those with the most time in common first.
    fused_with: list[Frame] = []
    # The lines that lead to most of its time, outermost first.
    callers: list[Frame] = []

    @property
    def seconds(self) -> float:
        return self.forward_seconds + self.backward_seconds


class LineProfile(Message):
    """The time of one call of a contender, broken down by source line and by kernel."""

    # The time of a call without the profiler.
    seconds: float
    # The time of a call under the profiler, less what the profiler itself took. It covers the lines
    # and the time outside them.
    profiled_seconds: float
    lines: list[LineCost]
    # The kernels of the whole call, by name.
    kernels: dict[str, Tally] = {}


class ProfileLines(Request[LineProfile]):
    """A request that a worker build a case, and profile a few of its calls by source line."""

    opens = True
    case: Json
