"""Combine the line profiles that several workers took of one contender."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from xbench.plugin.source_lines import Frame
from xbench.results.schema import Kernel, SourceLine
from xbench.workloads.code.lines.ledger import Location, scale
from xbench.workloads.code.lines.messages import LineCost, LineProfile, Tally

# These limit the lines stored for a row, and the kernels and fused lines stored for a line.
_MAX_LINES = 200
_MAX_KERNELS = 8
_MAX_FUSED = 5


@dataclass(frozen=True)
class ContenderProfile:
    """Holds one contender's time by source line, combined over several rounds of profiling."""

    target: str
    # There is one profile for each round.
    rounds: Sequence[LineProfile]
    # The time of a call. Each line gets its share of it.
    seconds: float
    # This maps the path of a file that a worker read to the path that the user knows.
    users_path: Callable[[str], str] = str

    @cached_property
    def shares(self) -> dict[Location, list[float]]:
        """The share of a call's time that each source line took, in each round."""
        found: dict[Location, list[float]] = {}
        for number, profile in enumerate(self.rounds):
            for line in profile.lines:
                shares = found.setdefault(line.frame[:2], [0.0] * len(self.rounds))
                shares[number] = line.seconds / (profile.profiled_seconds or 1)
        return found

    @cached_property
    def lines(self) -> dict[Location, LineCost]:
        """The cost of each source line, costliest first. A line gets its median share of the call,
        and the details of the round nearest to that median."""
        found: dict[Location, LineCost] = {}
        by_round = [{line.frame[:2]: line for line in one.lines} for one in self.rounds]
        for location, shares in self.shares.items():
            usual = median(shares)
            seen = [number for number, lines in enumerate(by_round) if location in lines]
            nearest = min(seen, key=lambda number: abs(shares[number] - usual))
            found[location] = line = by_round[nearest][location].model_copy(deep=True)
            scale(line, usual * self.seconds / (line.seconds or 1))
        return dict(sorted(found.items(), key=lambda item: -item[1].seconds))

    @property
    def share_in_lines(self) -> float:
        return sum(line.seconds for line in self.lines.values()) / self.seconds

    def stored(self) -> list[SourceLine]:
        """Return the costliest lines in the form in which a result stores them."""
        timed = [line for line in self.lines.values() if line.seconds]
        return [self._stored_line(line) for line in timed[:_MAX_LINES]]

    def kernels(self) -> list[Kernel]:
        """Return the kernels of the whole call, from the fastest and so least disturbed round."""
        profile = min(self.rounds, key=lambda one: one.seconds)
        profiled = max(profile.profiled_seconds, sum(k.seconds for k in profile.kernels.values()))
        return _kernels(profile.kernels, self.seconds / (profiled or 1))

    def _stored_line(self, line: LineCost) -> SourceLine:
        return {
            "file": self.users_path(line.frame.file),
            "line": line.frame.line,
            "seconds": _rounded(line.seconds),
            "backward_seconds": _rounded(line.backward_seconds),
            "calls": line.runs or None,
            "function": line.frame.function,
            "text": line.text,
            "kernels": _kernels(line.kernels)[:_MAX_KERNELS],
            "fused_with": [
                {"file": self.users_path(other.file), "line": other.line}
                for other in line.fused_with[:_MAX_FUSED]
            ],
        }

    def line_of(self, frame: Frame) -> LineCost | None:
        return self.lines.get(frame[:2])


def only_backward(profile: LineProfile) -> LineProfile:
    """Return the part of a training step's line profile that belongs to its backward pass."""
    lines = [line.model_copy(deep=True) for line in profile.lines]
    for line in lines:
        backward = line.backward_seconds
        scale(line, backward / (line.seconds or 1))
        line.forward_seconds, line.backward_seconds = 0.0, backward
    total = sum(line.seconds for line in lines)
    seconds = profile.seconds * total / profile.profiled_seconds
    return LineProfile(seconds=seconds or profile.seconds, profiled_seconds=total, lines=lines)


def _kernels(tallies: Mapping[str, Tally], factor: float = 1.0) -> list[Kernel]:
    return [
        {"name": name, "seconds": _rounded(factor * tally.seconds), "calls": round(tally.calls, 2)}
        for name, tally in sorted(tallies.items(), key=lambda item: -item[1].seconds)
    ]


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.4g}")
