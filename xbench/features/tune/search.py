"""The search for one target: variants layer by layer, then options on the whole, and again.

Candidates are timed unchecked, since most of them lose. A winner is checked before it is kept.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from time import monotonic

from xbench.features.tune.candidates import Setting, Space, written
from xbench.features.tune.checking import SharedChecker
from xbench.features.tune.contest import Contest
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.measure.plan import PlannedRow
from xbench.measure.records import Record, Side
from xbench.measure.trials import Trials, measurement
from xbench.plugin.variants import fits, key_of
from xbench.results.schema import Change
from xbench.runtime.client import Client, Failure
from xbench.spec.targets import Target
from xbench.stats.intervals import MARGIN
from xbench.verify.choice import layers_of

# Of the time, for equal layers together. Those with less than the least are left as they are.
_LARGE_SHARE, _LEAST_SHARE = 0.1, 0.02
# If variants speed the layers up this much, the whole need not be timed to confirm it.
_OBVIOUS = 2.0
_LEAST_LIMIT_SECONDS, _CALLS_IN_A_LIMIT = 10.0, 10
# In place of a setting, for a candidate that is no single change.
_UNNAMED = ""
_NO_TIME = "the time ran out"


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Clock:
    """When timing must end, and when a winner's check must."""

    search_ends: float
    checks_end: float
    progress: Callable[[str], None]

    def tick(self, text: str, checking: bool = False) -> None:
        if monotonic() > (self.checks_end if checking else self.search_ends):
            raise OutOfTime
        self.progress(text)


@dataclass
class _Part:
    """A case, and what a second of it weighs. All benchmarks weigh the same."""

    case: Case
    name: str
    weight: float


