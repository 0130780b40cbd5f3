"""Which of a contender's weights is which of the baseline's: by name, and else by shape, in the
order in which their modules are called. Only the proof can confirm a match."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain, repeat

from xbench.plugin.model import ModelWeight, ModulePath
from xbench.workloads.code.trial import Link, Match, ModuleCall, Rows, Weights
from xbench.workloads.code.weights.values import matrix_shape, role_of

TRANSPOSED = ".T"
_LEADING = ("matrix", "other")
# These are never matched by their shapes alone.
_UNTRAINED = ("frozen", "buffer")


@dataclass(eq=False)
class _Unit:
    """A weight, or one gate of it. Several rows are biases that are added."""

    rows: list[Rows]
    role: str
    name: str
    shape: tuple[int, int]
    # The matrix or raw weight before it, which a vector follows wherever that is matched.
    anchor: "_Unit | None" = None
    partners: list["_Unit"] = field(default_factory=list)


@dataclass(frozen=True)
class Hints:
    """What the user, or a failed proof, says about a contender's weights."""

    # From its names, or their beginnings, to the baseline's.
    names: Mapping[str, str] = field(default_factory=dict)
    trust_names: bool = True
    swapped: tuple[tuple[str, str], ...] = ()
    transposed: frozenset[str] = frozenset()
    regrouped: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class WeightSet:
    weights: Weights
    calls: Sequence[ModuleCall]


def owner(path: ModulePath, calls: Sequence[ModuleCall]) -> int:
    """The first call of that module, or of the nearest around it that is called."""
    numbered = reversed(list(enumerate(calls)))
    first = {one: index for index, call in numbered for one in (*call.hidden, call.path)}
    return next(first[path[:n]] for n in range(len(path), -1, -1) if path[:n] in first)


def _plain(name: str) -> str:
    return ".".join(re.findall(r"[a-z]+|\d+", name.lower().replace("_orig_mod", "")))


def _renamed(name: str, names: Mapping[str, str]) -> str:
    for own in sorted(names, key=len, reverse=True):
        if f"{name}.".startswith(f"{own}."):
            return names[own].removesuffix(TRANSPOSED) + name[len(own) :]
    return name


def _is_named(name: str, names: Mapping[str, str]) -> bool:
    return any(f"{name}.".startswith(f"{own}.") for own in names)


def _units(side: WeightSet, names: Mapping[str, str]) -> list[_Unit]:
    found: dict[Hashable, tuple[tuple[int, ...], _Unit]] = {}
    weights = side.weights.described.values()
    with_matrix = {weight.module for weight in weights if len(weight.shape) > 1}
    modules = list(dict.fromkeys(weight.module for weight in weights))
    hidden = [path for call in side.calls for path in call.hidden]
    called = {
        path: (owner(path, side.calls), [*hidden, path].index(path), len(path), number)
        for number, path in enumerate(modules)
    }
    for number, weight in enumerate(weights):
        role, (height, width) = role_of(weight).replace("table", "matrix"), matrix_shape(weight)
        role = "shift" if role == "bias" and weight.module not in with_matrix else role
        role = "frozen" if role == "other" and not weight.trainable else role
        role = "buffer" if weight.buffer else role
        size, renamed = height // (len(weight.places) or 1), _renamed(weight.name, names)
        for part, place in enumerate(weight.places or (-1,)):
            rows = Rows(weight=weight.name, start=part * size, stop=(part + 1) * size)
            key = (weight.module, role, place) if weight.places else weight.name
            module = _renamed(".".join(weight.module), names)
            module = module if weight.places else renamed.rpartition(".")[0]
            name = _plain(renamed) if role in ("other", *_UNTRAINED) else f"{_plain(module)} {role}"
            order = (*called[weight.module], place, role not in _LEADING, number)
            unit = _Unit([], role, f"{name} {place}", (size, width))
            found.setdefault(key, (order, unit))[1].rows.append(rows)
    return [unit for _, unit in sorted(found.values(), key=lambda entry: entry[0])]


def _by_anchor(units: list[_Unit]) -> list[list[_Unit]]:
    """Each matrix, with the vectors that follow it."""
    groups: list[list[_Unit]] = []
    for unit in units:
        if groups and unit.shape[1] == 1:
            unit.anchor = groups[-1][0] if groups[-1][0].shape[1] > 1 else None
            groups[-1].append(unit)
        else:
            groups.append([unit])
    return groups


