"""How far the machine's own speed moved between two runs, by their probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, median

from xbench.stats.intervals import t_quantile
from xbench.stats.rounds import robust_logs
from xbench.stats.variance import Variance, sample_variance, summed

Probe = Mapping[str, Sequence[float]]

# Whatever the probe says, two runs are taken to differ by this much (a standard deviation):
# each has its own servers, and a neighbour's use of the caches slows a row more than the probe.
LEAST_UNSEEN = 0.03
_ARITHMETIC = "compute"


@dataclass(frozen=True)
class Drift:
    # By piece: the log of its new time over its old, as far as that is more than noise.
    shifts: Mapping[str, float]
    # Of a drift that even the steadiest piece is too noisy to show.
    unseen: Variance

    @property
    def typical(self) -> float:
        """One piece can move by chance; most of them move only with the machine."""
        return median(self.shifts.values())

    def bounds(self, arithmetic_share: float) -> tuple[float, float]:
        """The least and the most that the drift can have added to the log of a row's time.

        The share of the time that is known to be arithmetic follows that piece. The rest may
        follow any piece, or none.
        """
        share = arithmetic_share if _ARITHMETIC in self.shifts else 0.0
        own, shifts = self.shifts.get(_ARITHMETIC, 0.0), self.shifts.values()
        least, most = (share * own + (1 - share) * pick(shifts) for pick in (min, max))
        return min(least, 0.0), max(most, 0.0)


def drift_between(old: Probe, new: Probe) -> Drift | None:
    """None if no piece was timed twice in each run.

    The steadiest piece's shift counts in full. Another piece departs from it only as far as its
    own noise cannot explain.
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
    return Drift(shifts, error if error.value > LEAST_UNSEEN**2 else Variance(LEAST_UNSEEN**2))


def _beyond_noise(shift: float, variance: Variance) -> float:
    """Nothing of a shift within its own 95% interval, and nearly all of one far outside it.

    Noise that changes from round to round is in each row's own variance already. To count it
    here again would let the noisiest piece hide every change.
    """
    noise = t_quantile(variance.freedom) * sqrt(variance.value)
    return shift - noise**2 / shift if abs(shift) > noise else 0.0
