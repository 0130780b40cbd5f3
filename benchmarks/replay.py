"""What does each statistical rule earn? Replay saved rounds with one rule at a time switched off.

python -m benchmarks.replay RESULT...

Each result must race a framework against itself, as those of `coverage` do, so every true ratio is
1. Its rows are replayed as if they had stopped after a few rounds, and with all their rounds.
"""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from math import inf, log, sqrt
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

from xbench.results.intervals import Intervals
from xbench.results.schema import Row
from xbench.results.storage import read_document
from xbench.stats import intervals, rounds, variance

ROUNDS = (3, 5, None)
_ALL_SAMPLES = "without the faster half"
_SWITCHES: dict[str, AbstractContextManager[Any]] = {
    "all rules": nullcontext(),
    _ALL_SAMPLES: nullcontext(),
    "without the rule for outliers": patch.object(rounds, "OUTLIER", inf),
    "without pooling": patch.object(variance, "_FEWEST_LENDERS", inf),
    "without slow spells": patch.object(intervals, "SLOW_SPELL_SHARE", 0),
    "without lasting bias": patch.object(intervals, "MOST_LASTING_BIAS", 0),
}


def shortened(row: Row, count: int | None, all_samples: bool) -> Row:
    row = row.copy()
    if all_samples:
        pairs = zip(row["samples"], row.get("set_aside", ()), strict=True)
        row["samples"] = [[*kept, *others] for kept, others in pairs]
    row["samples"] = row["samples"][:count]
    return row


def scores(rows: Sequence[Row]) -> str:
    found = Intervals(rows)
    ratios = [found.ratio([row], [base]) for base, row in zip(rows[::2], rows[1::2], strict=True)]
    error = sqrt(fmean(log(ratio.value) ** 2 for ratio in ratios))
    held = fmean((ratio.low or 0) <= 1 <= (ratio.high or 0) for ratio in ratios)
    return f"{error:6.1%} {held:6.1%} ±{median(ratio.half_width or 0 for ratio in ratios):<6.1%}"


def main(*files: str) -> None:
    for file in files:
        rows = read_document(file)["rows"]
        print(f"{file}: RMS error, share that holds 1 and median half-width, for {ROUNDS} rounds")
        for name, switch in _SWITCHES.items():
            with switch:
                replays = (
                    [shortened(row, n, name == _ALL_SAMPLES) for row in rows] for n in ROUNDS
                )
                print(f"  {name:36}", " | ".join(map(scores, replays)))


if __name__ == "__main__":
    main(*sys.argv[1:])
