"""Turn a sweep into curves over one swept number, and find where the faster target changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xbench.report.answer import headline, setting_text
from xbench.report.view import BenchmarkView, Line, View


@dataclass(frozen=True)
class Crossover:
    """A range between two swept values, somewhere in which a target and the baseline swap the
    lead."""

    rival: str
    before: float
    after: float
    rival_leads_after: bool


@dataclass(frozen=True)
class Curve:
    """One phase of a sweep, as a table line for each value of the swept number `key`."""

    title: str
    key: str
    phase: str
    points: Sequence[tuple[float, Line]]

    def crossovers(self, rival: str) -> list[Crossover]:
        """Return the ranges in which `rival` and the baseline swap the lead.

        Only clearly slower or faster points count, so that noise around a tie is no crossover.
        """
        decided = [
            (x, cell.verdict)
            for x, line in self.points
            if (cell := line.cell(rival, self.phase)) and cell.verdict in ("slower", "faster")
        ]
        return [
            Crossover(rival, before, after, now == "faster")
            for (before, then), (after, now) in pairwise(decided)
            if then != now
        ]


def families(view: View) -> dict[str, list[BenchmarkView]]:
    """Return the benchmarks that make up each sweep, by the sweep's family name."""
    found: dict[str, list[BenchmarkView]] = {}
    for benchmark in view.benchmarks:
        if benchmark.record["sweep"]:
            found.setdefault(benchmark.record["family"], []).append(benchmark)
    return found


def _axis(points: Sequence[BenchmarkView]) -> str | None:
    """Return the numeric sweep key with the most distinct values, or None if no number varies."""
    counts = {}
    for key in points[0].record["sweep"]:
        values = [point.record["sweep"].get(key) for point in points]
        if all(type(value) in (int, float) for value in values) and len(set(values)) > 1:
            counts[key] = len(set(values))
    return max(counts, key=counts.__getitem__, default=None)


def curves(family: str, points: Sequence[BenchmarkView], key: str | None = None) -> Iterator[Curve]:
    """Yield a curve over `key` for each phase and each combination of the other swept keys.

    By default, `key` is the numeric key with the most values. Without one, there are no curves.
    """
    key = key or _axis(points)
    if key is None or key not in points[0].record["sweep"]:
        return
    found: dict[tuple[str, str], list[tuple[float, Line]]] = {}
    for point in sorted(points, key=lambda point: point.record["sweep"][key]):
        sweep = point.record["sweep"]
        fixed = ";".join(f"{k}={setting_text(v)}" for k, v in sweep.items() if k != key)
        name = f"{family}[{fixed}]" if fixed else family
        line = headline(point)[1]
        if line.kind == "sum" and point.record["is_network"]:
            name += ", sum of the timed layers"
        if line is not point.feed:
            for phase in line.phases:
                found.setdefault((f"{name}, {phase}", phase), []).append((sweep[key], line))
        for phase in point.feed.phases:
            found.setdefault((f"{name}, feed", phase), []).append((sweep[key], point.feed))
    for (title, phase), members in found.items():
        yield Curve(title, key, phase, members)


def crossover_text(view: View, curve: Curve, crossover: Crossover) -> str:
    first, second = view.title(crossover.rival), view.title(view.baseline)
    if not crossover.rival_leads_after:
        first, second = second, first
    return (
        f"{first} overtakes {second} between {curve.key}={crossover.before} and {crossover.after}"
    )
