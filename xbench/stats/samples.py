"""From the calls of one round to its samples: tell the code's own cost from disturbance.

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

# Times the usual call. The machine alone makes calls this slow, but not at a regular beat.
SLOW = 1.5
# Undisturbed calls differ by less than this factor.
CLOSE = 1.1
# Badly placed threads stay below this.
_VERY_SLOW = 4.0
# Slow calls that add less than this share to the time are not worth a closer look.
_MATERIAL = 0.05
_ON_THE_BEAT = 0.8
# Timer interrupts and late threads add less than this each, so only a long, steady beat counts.
_LARGE_BURST_SECONDS, _BEATS_OF_SMALL_BURSTS = 0.001, 4
# A call this long outlasts the disturbance of a resumed worker, and needs little warm-up.
LONG_SECONDS = 0.03


class TimedBlock(NamedTuple):
    """Calls between two readings of the clock."""

    calls: int
    seconds: float

    @property
    def per_call(self) -> float:
        return self.seconds / self.calls


def joined(blocks: Sequence[TimedBlock]) -> TimedBlock:
    return TimedBlock(sum(block.calls for block in blocks), sum(block.seconds for block in blocks))


def usual_call(blocks: Sequence[TimedBlock]) -> float:
    return sorted(block.per_call for block in blocks)[(len(blocks) - 1) // 4]


def split(samples: Sequence[float]) -> tuple[list[float], list[float]]:
    """The samples that count, and the others. Of long calls all count but stalls; of short ones,
    the faster half."""
    ordered, middle = sorted(samples), median_low(samples)
    kept = bisect_right(ordered, SLOW * middle) if middle > LONG_SECONDS else ceil(len(samples) / 2)
    return ordered[:kept], ordered[kept:]


def agree(samples: Sequence[float]) -> bool:
    """Whether the samples that would count are close enough to show an undisturbed time."""
    kept, _ = split(samples)
    return len(kept) > 1 and kept[-1] <= CLOSE * kept[0]


@dataclass(frozen=True)
class Bursts:
    """Runs of slow calls."""

    # The block at which each run starts.
    starts: list[int]
    # What they took beyond usual calls.
    extra_seconds: float
    # The most that one of them took beyond usual calls.
    longest_seconds: float
    # They come every so many calls, which nothing outside the code can arrange.
    regular: bool


def find_bursts(blocks: Sequence[TimedBlock], expected_seconds: float = 0.0) -> Bursts | None:
    """Slow calls that matter: at a regular beat, or else very slow.

    Beside a long stall, or an expected one, the machine's far shorter ones are not counted.
    """
    total, ends = joined(blocks), list(accumulate(block.calls for block in blocks))

    def bursts(extras: Mapping[int, float], regular: bool) -> Bursts | None:
        extra = sum(extras.values())
        if extra < _MATERIAL * total.seconds:
            return None
        return Bursts(list(extras), extra, max(extras.values()), regular)

    very_slow = _slow_runs(blocks, _VERY_SLOW)
    for extras in (very_slow, _slow_runs(blocks, SLOW)):
        beats = _beats([ends[start] for start in extras], total.calls)
        is_steady = beats >= (2 if _are_large(extras) else _BEATS_OF_SMALL_BURSTS)
        if is_steady and (found := bursts(extras, regular=True)):
            return found
    least = max([expected_seconds, *very_slow.values()]) / _VERY_SLOW
    alike = {start: extra for start, extra in very_slow.items() if extra >= least}
    return bursts(alike, regular=False) if _are_large(alike) else None


def _slow_runs(blocks: Sequence[TimedBlock], factor: float) -> dict[int, float]:
    """By the first block of each run of slow ones: what it took beyond usual calls."""
    usual, extras = usual_call(blocks), {}
    for is_slow, run in groupby(enumerate(blocks), lambda item: item[1].per_call > factor * usual):
        if is_slow:
            numbers, slow = zip(*run, strict=True)
            extras[numbers[0]] = joined(slow).seconds - joined(slow).calls * usual
    return extras


def _are_large(extras: Mapping[int, float]) -> bool:
    return sum(extras.values()) > _LARGE_BURST_SECONDS * len(extras)


def _beats(positions: Sequence[int], calls: int) -> int:
    """How many gaps have the one length that fits nearly all; 0 if there is no such length."""
    gaps = [later - earlier for earlier, later in pairwise(positions)]
    if not gaps:
        return 0
    period, count = Counter(gaps).most_common(1)[0]
    # A beat is missed where its call woke the worker.
    on_beat = sum(gap % period == 0 for gap in gaps)
    steady = on_beat >= _ON_THE_BEAT * len(gaps) and 2 * len(positions) > calls / period
    return count if steady else 0


def whole_periods(blocks: Sequence[TimedBlock], bursts: Bursts) -> TimedBlock:
    """The part of a loop whose mean does not depend on where the loop began and ended."""
    between = blocks[bursts.starts[0] : bursts.starts[-1]]
    return joined(between if bursts.regular or 2 * len(between) > len(blocks) else blocks)
