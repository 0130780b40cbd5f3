"""Find the lines of the slower contender that take the time which the faster one does not need."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from xbench.tools.explain.own_code.profiles import ContenderProfile
from xbench.workloads.code.lines.ledger import Location
from xbench.workloads.code.lines.messages import LineCost

# The same kernels on both sides are a difference only if they take this many times as long in
# every round. Then their operands differ, in size or in layout.
_CLEARLY_SLOWER = 1.5
# A line is named if it has this share of the gap, and this share of the faster side's time.
_MIN_SHARE_OF_GAP = 0.1
_MIN_SHARE_OF_CALL = 0.03


@dataclass
class LineDifference:
    """Holds a source line of the slower contender, and how much of the gap that line causes."""

    line: LineCost
    # The same line in the faster contender, if there is one.
    counterpart: LineCost | None
    # The extra time that the line takes. Without a counterpart, this is a lower bound.
    seconds: float = 0.0
    # Whether some extra time is in code that the line calls more often than the faster side does.
    through_callees: bool = False


def _kernel_counts(line: LineCost) -> frozenset[tuple[str, int]]:
    return frozenset((name, round(one.calls)) for name, one in line.kernels.items() if one.calls)


# Ways to tell that two lines are the same, the surest first. A key of None matches nothing.
_KEYS: tuple[Callable[[LineCost], Hashable], ...] = (
    lambda line: line.frame,
    lambda line: (
        (Path(line.frame.file).name, line.frame.function, line.text) if line.text else None
    ),
    lambda line: line.text or None,
    lambda line: _kernel_counts(line) or None,
)


def counterparts(slow: ContenderProfile, fast: ContenderProfile) -> dict[Location, LineCost]:
    """Map the slower contender's source lines to the matching lines of the faster one.

    Line numbers differ between revisions, so lines are also matched by their text or kernels.
    """
    found: dict[Location, LineCost] = {}
    free = dict(fast.lines)
    for key_of in _KEYS:
        candidates = defaultdict(list)
        for location, line in slow.lines.items():
            if location not in found:
                candidates[key_of(line)].append(line)
        candidates.pop(None, None)
        for location, other in list(free.items()):
            if alike := candidates.get(key_of(other)):
                nearest = min(alike, key=lambda line: abs(line.seconds - other.seconds))
                alike.remove(nearest)
                found[nearest.frame[:2]] = free.pop(location)
    return found


def differences(slow: ContenderProfile, fast: ContenderProfile) -> list[LineDifference]:
    """Return the slower contender's lines that cause a notable share of the gap, largest first."""
    paired = counterparts(slow, fast)
    found: dict[Location, LineDifference] = {}
    matched = {line.frame[:2] for line in paired.values()}
    # A line that only the slower side has may replace all lines that only the faster side has.
    replaced = sum(line.seconds for place, line in fast.lines.items() if place not in matched)
    for location, line in slow.lines.items():
        other = paired.get(location)
        if other and not _does_more(line, other, slow, fast):
            continue
        caller = _blamed_caller(line, slow, paired)
        blamed = caller or _new_fused_line(line, slow, paired) or line
        place = blamed.frame[:2]
        start = 0.0 if place in paired else -replaced
        difference = found.setdefault(place, LineDifference(blamed, paired.get(place), start))
        difference.seconds += line.seconds - (other.seconds if other else 0.0)
        if other and line.runs <= other.runs:
            # A kernel that has to share the cores with a new one only seems to be slower.
            difference.seconds -= max(line.overlapped_seconds - other.overlapped_seconds, 0.0)
        difference.through_callees |= caller is not None
    least = max(
        _MIN_SHARE_OF_GAP * (slow.seconds - fast.seconds), _MIN_SHARE_OF_CALL * fast.seconds
    )
    large = [difference for difference in found.values() if difference.seconds >= least]
    return sorted(large, key=lambda difference: -difference.seconds)


def _does_more(
    line: LineCost, other: LineCost, slow: ContenderProfile, fast: ContenderProfile
) -> bool:
    """Return whether a line runs more often than its counterpart, runs other kernels, or is clearly
    slower in every round."""
    if line.runs > other.runs or _kernel_counts(line) != _kernel_counts(other):
        return True
    least = min(slow.shares[line.frame[:2]]) * slow.seconds
    return least > _CLEARLY_SLOWER * max(fast.shares[other.frame[:2]]) * fast.seconds


def _blamed_caller(
    line: LineCost, slow: ContenderProfile, paired: dict[Location, LineCost]
) -> LineCost | None:
    """Return the calling line to blame if this line's function is merely called more often than in
    the faster contender, or else None."""
    blamed = None
    for frame in reversed(line.callers):
        callee = blamed or line
        other = paired.get(callee.frame[:2])
        caller = slow.line_of(frame)
        if not (caller and other and callee.function_calls > other.function_calls):
            break
        blamed = caller
    return blamed


def _new_fused_line(
    line: LineCost, slow: ContenderProfile, paired: dict[Location, LineCost]
) -> LineCost | None:
    """Return the new line to blame if a compiler has merely fused this line with a line that the
    faster contender lacks, or else None."""
    other = paired.get(line.frame[:2])
    if (
        not (other and line.fused_with)
        or line.runs > other.runs
        or line.fused_with[0][:2] in paired
    ):
        return None
    return slow.line_of(line.fused_with[0])
