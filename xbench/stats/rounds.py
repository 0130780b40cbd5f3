"""From a row's rounds to one figure that a bad round cannot move. The scale is logarithmic."""

from collections.abc import Sequence
from math import exp, log, sqrt
from statistics import fmean, median

from xbench.stats.samples import SLOW

# The samples of each round.
Rounds = Sequence[Sequence[float]]

# Of the rounds, at each end.
TRIMMED_SHARE = 0.15
_FEWEST_TO_TELL_AN_OUTLIER = 3


def round_logs(rounds: Rounds) -> list[float]:
    return [log(median(samples)) for samples in rounds]


def freedom_of(rounds: int) -> int:
    """The degrees of freedom of their trimmed mean."""
    return rounds - 1 - 2 * _trimmed(rounds)


def _trimmed(rounds: int) -> int:
    return int(TRIMMED_SHARE * rounds)


def robust_logs(rounds: Rounds) -> list[float]:
    """Return a value for each round. Their mean is the row's time, and their variance its noise.

    The time is a trimmed mean. Its noise comes from the winsorized rounds, as in Yuen's test, so
    two targets' values can be paired and summed like the rounds themselves.
    """
    logs = round_logs(rounds)
    count, cut, ordered = len(logs), _trimmed(len(logs)), sorted(logs)
    if count < _FEWEST_TO_TELL_AN_OUTLIER:
        return logs
    kept = ordered[cut : count - cut]
    lowest, highest = kept[0], kept[-1]
    # Too few rounds to trim may still hold one that is far slower than all others.
    if not cut and highest > (limit := kept[-2] + log(SLOW)):
        kept[-1], highest = kept[-2], limit
    winsorized = [min(max(value, lowest), highest) for value in logs]
    scale = sqrt(count * (count - 1) / (len(kept) * (len(kept) - 1)))
    centre, middle = fmean(kept), fmean(winsorized)
    return [centre + scale * (value - middle) for value in winsorized]


def paired_logs(rounds: Rounds, baseline: Rounds) -> list[float]:
    """Those of the ratio, over the rounds that both have."""
    count = min(len(rounds), len(baseline))
    pairs = zip(robust_logs(rounds[:count]), robust_logs(baseline[:count]), strict=True)
    return [own - base for own, base in pairs]


def seconds_of(rounds: Rounds) -> float:
    return exp(fmean(robust_logs(rounds)))
