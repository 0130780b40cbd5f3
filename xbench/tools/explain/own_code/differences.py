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
_LEAST_OF_THE_GAP, _LEAST_OF_A_CALL = 0.1, 0.03


@dataclass
class LineDifference:
    line: LineCost
    # The same line in the faster contender, if that has it.
    counterpart: LineCost | None
    # How much more time it takes. Without a counterpart, this is the least that it can be.
    seconds: float = 0.0
    # Some of that is in lines that it calls more often than the faster contender does.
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
    """For the slower contender's lines. Between two revisions, line numbers do not match."""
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
    """The largest first."""
    paired, found = counterparts(slow, fast), dict[Location, LineDifference]()
    matched = {line.frame[:2] for line in paired.values()}
    # Any line that only the slower side has may stand in the place of all of these.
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
    least = max(_LEAST_OF_THE_GAP * (slow.seconds - fast.seconds), _LEAST_OF_A_CALL * fast.seconds)
    large = [difference for difference in found.values() if difference.seconds >= least]
    return sorted(large, key=lambda difference: -difference.seconds)


def _does_more(
    line: LineCost, other: LineCost, slow: ContenderProfile, fast: ContenderProfile
) -> bool:
    if line.runs > other.runs or _kernel_counts(line) != _kernel_counts(other):
        return True
    least = min(slow.shares[line.frame[:2]]) * slow.seconds
    return least > _CLEARLY_SLOWER * max(fast.shares[other.frame[:2]]) * fast.seconds


def _blamed_caller(
    line: LineCost, slow: ContenderProfile, paired: dict[Location, LineCost]
) -> LineCost | None:
    """If a line's function is merely called more often, the fault lies with a caller."""
    blamed = None
    for frame in reversed(line.callers):
        callee = blamed or line
        other, caller = paired.get(callee.frame[:2]), slow.line_of(frame)
        if not (caller and other and callee.function_calls > other.function_calls):
            break
        blamed = caller
    return blamed


def _new_fused_line(
    line: LineCost, slow: ContenderProfile, paired: dict[Location, LineCost]
) -> LineCost | None:
    """If a compiler has merely fused a line with a new one, the fault lies with the new one."""
    other = paired.get(line.frame[:2])
    if (
        not (other and line.fused_with)
        or line.runs > other.runs
        or line.fused_with[0][:2] in paired
    ):
        return None
    return slow.line_of(line.fused_with[0])
