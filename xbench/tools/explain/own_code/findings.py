"""Describe contenders' line profiles in sentences, each of which rests on a time or a count."""

from collections.abc import Iterator, Sequence
from math import inf

from xbench.errors import all_names, first_names
from xbench.plugin.source_lines import Frame
from xbench.report.numbers import duration
from xbench.report.source_lines import short_path
from xbench.results.schema import Finding
from xbench.tools.explain.own_code.differences import LineDifference, differences
from xbench.tools.explain.own_code.profiles import ContenderProfile
from xbench.workloads.code.lines.messages import LineCost, Tally

_MAX_CAUSES = 3
_MAX_FACTS = 4
# A line is in a loop if it runs this often for each call of its function.
_LOOP_RUNS = 8
# Copies and loops are mentioned if they take this share of their line, or of a call.
_MIN_SHARE_OF_LINE = 0.25
_MIN_SHARE_OF_CALL = 0.05
_MIN_SHARE_IN_LINES = 0.8
_SLOW_PATTERNS = {
    "wait": "waits for a value on the host",
    "copy": "copies memory",
    "cast": "converts to another dtype",
    "compile": "is traced and compiled again",
}


class Narrator:
    """Writes the findings that name the slow source lines of a race's contenders."""

    def __init__(self, folder: str) -> None:
        """Keep the folder that paths in findings are written relative to."""
        self._folder = folder

    def _place(self, side: ContenderProfile, frame: Frame) -> str:
        return f"{short_path(side.users_path(frame.file), self._folder)}:{frame.line}"

    def _finding(
        self, topic: str, side: ContenderProfile, line: LineCost, text: str, cause: bool = False
    ) -> Finding:
        return {
            "topic": topic,
            "text": f"{self._place(side, line.frame)} {text}",
            "cause": cause,
            "file": side.users_path(line.frame.file),
            "line": line.frame.line,
        }

    def causes(self, slow: ContenderProfile, fast: ContenderProfile) -> list[Finding]:
        """Return findings that name the lines behind a clear gap between two contenders."""
        found = differences(slow, fast)[:_MAX_CAUSES]
        if not found:
            text = f"No single line of {slow.target} accounts for the gap; compare the lines below."
            return [{"topic": "spread", "text": text, "cause": False}]
        return [
            self._finding("line", slow, one.line, self._cause(one, slow, fast), cause=True)
            for one in found
        ]

    def _cause(
        self, difference: LineDifference, slow: ContenderProfile, fast: ContenderProfile
    ) -> str:
        line, other = difference.line, difference.counterpart
        share = min(difference.seconds / (slow.seconds - fast.seconds), 1.0)
        text = f"takes {share:.0%} of the gap"
        if difference.through_callees:
            text = f"makes calls that take {share:.0%} of the gap"
        if line.runs > max(other.runs if other else 0, 1):
            against = f", against {other.runs:,.0f} in {fast.target}" if other else ""
            text = f"runs {line.runs:,.0f} times a call{against}, and {text}"
        sentences = [f"{text} in {slow.target}" + (f": {line.text}" if line.text else "")]
        if line.backward_seconds > line.forward_seconds and not difference.through_callees:
            sentences.append(
                f"{line.backward_seconds / line.seconds:.0%} of its time is in backward"
            )
        patterns = [phrase for _, phrase in _slow_patterns(line, _MIN_SHARE_OF_LINE * line.seconds)]
        if patterns:
            sentences.append(f"It {all_names(patterns)}")
        if line.fused_with:
            others = first_names([self._place(slow, frame) for frame in line.fused_with])
            sentences.append(f"The compiler fused it with {others}, and their time is shared out")
        return ". ".join(sentences) + "."

    def compiles(self, side: ContenderProfile) -> Iterator[Finding]:
        """Yield findings for a contender that failed because its calls keep recompiling, and mark
        the lines that compile as the cause."""
        for line in side.lines.values():
            for topic, phrase in _slow_patterns(line, min_seconds=inf):
                yield self._finding(topic, side, line, f"{phrase}.", cause="compile" in topic)

    def facts(self, side: ContenderProfile, named: Sequence[Finding]) -> Iterator[Finding]:
        """Yield findings on one contender's loops, waits, copies and compilations, leaving out the
        lines already `named`."""
        known = {(finding.get("file"), finding.get("line")) for finding in named}
        found = []
        for line in side.lines.values():
            patterns = list(_slow_patterns(line, _MIN_SHARE_OF_CALL * side.seconds))
            if patterns and (side.users_path(line.frame.file), line.frame.line) not in known:
                text = f"in {side.target} {all_names([phrase for _, phrase in patterns])}."
                found.append(self._finding(patterns[0][0], side, line, text))
        yield from found[:_MAX_FACTS]
        if side.share_in_lines < _MIN_SHARE_IN_LINES:
            text = (
                f"{1 - side.share_in_lines:.0%} of a call in {side.target} belongs to no line: it "
                "is the framework's dispatch, or kernels whose source it does not record."
            )
            yield {"topic": "outside", "text": text, "cause": False}


def _slow_patterns(line: LineCost, min_seconds: float) -> Iterator[tuple[str, str]]:
    """Yield a topic and a phrase for each known way in which the line loses time. Loops, copies and
    casts count only if they take `min_seconds`."""
    ops = sum(tally.calls for tally in line.kernels.values())
    is_loop = line.runs >= _LOOP_RUNS * max(line.function_calls, 1) and ops >= _LOOP_RUNS
    if is_loop and line.seconds >= min_seconds:
        yield "loop", "runs its ops inside a Python loop"
    for kind, phrase in _SLOW_PATTERNS.items():
        tally = line.kinds.get(kind, Tally())
        # A wait also stops the host from queueing work, and tracing is mostly Python's time.
        if tally.calls and (kind in ("wait", "compile") or tally.seconds >= min_seconds):
            took = f" ({duration(tally.seconds)})" if kind in ("copy", "cast") else ""
            yield kind, f"{phrase} {_times(tally.calls)} a call{took}"
    if reasons := line.reasons.get("graph break"):
        yield "graph_break", f"breaks the compiler's graph ({reasons[0]})"
    if reasons := line.reasons.get("recompile"):
        yield "recompile", f"has been compiled again {_times(len(reasons))} ({reasons[-1]})"


def _times(count: float) -> str:
    return "once" if round(count) <= 1 else f"{count:,.0f} times"
