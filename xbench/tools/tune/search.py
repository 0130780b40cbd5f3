"""The order of one target's search: variants layer by layer, then options, and again."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from time import monotonic

from xbench.engine.cases import PlannedRow
from xbench.graph.phase import Phase
from xbench.plugin.variants import fits, key_of
from xbench.results.schema import Change
from xbench.stats.intervals import MARGIN
from xbench.tools.tune.candidates import Setting, Space, written
from xbench.tools.tune.referee import NO_TIME, UNNAMED, Part, Referee

# Of the time, for equal layers together. Those with less than the least are left as they are.
_LARGE_SHARE, _LEAST_SHARE = 0.1, 0.02
# If variants speed the layers up this much, the whole need not be timed to confirm it.
_OBVIOUS = 2.0


class Search:
    def __init__(self, space: Space, planned: Sequence[PlannedRow], referee: Referee) -> None:
        self.space, self._planned, self._referee = space, planned, referee
        self.best = space.changed(space.stock)
        self.finished, self.has_gradients, self.survey_seconds = False, True, 0.0
        # It has come to modes, which can take minutes to compile, and to the unlikely options.
        self.late = False
        # Each key whose variants have been tried, with the options that were then in force.
        self._settled: set[tuple[str, str]] = set()
        # The layers that one key of a variant stands for, and their weighted time.
        self._groups: dict[str, list[Part]] = defaultdict(list)
        self._costs: dict[str, float] = defaultdict(float)
        self._wholes: list[Part] = []

    @property
    def dropped(self) -> list[Change]:
        kept = {change["setting"] for change in self.space.changes(self.best)}
        left = [] if self.finished else self.space.settings(self.best)
        reasons = {
            **dict.fromkeys(map(written, left), NO_TIME),
            **self._referee.dropped,
            **self._referee.failed,
        }
        return [
            {"setting": s, "text": why} for s, why in reasons.items() if s not in {*kept, UNNAMED}
        ]

    def steps(self) -> Generator[None, None, None]:
        """It pauses often, so that other targets can have their share of the time."""
        yield from self._survey()
        tried: set[Setting] = set()
        # An option changes which variants are best, so only the costliest layers come before.
        yield from self._try_variants(_LARGE_SHARE)
        for late in (False, True) if self._wholes else ():
            self.late = late
            yield
            while (yield from self._try_settings(tried)):
                yield from self._try_variants(_LEAST_SHARE)
            yield from self._try_variants(_LEAST_SHARE)
        self.finished = True
        self._referee.release()

    def _survey(self) -> Iterator[None]:
        """A call or two of each layer, to find the costliest and those that cannot run."""
        seconds: dict[str, float | None] = {}
        for benchmark in self.space.benchmarks:
            rows = [item for item in self._planned if item.benchmark is benchmark]
            layers = [i for i in rows if i.scope == "layer" and i.case.graph.nodes]
            for item in (item for item in layers if item.identity not in seconds):
                begun = monotonic()
                seconds[item.identity] = self._referee.glance(item.case, str(item))
                self.survey_seconds += monotonic() - begun
                yield
            failed = {item.case.phase for item in layers if not seconds[item.identity]}
            self.has_gradients &= not failed
            if Phase.FORWARD in failed:
                continue
            rows = [item for item in rows if not (failed and item.case.phase.has_gradients)]
            times = [(item, seconds[item.identity] or 0.0) for item in layers if item in rows]
            total = sum(taken for _, taken in times)
            self._referee.longest_call = max(self._referee.longest_call, total)
            for item, taken in times:
                self._add_layer(item, 1 / total, taken)
            wholes = [item for item in rows if item.scope == "network"][-1:] or rows
            self._wholes += [Part(item.case, str(item), 1 / total) for item in wholes]

    def _add_layer(self, item: PlannedRow, weight: float, seconds: float) -> None:
        key = key_of(item.case.graph, item.case.graph.nodes[0])
        self._costs[key] += weight * seconds
        for part in (part for part in self._groups[key] if part.case.key == item.case.key):
            part.weight += weight
            return
        self._groups[key].append(Part(item.case, str(item), weight))

    def _try_variants(self, least_share: float) -> Iterator[None]:
        before, costs = self.best, dict(self._costs)
        options = self.space.with_variants(before, {}).id
        earlier = {key for key, _ in self._settled}
        for key in sorted(costs, key=lambda key: (key in earlier, -costs[key])):
            if (
                costs[key] > least_share * sum(costs.values())
                and (key, options) not in self._settled
            ):
                self._settled.add((key, options))
                yield from self._try_variants_of(key)
        if self.best != before and sum(self._costs.values()) > sum(costs.values()) / _OBVIOUS:
            contest = yield from self._referee.contest(self._wholes, before, {UNNAMED: self.best})
            if not contest.winner:
                for setting in self.best.variants.items() - before.variants.items():
                    self._referee.dropped[written(setting)] = "no clear gain on the whole"
                self.best, self._costs = before, costs

    def _try_variants_of(self, key: str) -> Iterator[None]:
        op, space, parts = key.partition("@")[0], self.space, self._groups[key]
        if {op, key} & space.stock.variants.keys():
            return
        written_as = {UNNAMED: space.with_variants(self.best, {})}
        for name, variant in space.variants.get(op, {}).items():
            if any(fits(variant, part.case.graph, part.case.graph.nodes[0]) for part in parts):
                written_as[f"{key}={name}"] = space.with_variants(self.best, {op: name})
        now = self.best.variants.get(key)
        holder = written_as.pop(f"{key}={now}" if now else UNNAMED)
        if found := (yield from self._referee.checked_winner(parts, holder, written_as)):
            winner, contest = found
            others = {k: v for k, v in self.best.variants.items() if k != key}
            own = {key: winner.variants[op]} if winner.variants else {}
            self.best = space.with_variants(self.best, {**others, **own})
            self._costs[key] *= contest.ratio(winner.id)

    def _try_settings(self, tried: set[Setting]) -> Generator[None, None, bool]:
        """Returns whether one was kept. Then others that gained are tried again, on top of it."""
        settings = [setting for setting in self.space.settings(self.best) if setting not in tried]
        if not self.late:
            settings = yield from self._promising([s for s in settings if s[0] != "mode"])
        rivals = {written(setting): self.space.changed(self.best, setting) for setting in settings}
        found = yield from self._referee.checked_winner(self._wholes, self.best, rivals)
        if not found:
            tried.update(settings)
        else:
            winner, contest = found
            for setting, rival in zip(settings, rivals.values(), strict=True):
                if contest.ratio(rival.id) > 1 - MARGIN:
                    tried.add(setting)
                elif rival == winner:  # there is no going back
                    name = setting[0]
                    tried.update(
                        s for s in [*settings, *self.space.settings(winner)] if s[0] == name
                    )
            self.best = winner
        return bool(found)

    def _promising(self, settings: Sequence[Setting]) -> Generator[None, None, list[Setting]]:
        """The one that does best on the costliest layer, which compiles sooner than the whole."""
        parts = self._groups[max(self._costs, key=self._costs.__getitem__)]
        rivals = {written(s): self.space.changed(self.best, s) for s in settings}
        contest = yield from self._referee.contest(parts, self.best, rivals)
        return [s for s in settings if rivals[written(s)].id == contest.winner]
