"""What a worker is asked for a profile by lines, and what it answers."""

from pydantic import BaseModel

from xbench.engine.workers.messages import Message, Request
from xbench.graph.codec import Json
from xbench.plugin.source_lines import Frame


class Tally(BaseModel):
    """How often something happens in a call, and how long that takes."""

    calls: float = 0.0
    seconds: float = 0.0


class LineCost(BaseModel):
    """What one line costs in one call, without the lines that it calls."""

    frame: Frame
    # As it is in the file, without its indentation.
    text: str = ""
    forward_seconds: float = 0.0
    backward_seconds: float = 0.0
    # The part of both in which other kernels ran beside its own.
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
    # Of a call without the profiler.
    seconds: float
    # Of a call under the profiler, less what the profiler itself took. It covers the lines and the
    # time outside them.
    profiled_seconds: float
    lines: list[LineCost]
    # Of the whole call, by name.
    kernels: dict[str, Tally] = {}


class ProfileLines(Request[LineProfile]):
    """Build a case, and profile a few of its calls."""

    opens = True
    case: Json
