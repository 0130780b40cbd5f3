"""Turn one round's calls into samples, and tell the code's own cost from the machine's noise.

A worker that has just been resumed often runs with its threads badly placed, for a whole sample.
That only ever adds time, so the faster samples show the steady state. Code that works in bursts has
slow calls of its own, though, and those must count. They differ in that they come back in a loop
that nothing interrupts.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from math import ceil
from statistics import median_low
from typing import NamedTuple

# A call is slow if it takes this many times as long as a usual one. The machine alone makes calls
# this slow, but not at regular intervals.
SLOW = 1.5
# Undisturbed calls differ by less than this factor.
CLOSE = 1.1
# Badly placed threads slow a call by less than this factor.
_VERY_SLOW = 4.0
# Slow calls that add less than this share to the time are not worth a closer look.
_NEGLIGIBLE_SHARE = 0.05
# Bursts are periodic if this share of the gaps between them are multiples of one period.
_PERIODIC_SHARE = 0.8
# Timer interrupts and late threads add less than this each. So smaller bursts count only if they
# keep their period this many times.
_LARGE_BURST_SECONDS = 0.001
_PERIODS_FOR_SMALL_BURSTS = 4
# A call this long outlasts the disturbance of a resumed worker, and needs little warm-up.
LONG_SECONDS = 0.03


class TimedBlock(NamedTuple):
    """The number of calls between two readings of the clock, and the seconds that they took."""

    calls: int
    seconds: float

    @property
    def per_call(self) -> float:
        return self.seconds / self.calls


def joined(blocks: Sequence[TimedBlock]) -> TimedBlock:
    """Return one block with the calls and the seconds of all these blocks."""
    return TimedBlock(sum(block.calls for block in blocks), sum(block.seconds for block in blocks))


def usual_call(blocks: Sequence[TimedBlock]) -> float:
    """Return the seconds of an undisturbed call: the lower quartile of the blocks' times per
    call."""
    return sorted(block.per_call for block in blocks)[(len(blocks) - 1) // 4]


def split(samples: Sequence[float]) -> tuple[list[float], list[float]]:
    """Split samples into those that count and the others. For long calls, all count except stalls.
    For short calls, the faster half counts."""
    ordered, middle = sorted(samples), median_low(samples)
    kept = bisect_right(ordered, SLOW * middle) if middle > LONG_SECONDS else ceil(len(samples) / 2)
    return ordered[:kept], ordered[kept:]


def agree(samples: Sequence[float]) -> bool:
    """Return whether the samples that would count are close enough to show an undisturbed time."""
    kept, _ = split(samples)
    return len(kept) > 1 and kept[-1] <= CLOSE * kept[0]


@dataclass(frozen=True)
class Bursts:
    """The runs of consecutive slow calls that were found in a series of timed blocks."""

    # The block at which each run starts.
    starts: list[int]
    # The time that all the runs took beyond usual calls.
    extra_seconds: float
    # The most that one run took beyond usual calls.
    longest_seconds: float
    # Whether the runs come every N calls, which nothing outside the code can arrange.
    regular: bool


def find_bursts(blocks: Sequence[TimedBlock], expected_seconds: float = 0.0) -> Bursts | None:
    """Return the runs of slow calls that add noticeably to the time, or None if there are none.

    They must be periodic, or else very slow. Beside a long stall, or one of `expected_seconds`,
    the machine's far shorter stalls are not counted.
    """
    total, ends = joined(blocks), list(accumulate(block.calls for block in blocks))

    def bursts(extras: Mapping[int, float], regular: bool) -> Bursts | None:
        extra = sum(extras.values())
        if extra < _NEGLIGIBLE_SHARE * total.seconds:
            return None
        return Bursts(list(extras), extra, max(extras.values()), regular)

    very_slow = _slow_runs(blocks, _VERY_SLOW)
    for extras in (very_slow, _slow_runs(blocks, SLOW)):
        periods = _count_periods([ends[start] for start in extras], total.calls)
        is_steady = periods >= (2 if _are_large(extras) else _PERIODS_FOR_SMALL_BURSTS)
        if is_steady and (found := bursts(extras, regular=True)):
            return found
    least = max([expected_seconds, *very_slow.values()]) / _VERY_SLOW
    alike = {start: extra for start, extra in very_slow.items() if extra >= least}
    return bursts(alike, regular=False) if _are_large(alike) else None


def _slow_runs(blocks: Sequence[TimedBlock], factor: float) -> dict[int, float]:
    """Find the runs of blocks that are over `factor` times as slow as usual. Return the extra
    seconds of each run, by the index of its first block."""
    usual, extras = usual_call(blocks), {}
    for is_slow, run in groupby(enumerate(blocks), lambda item: item[1].per_call > factor * usual):
        if is_slow:
            numbers, slow = zip(*run, strict=True)
            extras[numbers[0]] = joined(slow).seconds - joined(slow).calls * usual
    return extras


def _are_large(extras: Mapping[int, float]) -> bool:
    return sum(extras.values()) > _LARGE_BURST_SECONDS * len(extras)


def _count_periods(positions: Sequence[int], calls: int) -> int:
    """Return how many gaps between bursts equal their period, or 0 if the bursts are not
    periodic."""
    gaps = [later - earlier for earlier, later in pairwise(positions)]
    if not gaps:
        return 0
    period, count = Counter(gaps).most_common(1)[0]
    # A gap may span several periods, as a burst is missed if it falls on a wake-up call.
    on_period = sum(gap % period == 0 for gap in gaps)
    steady = on_period >= _PERIODIC_SHARE * len(gaps) and 2 * len(positions) > calls / period
    return count if steady else 0


def whole_periods(blocks: Sequence[TimedBlock], bursts: Bursts) -> TimedBlock:
    """Join a loop's blocks from its first burst to its last, so that their mean does not depend on
    where the loop began and ended. If irregular bursts span at most half the loop, join all of
    it."""
    between = blocks[bursts.starts[0] : bursts.starts[-1]]
    return joined(between if bursts.regular or 2 * len(between) > len(blocks) else blocks)
