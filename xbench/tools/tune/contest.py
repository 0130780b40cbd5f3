"""Decide, round by round, which candidates are still worth timing against the best so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import exp, inf, log
from statistics import fmean

from xbench.stats.intervals import MARGIN, estimate

_MIN_ROUNDS = 3
_MAX_ROUNDS = 8
# After one round, a candidate may lag the leader by this factor; after n, by its nth root.
_MAX_LAG = 1.6
# A target this many times as slow as the leader has lost, and timing it would cost the most.
_HOPELESS_RATIO = 2.5
# A gain that is only noise is found out later, on fresh rounds. So this can be lenient.
_CONFIDENCE = 0.8


@dataclass
class Contest:
    """Tracks the times of tuning candidates against the best target so far, drops the slow ones,
    and picks a winner."""

    # The id of the best target so far, which the candidates try to beat.
    incumbent: str
    # The log of each contender's time in each round.
    logs: dict[str, list[float]] = field(default_factory=dict)
    # Each contender's rough time, from before the first round.
    rough: dict[str, float] = field(default_factory=dict)
    # The contenders that need another round. The list is empty once the contest is decided.
    running: list[str] = field(default_factory=list)
    winner: str | None = None

    def ratio(self, contender: str, other: str | None = None) -> float:
        """Return a contender's time divided by that of `other`, by default the best target so
        far."""
        other = other or self.incumbent
        if contender in self.logs and other in self.logs:
            return exp(fmean(self._paired(contender, other)))
        return self.rough.get(contender, inf) / self.rough.get(other, 1.0)

    def _paired(self, contender: str, other: str) -> list[float]:
        return [a - b for a, b in zip(self.logs[contender], self.logs[other], strict=False)]

    def screen(self, seconds: Mapping[str, float]) -> None:
        """Choose who enters the first round, dropping only contenders whose rough times are far
        behind."""
        best = min(seconds.values(), default=0.0)
        self.rough = dict(seconds)
        self.running = [name for name, taken in seconds.items() if taken < _HOPELESS_RATIO * best]
        if self.incumbent not in seconds or self.running == [self.incumbent]:
            self.running = []
        elif self.incumbent not in self.running:
            self.logs[self.incumbent] = [log(seconds[self.incumbent])]
            self.running = [name for name in self.running if seconds[name] < _MAX_LAG * best]

    def add_round(self, seconds: Mapping[str, float]) -> None:
        """Record one round's times, and update `running` and `winner`. A contender without a time
        has failed."""
        for name, taken in seconds.items():
            self.logs.setdefault(name, []).append(log(taken))
        self.running = []
        if self.incumbent not in self.logs or not seconds:
            return
        leader = min(seconds, key=lambda name: fmean(self.logs[name]))
        rounds = len(self.logs[leader])
        rivals = [
            name
            for name in seconds
            if name != self.incumbent
            and self.ratio(name, leader) < _MAX_LAG ** (1 / rounds)
            and (rounds < 2 or self.ratio(name) < 1 - MARGIN / 2)
        ]
        if not rivals:
            return
        leader = min(rivals, key=lambda name: fmean(self.logs[name]))
        gain = estimate(self._paired(leader, self.incumbent), confidence=_CONFIDENCE)
        # Once the incumbent is out, its last time stands, and the rivals only race each other.
        far_ahead = gain.value < 1 / (_HOPELESS_RATIO if self.incumbent in seconds else _MAX_LAG)
        clear = far_ahead or (gain.value < 1 - MARGIN and (gain.high or 1) < 1)
        if clear and (rounds >= _MIN_ROUNDS or (len(rivals) == 1 and gain.value < 1 / _MAX_LAG)):
            self.winner = leader
        elif rounds < _MAX_ROUNDS:
            self.running = rivals
            if not far_ahead and self.incumbent in seconds:
                self.running.append(self.incumbent)