class _Matcher:
    def __init__(self, baseline: WeightSet, own: WeightSet, hints: Hints) -> None:
        self._hints, self.links = hints, list[Link]()
        self.theirs, self.ours = dict(baseline.weights.described), dict(own.weights.described)
        self._sources = [unit for group in _by_anchor(_units(baseline, {})) for unit in group]
        groups = _by_anchor(_units(own, hints.names))
        for pair in hints.swapped:
            a, b = map([group[0].rows[0].weight for group in groups].index, pair)
            groups[a], groups[b] = groups[b], groups[a]
        self._targets = [unit for group in groups for unit in group]

    def run(self) -> None:
        self._by_name()
        for ours, theirs in self._groups(lambda unit: unit.role if unit.shape[1] > 1 else None):
            self._in_order(ours, theirs)
        self._loosely(lambda unit: 0 if max(self._weight(unit).shape[1:], default=0) else None)
        for key in (lambda u: (u.role, self._rank(u)), lambda u: u.role):
            for ours, theirs in self._groups(key):
                self._in_order(ours, theirs)
        self._loosely(self._rank)
        self._loosely(lambda unit: 0)

    def _weight(self, unit: _Unit) -> ModelWeight:
        return (self.ours if unit in self._own else self.theirs)[unit.rows[0].weight]

    @cached_property
    def _own(self) -> set[_Unit]:
        return set(self._targets)

    def _rank(self, unit: _Unit) -> int:
        """Equal for vectors that follow matched matrices."""
        anchor = unit.anchor
        if not anchor or not anchor.partners:
            return -1
        source = anchor.partners[0] if anchor in self._own else anchor
        return id(source.partners[0].partners[0])

    def _groups(
        self, key: Callable[[_Unit], Hashable | None]
    ) -> list[tuple[list[_Unit], list[_Unit]]]:
        groups: dict[Hashable, tuple[list[_Unit], list[_Unit]]] = defaultdict(lambda: ([], []))
        for side, units in enumerate((self._targets, self._sources)):
            for unit in units:
                if not unit.partners and unit.role not in _UNTRAINED and key(unit) is not None:
                    groups[key(unit)][side].append(unit)
        return list(groups.values())

    def _by_name(self) -> None:
        named, hints = {unit.name: unit for unit in self._sources}, self._hints
        by_weight = {unit.rows[0].weight: unit for unit in self._sources}
        chosen = [u for u in self._targets if _is_named(u.rows[0].weight, hints.names)]
        # Each side keeps its own masks and tables, unless the user pairs one by its full name.
        chosen = [u for u in chosen if u.role != "buffer" or u.rows[0].weight in hints.names]
        learned = [unit for unit in self._targets if unit.role != "buffer"]
        for unit in [*chosen, *(learned if hints.trust_names else ())]:
            source = named.get(unit.name) or by_weight.get(
                _renamed(unit.rows[0].weight, hints.names)
            )
            if source and source.role == "buffer" and unit not in chosen:
                continue
            if source and not (source.partners or unit.partners) and self._fitted(unit, source):
                self._link([unit], [source], by_name=True)

    def _in_order(self, ours: list[_Unit], theirs: list[_Unit]) -> None:
        counts = Counter(unit.shape for unit in ours), Counter(unit.shape for unit in theirs)
        for shape in [shape for shape, count in counts[0].items() if counts[1][shape] == count]:
            alike = ([u for u in units if u.shape == shape] for units in (ours, theirs))
            for unit, source in zip(*alike, strict=True):
                self._link([unit], [source])
        # One side may fuse what the other keeps apart, such as query, key and value.
        for source in theirs:
            free = [
                [u for u in us if not u.partners and u.shape[1] == source.shape[1]]
                for us in (ours, theirs)
            ]
            if source.partners or not free[0]:
                continue
            later = free[1][free[1].index(source) :]
            exact = [unit for unit in free[0] if unit.shape == source.shape]
            if parts := _adding_up(free[0], source):
                self._link(parts, [source])
            elif parts := _adding_up(later, free[0][0]):
                self._link(free[0][:1], parts)
            elif exact:
                self._link(exact[:1], [source])

    def _loosely(self, key: Callable[[_Unit], Hashable | None]) -> None:
        """A raw weight may stand for one of any role."""
        for ours, theirs in self._groups(key):
            for source in theirs:
                free = (u for u in ours if not u.partners and "other" in (u.role, source.role))
                if unit := next((u for u in free if self._fitted(u, source)), None):
                    self._link([unit], [source])

    def _fitted(self, unit: _Unit, source: _Unit) -> bool:
        """Whether they can have one shape. It settles how a raw weight's axes lie."""
        ours, theirs = self._weight(unit), self._weight(source)
        if "other" not in (ours.role, theirs.role) or ours.places or theirs.places:
            return unit.shape == source.shape
        for mine in _layouts(ours, theirs):
            for other in _layouts(theirs, ours):
                if matrix_shape(mine) == matrix_shape(other):
                    for one, weight, table in (
                        (unit, mine, self.ours),
                        (source, other, self.theirs),
                    ):
                        table[weight.name], one.shape = weight, matrix_shape(weight)
                        one.rows = [Rows(weight=weight.name, start=0, stop=one.shape[0])]
                    return True
        return False

    def _link(self, ours: list[_Unit], theirs: list[_Unit], by_name: bool = False) -> None:
        for unit in ours:
            unit.partners = theirs
        for source in theirs:
            source.partners = ours
        for unit, start in _offsets(ours):
            for source, first in _offsets(theirs):
                low, high = max(start, first), min(start + unit.shape[0], first + source.shape[0])
                own = [_part(rows, low - start, high - start) for rows in unit.rows]
                sources = [_part(rows, low - first, high - first) for rows in source.rows]
                given = [[rows] for rows in sources] if len(own) == len(sources) else [sources]
                for rows, summed in zip(own, chain(given, repeat([])), strict=False):
                    outer = self._hints.regrouped.get(rows.weight, 0)
                    self.links.append(
                        Link(own=rows, sources=summed, regrouped=outer, by_name=by_name)
                    )


