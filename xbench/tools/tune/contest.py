"""Decide, round by round, which candidates are still worth timing against the best so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import exp, inf, log
from statistics import fmean

from xbench.stats.intervals import MARGIN, estimate

_MOST_ROUNDS, _LEAST_ROUNDS = 8, 3
# After one round, a candidate may lag the leader by this factor; after n, by its nth root.
_LAG = 1.6
# A holder that is this much slower than the leader has lost, and would cost most of the time.
_ROUTED = 2.5
# A gain that is only noise is found out later, on fresh rounds. So this can be lenient.
_CONFIDENCE = 0.8


@dataclass
class Contest:
    holder: str
    # By contender, the log of its time in each round.
    logs: dict[str, list[float]] = field(default_factory=dict)
    rough: dict[str, float] = field(default_factory=dict)
    # Those that need another round. None do, once it is decided.
    running: list[str] = field(default_factory=list)
    winner: str | None = None

    def ratio(self, contender: str, other: str | None = None) -> float:
        """To the holder, unless another is named."""
        other = other or self.holder
        if contender in self.logs and other in self.logs:
            return exp(fmean(self._paired(contender, other)))
        return self.rough.get(contender, inf) / self.rough.get(other, 1.0)

    def _paired(self, contender: str, other: str) -> list[float]:
        return [a - b for a, b in zip(self.logs[contender], self.logs[other], strict=False)]

    def screen(self, seconds: Mapping[str, float]) -> None:
        """Rough times settle only what is beyond doubt."""
        best = min(seconds.values(), default=0.0)
        self.rough = dict(seconds)
        self.running = [name for name, taken in seconds.items() if taken < _ROUTED * best]
        if self.holder not in seconds or self.running == [self.holder]:
            self.running = []
        elif self.holder not in self.running:
            self.logs[self.holder] = [log(seconds[self.holder])]
            self.running = [name for name in self.running if seconds[name] < _LAG * best]

    def add_round(self, seconds: Mapping[str, float]) -> None:
        """A contender without a time has failed."""
        for name, taken in seconds.items():
            self.logs.setdefault(name, []).append(log(taken))
        self.running = []
        if self.holder not in self.logs or not seconds:
            return
        leader = min(seconds, key=lambda name: fmean(self.logs[name]))
        rounds = len(self.logs[leader])
        rivals = [
            name
            for name in seconds
            if name != self.holder
            and self.ratio(name, leader) < _LAG ** (1 / rounds)
            and (rounds < 2 or self.ratio(name) < 1 - MARGIN / 2)
        ]
        if not rivals:
            return
        leader = min(rivals, key=lambda name: fmean(self.logs[name]))
        gain = estimate(self._paired(leader, self.holder), confidence=_CONFIDENCE)
        # Once the holder is out, its last time stands, and the rivals only race each other.
        routed = gain.value < 1 / (_ROUTED if self.holder in seconds else _LAG)
        clear = routed or (gain.value < 1 - MARGIN and (gain.high or 1) < 1)
        if clear and (rounds >= _LEAST_ROUNDS or (len(rivals) == 1 and gain.value < 1 / _LAG)):
            self.winner = leader
        elif rounds < _MOST_ROUNDS:
            self.running = rivals + [self.holder] * (not routed and self.holder in seconds)
