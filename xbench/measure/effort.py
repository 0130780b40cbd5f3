"""How many rounds each case gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from xbench.measure.records import Measurement
from xbench.stats.intervals import paired_logs, round_logs, rounds_needed

PILOT_ROUNDS = 5
LEAST_ROUNDS = 3
MOST_ROUNDS = 100
DEFAULT_INTERVAL = 0.05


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
        return max(10.0, elapsed / 3) if self.interval is None else max(120.0, 10 * elapsed)

    def needed(self, measurement: Measurement) -> int:
        """It depends on the pilot's variance alone. Watching the interval shrink would bias it."""
        if not measurement.live or measurement.pilot is None:
            return 0
        first, *others = (r.samples[: measurement.pilot] for r in measurement.live.values())
        series = [paired_logs(other, first) for other in others] or [round_logs(first)]
        interval = self.interval or DEFAULT_INTERVAL
        return min(max(rounds_needed(logs, interval) for logs in series), MOST_ROUNDS)


def affordable(wanted: Sequence[int], costs: Sequence[float], seconds: float) -> list[int]:
    """Share `seconds` out as extra rounds: equal time for each case, and none beyond its want."""
    granted = [0] * len(wanted)
    order = sorted(range(len(wanted)), key=lambda i: wanted[i] * costs[i])
    for done, index in enumerate(order):
        share = max(seconds, 0.0) / (len(order) - done)
        granted[index] = min(wanted[index], int(share / costs[index]))
        seconds -= granted[index] * costs[index]
    return granted