def _offsets(units: Sequence[_Unit]) -> Iterator[tuple[_Unit, int]]:
    return zip(units, accumulate((unit.shape[0] for unit in units), initial=0), strict=False)


def _part(rows: Rows, start: int, stop: int) -> Rows:
    return Rows(weight=rows.weight, start=rows.start + start, stop=rows.start + stop)


def _adding_up(units: Sequence[_Unit], whole: _Unit) -> list[_Unit]:
    totals = list(accumulate(unit.shape[0] for unit in units))
    return list(units[: totals.index(whole.shape[0]) + 1]) if whole.shape[0] in totals else []


def _layouts(weight: ModelWeight, other: ModelWeight) -> Iterator[ModelWeight]:
    """The likelier first. Against a layer's matrix, a raw one is mostly used as `x @ w`."""
    rank = len(weight.shape)
    if weight.role != "other" or rank < 2:
        yield weight
        return
    if other.role != "other" and (weight.name, weight.shape) == (other.name, other.shape):
        yield replace(weight, axes=other.axes, output_axes=other.output_axes, flipped=other.flipped)
    ones = next((axis for axis, size in enumerate(weight.shape) if size > 1), 0)
    as_it_lies = replace(weight, output_axes=ones + 1)
    turned = replace(weight, axes=(rank - 1, rank - 2, *range(rank - 2)))
    yield from (turned, as_it_lies) if other.role == "matrix" else (as_it_lies, turned)


def is_square(weight: ModelWeight) -> bool:
    return len(weight.shape) == 2 and weight.shape[0] == weight.shape[1] > 1


def match(baseline: WeightSet, own: WeightSet, hints: Hints) -> Match:
    matcher = _Matcher(baseline, own, hints)
    matcher.run()
    marked = [name for name, theirs in hints.names.items() if theirs.endswith(TRANSPOSED)]
    for name, weight in matcher.ours.items():
        by_user = any(f"{name}.".startswith(f"{start}.") for start in marked)
        if is_square(weight) and by_user != (name in hints.transposed):
            matcher.ours[name] = replace(weight, axes=(weight.axes or (0, 1))[::-1])
    return Match(
        own=Weights(described=matcher.ours, files=own.weights.files),
        baseline=Weights(described=matcher.theirs, files=baseline.weights.files),
        links=matcher.links,
    )


def with_itself(weights: Weights) -> Match:
    whole = [Rows(weight=n, start=0, stop=matrix_shape(w)[0]) for n, w in weights.described.items()]
    links = [Link(own=rows, sources=[rows], by_name=True) for rows in whole]
    return Match(own=weights, baseline=weights, links=links)


def left_over(found: Match) -> tuple[list[ModelWeight], list[ModelWeight]]:
    """The trainable weights without a partner: the baseline's, and the contender's."""
    theirs = {rows.weight for link in found.links for rows in link.sources}
    ours = {link.own.weight for link in found.links}
    return (
        [w for w in found.baseline.described.values() if w.trainable and w.name not in theirs],
        [w for w in found.own.described.values() if w.trainable and w.name not in ours],
    )
