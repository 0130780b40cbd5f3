"""Estimate how far the machine's own speed moved between two runs, from the probe, a few fixed
pieces of work that each run times in every round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, median

from xbench.stats.intervals import t_quantile
from xbench.stats.rounds import robust_logs
from xbench.stats.variance import Variance, sample_variance, summed

# The times of each piece of the probe, such as arithmetic or memory traffic, over a run.
Probe = Mapping[str, Sequence[float]]

# Whatever the probe says, two runs are taken to differ by this much (a standard deviation):
# each has its own servers, and a neighbour's use of the caches slows a row more than the probe.
MIN_UNSEEN_DRIFT = 0.03
_ARITHMETIC = "compute"


@dataclass(frozen=True)
class Drift:
    """The change in a machine's speed between two runs, as seen by each piece of the speed
    probe."""

    # By piece: the log of its new time over its old, as far as that is more than noise.
    shifts: Mapping[str, float]
    # The variance of any drift that even the steadiest piece is too noisy to show.
    unseen: Variance

    @property
    def typical(self) -> float:
        """The median shift of the probe's pieces. One piece can move by chance, but most of them
        move only when the machine does."""
        return median(self.shifts.values())

    def bounds(self, arithmetic_share: float) -> tuple[float, float]:
        """Return the least and the most that the drift can have added to the log of a row's time.

        The share of the time that is known to be arithmetic follows the probe's arithmetic piece.
        The rest may follow any piece, or none.
        """
        share = arithmetic_share if _ARITHMETIC in self.shifts else 0.0
        own, shifts = self.shifts.get(_ARITHMETIC, 0.0), self.shifts.values()
        least, most = (share * own + (1 - share) * pick(shifts) for pick in (min, max))
        return min(least, 0.0), max(most, 0.0)


def drift_between(old: Probe, new: Probe) -> Drift | None:
    """Return the machine's drift between two runs, or None if no piece was timed twice in each.

    The shift of the probe's steadiest piece counts in full. Another piece departs from that shift
    only as far as its own noise cannot explain.
    """
    seen, variances = {}, {}
    for piece in old:
        before, after = (robust_logs([[s] for s in run.get(piece, ())]) for run in (old, new))
        if min(len(before), len(after)) > 1:
            seen[piece] = fmean(after) - fmean(before)
            variances[piece] = summed([sample_variance(x).of_mean(len(x)) for x in (before, after)])
    if not seen:
        return None
    steadiest = min(seen, key=lambda piece: variances[piece].value)
    common, error = seen[steadiest], variances[steadiest]
    shifts = {p: common + _beyond_noise(seen[p] - common, variances[p]) for p in seen}
    return Drift(
        shifts, error if error.value > MIN_UNSEEN_DRIFT**2 else Variance(MIN_UNSEEN_DRIFT**2)
    )


def _beyond_noise(shift: float, variance: Variance) -> float:
    """Shrink a shift: to 0 within its own 95% interval, and hardly at all far outside it.

    Noise that changes from round to round is in each row's own variance already. To count it
    here again would let the noisiest piece hide every change.
    """
    noise = t_quantile(variance.freedom) * sqrt(variance.value)
    return shift - noise**2 / shift if abs(shift) > noise else 0.0
