"""Split the difference between two targets' times into parts that add up to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import fsum

from xbench.graph.phase import Phase
from xbench.report.sections import only_phases
from xbench.report.view import BenchmarkView, Line
from xbench.results.schema import Row


@dataclass(frozen=True)
class GapPart:
    """The difference between two targets' times in one layer, one op or a whole network."""

    label: str
    # The rival's time minus the baseline's.
    seconds: float
    # Whether the interval shows that the difference is not zero.
    clear: bool = False
    rows: Sequence[Row] = field(default=(), repr=False)


@dataclass(frozen=True)
class TimeGap:
    """The difference between two targets' times for a network, split by layer and by op."""

    whole: GapPart
    # Both splits list the largest part first.
    by_layer: Sequence[GapPart]
    by_op: Sequence[GapPart]
    # What the layers do not explain; None if the whole is only their sum.
    unexplained: float | None
    # How many layers lack a valid time in one of the two targets.
    left_out: int


def find_gap(benchmark: BenchmarkView, baseline: str, rival: str, most: int) -> TimeGap | None:
    """Split the time difference between two targets by layer and by op.

    Each split has at most `most` parts: the smallest are merged, so that the sum is kept. Return
    None if no layer has a time in both targets.
    """

    def part(line: Line) -> GapPart | None:
        base, other = line.cell(baseline), line.cell(rival)
        if not (base and base.time and other and other.time):
            return None
        low, high = (other.ratio.low, other.ratio.high) if other.ratio else (None, None)
        clear = low is not None and high is not None and not low <= 1 <= high
        rows = [*base.rows, *other.rows]
        return GapPart(line.label, other.time.value - base.time.value, clear, rows)

    def joined(label: str, parts: Sequence[GapPart]) -> GapPart:
        found = part(benchmark.line(label, (row for one in parts for row in one.rows)))
        assert found
        return found

    def largest(parts: Sequence[GapPart], noun: str) -> list[GapPart]:
        ordered = sorted(parts, key=lambda one: -abs(one.seconds))
        kept, rest = ordered[: most - 1], ordered[most - 1 :]
        return [*kept, joined(f"{len(rest)} other {noun}", rest)] if len(rest) > 1 else ordered

    phases = benchmark.total.added_phases
    phase = (
        Phase.STEP
        if Phase.STEP in benchmark.network.phases and Phase.BACKWARD in phases
        else Phase.FORWARD
    )
    whole = None
    if Phase.FORWARD in phases:
        whole = part(only_phases(benchmark.network, [phase], f"whole {phase}"))
    phases = [Phase.FORWARD] if whole and phase == Phase.FORWARD else phases
    layers = [p for x in benchmark.layers if (p := part(only_phases(x, phases, x.name)))]
    if not layers:
        return None
    # A whole network is fed on every call, and its layers are not.
    feed = (
        part(only_phases(benchmark.feed, [Phase.FORWARD], benchmark.feed.name)) if whole else None
    )
    parts = [*layers, feed] if feed else layers
    ops: dict[str | None, list[GapPart]] = {}
    for one in parts:
        ops.setdefault(one.rows[0]["op"], []).append(one)
    return TimeGap(
        whole or joined(f"sum, {' + '.join(phases)}", parts),
        largest(parts, "layers"),
        largest([joined(f"{op} ×{len(same)}", same) for op, same in ops.items()], "ops"),
        whole.seconds - fsum(one.seconds for one in parts) if whole else None,
        len(benchmark.record["layers"]) - len(layers),
    )