class Search:
    def __init__(
        self,
        space: Space,
        planned: Sequence[PlannedRow],
        trials: Trials,
        clock: Clock,
        new_checker: Callable[[Sequence[Client]], SharedChecker],
    ) -> None:
        self._new_checker = new_checker
        self.space, self._planned, self._trials, self._clock = space, planned, trials, clock
        self.best = space.changed(space.stock)
        # Why each was dropped, by its setting. Those that failed are not tried again.
        self._dropped: dict[str, str] = {}
        self._failed: dict[str, str] = {}
        self.finished, self.has_gradients, self.survey_seconds = False, True, 0.0
        # It has come to modes, which can take minutes to compile, and to the unlikely options.
        self.late = False
        # Each key whose variants have been tried, with the options that were then in force.
        self._settled: set[tuple[str, str]] = set()
        # The layers that one key of a variant stands for, and their weighted time.
        self._groups: dict[str, list[_Part]] = defaultdict(list)
        self._costs: dict[str, float] = defaultdict(float)
        self._wholes: list[_Part] = []
        self._longest_call = 0.0
        self._mine = {space.stock.id}

    @property
    def dropped(self) -> list[Change]:
        kept = {change["setting"] for change in self.space.changes(self.best)}
        left = [] if self.finished else self.space.settings(self.best)
        reasons = {**dict.fromkeys(map(written, left), _NO_TIME), **self._dropped, **self._failed}
        return [
            {"setting": s, "text": why} for s, why in reasons.items() if s not in {*kept, _UNNAMED}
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
        self._release()

    def _survey(self) -> Iterator[None]:
        """A call or two of each layer, to find the costliest and those that cannot run."""
        stock, seconds = self.space.stock, dict[str, float | None]()
        for benchmark in self.space.benchmarks:
            rows = [item for item in self._planned if item.benchmark is benchmark]
            layers = [i for i in rows if i.scope == "layer" and i.case.graph.nodes]
            for item in (item for item in layers if item.identity not in seconds):
                self._clock.tick(f"{self.space.stock.id}: {item}")
                alone, begun = measurement(item.case, str(item), [stock]), monotonic()
                seconds[item.identity] = self._trials.glance(alone).get(stock.id)
                self.survey_seconds += monotonic() - begun
                yield
            failed = {item.case.phase for item in layers if not seconds[item.identity]}
            self.has_gradients &= not failed
            if Phase.FORWARD in failed:
                continue
            rows = [item for item in rows if not (failed and item.case.phase.has_gradients)]
            times = [(item, seconds[item.identity] or 0.0) for item in layers if item in rows]
            total = sum(taken for _, taken in times)
            self._longest_call = max(self._longest_call, total)
            for item, taken in times:
                self._add_layer(item, 1 / total, taken)
            wholes = [item for item in rows if item.scope == "network"][-1:] or rows
            self._wholes += [_Part(item.case, str(item), 1 / total) for item in wholes]

    def _add_layer(self, item: PlannedRow, weight: float, seconds: float) -> None:
        key = key_of(item.case.graph, item.case.graph.nodes[0])
        self._costs[key] += weight * seconds
        for part in (part for part in self._groups[key] if part.case.key == item.case.key):
            part.weight += weight
            return
        self._groups[key].append(_Part(item.case, str(item), weight))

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
            contest = yield from self._contest(self._wholes, before, {_UNNAMED: self.best})
            if not contest.winner:
                for setting in self.best.variants.items() - before.variants.items():
                    self._dropped[written(setting)] = "its layers gained, but the whole did not"
                self.best, self._costs = before, costs

    def _try_variants_of(self, key: str) -> Iterator[None]:
        op, space, parts = key.partition("@")[0], self.space, self._groups[key]
        if {op, key} & space.stock.variants.keys():
            return
        written_as = {_UNNAMED: space.with_variants(self.best, {})}
        for name, variant in space.variants.get(op, {}).items():
            if any(fits(variant, part.case.graph, part.case.graph.nodes[0]) for part in parts):
                written_as[f"{key}={name}"] = space.with_variants(self.best, {op: name})
        now = self.best.variants.get(key)
        holder = written_as.pop(f"{key}={now}" if now else _UNNAMED)
        if found := (yield from self._checked_winner(parts, holder, written_as)):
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
        found = yield from self._checked_winner(self._wholes, self.best, rivals)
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
        contest = yield from self._contest(parts, self.best, self._unfailed(rivals))
        return [s for s in settings if rivals[written(s)].id == contest.winner]

    def _unfailed(self, rivals: Mapping[str, Target]) -> dict[str, Target]:
        return {k: rival for k, rival in rivals.items() if k == _UNNAMED or k not in self._failed}

    def _checked_winner(
        self, parts: Sequence[_Part], holder: Target, rivals: Mapping[str, Target]
    ) -> Generator[None, None, tuple[Target, Contest] | None]:
        """`rivals` are by their settings."""
        rivals = self._unfailed(rivals)
        while rivals:
            contest = yield from self._contest(parts, holder, rivals)
            label = next((k for k, rival in rivals.items() if rival.id == contest.winner), None)
            if label is None:
                break
            self._dropped[label] = "it was faster, but the time ran out before it was checked"
            if not (failed := (yield from self._check(parts, rivals[label]))):
                self._dropped[label] = "a later change did better without it"
                return rivals[label], contest
            self._failed[label] = _reason(failed.status, failed.message)
            del rivals[label]
            rivals = {
                label: rival
                for label, rival in rivals.items()
                if label not in self._failed and contest.ratio(rival.id) < 1
            }
        return None

    def _contest(
        self, parts: Sequence[_Part], holder: Target, rivals: Mapping[str, Target]
    ) -> Generator[None, None, Contest]:
        if not rivals:
            return Contest(holder.id)
        labels, targets = {rival.id: k for k, rival in rivals.items()}, [holder, *rivals.values()]
        self._clock.tick(f"{self.space.stock.id}: starting candidates")
        failures = {name: _reason(f.status, str(f)) for name, f in self._start(targets).items()}
        contest = Contest(holder.id, running=[t.id for t in targets if t.id not in failures])
        cases = [measurement(part.case, part.name, targets) for part in parts]

        def weighed(seconds: Sequence[float]) -> float:
            return sum(part.weight * taken for part, taken in zip(parts, seconds, strict=True))

        def drop_failed() -> None:
            """At once, or one that hangs would hang on every case."""
            for m in cases:
                for name, record in m.records.items():
                    if record.status != "ok":
                        failures[name] = _reason(record.status, record.message)
            for m in cases:
                m.records = {n: m.records[n] for n in contest.running if n not in failures}

        def before_case(name: str) -> None:
            self._clock.tick(f"{self.space.stock.id}: {len(contest.running)} candidates on {name}")
            drop_failed()

        try:
            rough = []
            for m in cases:
                before_case(m.name)
                rough.append(self._trials.glance(m))
                yield
            drop_failed()
            contest.screen(
                {name: weighed([one[name] for one in rough]) for name in cases[0].records}
            )
            while contest.running:
                drop_failed()
                self._trials.take_round(cases, before_case, check=False)
                drop_failed()
                times = {
                    n: [median(m.records[n].samples[-1]) for m in cases] for n in cases[0].records
                }
                contest.add_round({name: weighed(own) for name, own in times.items()})
                yield
        finally:
            for name, label in labels.items():
                if name in failures:
                    self._failed[label] = failures[name]
                elif not (name in contest.running and label in self._dropped):
                    self._dropped[label] = _loss(contest, name)
        return contest

    def _check(
        self, parts: Sequence[_Part], target: Target
    ) -> Generator[None, None, Record | None]:
        """The record of the first case that fails."""
        checker, cases = self._new_checker([self._trials.clients[target.id]]), dict[str, Case]()
        for part in parts:
            case = part.case.on_target(target.id, target.dtype)
            cases |= {layer.key: layer for _, layer in layers_of(case)} | {case.key: case}
        for number, case in enumerate(cases.values(), 1):
            text = f"{self.space.stock.id}: checking a candidate, {number} of {len(cases)}"
            self._clock.tick(text, checking=True)
            if checker.has_passed(target, case):
                continue
            checker.untimed([side := Side(target, Record(), case)])
            if side.record.status != "ok":
                return side.record
            yield
        return None

    def _start(self, targets: Sequence[Target]) -> dict[str, Failure]:
        """The first is the holder."""
        self._release()
        self._mine.update(target.id for target in targets)
        # One candidate that hangs must leave time for the others.
        half = (self._clock.search_ends - monotonic()) / 2
        limit = max(half, _LEAST_LIMIT_SECONDS, _CALLS_IN_A_LIMIT * self._longest_call)
        failures = self._trials.start(targets, round(limit))
        self._trials.lift_limit(targets[0])
        return failures

    def _release(self) -> None:
        self._trials.release(sorted(self._mine))
        self._mine.clear()


def _reason(status: str, message: str | None) -> str:
    if status == "timeout":
        return f"timeout: {(message or '').partition(';')[0]}; a larger --budget gives it longer"
    return f"{status}: {message}"


def _loss(contest: Contest, name: str) -> str:
    """Without a figure, as its times were not checked."""
    if name in contest.running or contest.holder not in contest.rough:
        return _NO_TIME if contest.running else "the target itself fails here"
    if contest.winner and contest.ratio(name) < 1 - MARGIN:
        return "another candidate was faster"
    return "slower" if contest.ratio(name) > 1 + MARGIN else "no clear gain"
