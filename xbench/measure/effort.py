"""How many rounds each case gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log1p

from xbench.measure.records import Measurement
from xbench.stats.intervals import least_width, paired_logs, round_logs, rounds_needed

PILOT_ROUNDS = 5
LEAST_ROUNDS = 3
MOST_ROUNDS = 100
DEFAULT_INTERVAL = 0.05
_SHORT_RUN_SECONDS = 30.0
# How long one target is sampled for one case in one round, and all of them in a default round.
_LEAST_SAMPLING, _USUAL_SAMPLING, _MOST_SAMPLING = 0.02, 0.04, 0.08
_ROUND_SAMPLING = 2.0


@dataclass(frozen=True)
class Effort:
    rounds: int | None = None
    quick: bool = False
    # The half-width to aim for, and the seconds allowed for the whole run.
    interval: float | None = None
    budget: float | None = None

    @property
    def adaptive(self) -> bool:
        return self.rounds is None and not self.quick

    def sampling_seconds(self, rows: int) -> float:
        """Most noise comes in bursts, so longer turns narrow an interval more cheaply than more
        rounds do. They go to small runs, and to whoever asks for precision."""
        if self.quick:
            return _LEAST_SAMPLING
        if self.interval is not None:
            return _MOST_SAMPLING
        return min(max(_ROUND_SAMPLING / max(rows, 1), _USUAL_SAMPLING), _MOST_SAMPLING)

    def first_stage(self, measurement: Measurement, elapsed: float) -> int:
        if not self.adaptive:
            return self.rounds or 1
        out_of_time = self.budget is not None and elapsed > self.budget
        return LEAST_ROUNDS if measurement.slow or out_of_time else PILOT_ROUNDS

    def second_stage_seconds(self, elapsed: float) -> float:
        """The time allowed for more rounds, once the pilots have taken `elapsed`."""
        if self.budget is not None:
            return self.budget - elapsed
        # Whoever names an interval wants it met; the default is a run that is soon over.
        if self.interval is None:
            return max(_SHORT_RUN_SECONDS - elapsed, elapsed / 25)
        return max(120.0, 10 * elapsed)

    def needed(self, measurement: Measurement) -> int:
        """It depends on the pilot's variance alone. Watching the interval shrink would bias it."""
        needs = (rounds_needed(logs, self._aim) for logs in _pilot_series(measurement))
        return min(max(needs, default=0), MOST_ROUNDS)

    def out_of_reach(self, measurement: Measurement) -> bool:
        return any(least_width(logs) >= log1p(self._aim) for logs in _pilot_series(measurement))

    @property
    def _aim(self) -> float:
        return self.interval or DEFAULT_INTERVAL


def _pilot_series(measurement: Measurement) -> list[list[float]]:
    """The logs of each ratio, or of the time if there is one target."""
    if not measurement.live or measurement.pilot is None:
        return []
    first, *others = (r.samples[: measurement.pilot] for r in measurement.live.values())
    return [paired_logs(other, first) for other in others] or [round_logs(first)]


def affordable(wanted: Sequence[int], costs: Sequence[float], seconds: float) -> list[int]:
    """Share `seconds` out as extra rounds: equal time for each case, and none beyond its want."""
    granted = [0] * len(wanted)
    order = sorted(range(len(wanted)), key=lambda i: wanted[i] * costs[i])
    for done, index in enumerate(order):
        share = max(seconds, 0.0) / (len(order) - done)
        granted[index] = min(wanted[index], int(share / costs[index]))
        seconds -= granted[index] * costs[index]
    return granted
