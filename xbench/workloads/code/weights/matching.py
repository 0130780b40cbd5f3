"""Pair a contender's weights with the baseline's.

Weights pair by name, and otherwise by shape, in the order in which their modules are called. A
match is a guess, which only comparing the outputs can confirm.
"""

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
    """The smallest thing that is matched: a whole weight, or one gate of a fused weight. A unit has
    several `rows` if it stands for biases that are added together."""

    rows: list[Rows]
    role: str
    name: str
    shape: tuple[int, int]
    # The matrix or raw weight before it, which a vector follows wherever that is matched.
    anchor: "_Unit | None" = None
    partners: list["_Unit"] = field(default_factory=list)


@dataclass(frozen=True)
class MatchHints:
    """Guidance for matching a contender's weights, from --match or from retries after a failed
    check."""

    # This maps the contender's names, or their prefixes, to the baseline's.
    names: Mapping[str, str] = field(default_factory=dict)
    trust_names: bool = True
    swapped: tuple[tuple[str, str], ...] = ()
    transposed: frozenset[str] = frozenset()
    regrouped: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class WeightSet:
    """One model's weights, and the calls of its modules, which give the weights an order."""

    weights: Weights
    calls: Sequence[ModuleCall]


def owner(path: ModulePath, calls: Sequence[ModuleCall]) -> int:
    """Return the index of the first call of the module at `path`. If that module is never called,
    use the nearest enclosing module that is."""
    numbered = reversed(list(enumerate(calls)))
    first = {one: index for index, call in numbered for one in (*call.hidden, call.path)}
    return next(first[path[:n]] for n in range(len(path), -1, -1) if path[:n] in first)


def _normalized(name: str) -> str:
    """Normalize a name to lower-case words and numbers joined by dots, without torch.compile's
    prefix."""
    return ".".join(re.findall(r"[a-z]+|\d+", name.lower().replace("_orig_mod", "")))


def _renamed(name: str, names: Mapping[str, str]) -> str:
    """Replace the longest prefix of a dotted name that --match pairs by the baseline's name for
    it."""
    for own in sorted(names, key=len, reverse=True):
        if f"{name}.".startswith(f"{own}."):
            return names[own].removesuffix(TRANSPOSED) + name[len(own) :]
    return name


def _is_named(name: str, names: Mapping[str, str]) -> bool:
    """Return whether --match names this weight, or a module that holds it."""
    return any(f"{name}.".startswith(f"{own}.") for own in names)


def _units(side: WeightSet, names: Mapping[str, str]) -> list[_Unit]:
    """Split a model's weights into units to match, in the order in which their modules are
    called."""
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
        role = role_of(weight).replace("table", "matrix")
        if weight.buffer:
            role = "buffer"
        elif role == "bias" and weight.module not in with_matrix:
            role = "shift"
        elif role == "other" and not weight.trainable:
            role = "frozen"
        height, width = matrix_shape(weight)
        size = height // (len(weight.places) or 1)
        renamed = _renamed(weight.name, names)
        for part, place in enumerate(weight.places or (-1,)):
            rows = Rows(weight=weight.name, start=part * size, stop=(part + 1) * size)
            key = (weight.module, role, place) if weight.places else weight.name
            module = _renamed(".".join(weight.module), names)
            module = module if weight.places else renamed.rpartition(".")[0]
            name = (
                _normalized(renamed)
                if role in ("other", *_UNTRAINED)
                else f"{_normalized(module)} {role}"
            )
            order = (*called[weight.module], place, role not in _LEADING, number)
            unit = _Unit([], role, f"{name} {place}", (size, width))
            found.setdefault(key, (order, unit))[1].rows.append(rows)
    return [unit for _, unit in sorted(found.values(), key=lambda entry: entry[0])]


def _by_anchor(units: list[_Unit]) -> list[list[_Unit]]:
    """Group each matrix with the vectors that follow it, and set it as those vectors' anchor."""
    groups: list[list[_Unit]] = []
    for unit in units:
        if groups and unit.shape[1] == 1:
            unit.anchor = groups[-1][0] if groups[-1][0].shape[1] > 1 else None
            groups[-1].append(unit)
        else:
            groups.append([unit])
    return groups


class _Matcher:
    """One attempt to pair a contender's weights (`ours`) with the baseline's (`theirs`)."""

    def __init__(self, baseline: WeightSet, own: WeightSet, hints: MatchHints) -> None:
        self._hints = hints
        self.links: list[Link] = []
        self.theirs = dict(baseline.weights.described)
        self.ours = dict(own.weights.described)
        self._sources = [unit for group in _by_anchor(_units(baseline, {})) for unit in group]
        groups = _by_anchor(_units(own, hints.names))
        for pair in hints.swapped:
            a, b = map([group[0].rows[0].weight for group in groups].index, pair)
            groups[a], groups[b] = groups[b], groups[a]
        self._targets = [unit for group in groups for unit in group]

    def run(self) -> None:
        """Fill `links` by pairing weights: first by name, then matrices by shape, then vectors."""
        self._match_by_name()
        for ours, theirs in self._groups(lambda unit: unit.role if unit.shape[1] > 1 else None):
            self._match_in_order(ours, theirs)
        self._match_raw_parameters(
            lambda unit: 0 if max(self._weight(unit).shape[1:], default=0) else None
        )
        for key in (lambda u: (u.role, self._anchor_key(u)), lambda u: u.role):
            for ours, theirs in self._groups(key):
                self._match_in_order(ours, theirs)
        self._match_raw_parameters(self._anchor_key)
        self._match_raw_parameters(lambda unit: 0)

    def _weight(self, unit: _Unit) -> ModelWeight:
        return (self.ours if unit in self._own else self.theirs)[unit.rows[0].weight]

    @cached_property
    def _own(self) -> set[_Unit]:
        return set(self._targets)

    def _anchor_key(self, unit: _Unit) -> int:
        """Return a key that is equal for vectors whose preceding matrices are matched to each
        other."""
        anchor = unit.anchor
        if not anchor or not anchor.partners:
            return -1
        source = anchor.partners[0] if anchor in self._own else anchor
        return id(source.partners[0].partners[0])

    def _groups(
        self, key: Callable[[_Unit], Hashable | None]
    ) -> list[tuple[list[_Unit], list[_Unit]]]:
        """Group the unmatched units by `key`, as pairs of the contender's and the baseline's. A
        unit whose key is None is left out, and so is any frozen weight or buffer."""
        groups: dict[Hashable, tuple[list[_Unit], list[_Unit]]] = defaultdict(lambda: ([], []))
        for side, units in enumerate((self._targets, self._sources)):
            for unit in units:
                if not unit.partners and unit.role not in _UNTRAINED and key(unit) is not None:
                    groups[key(unit)][side].append(unit)
        return list(groups.values())

    def _match_by_name(self) -> None:
        hints = self._hints
        named = {unit.name: unit for unit in self._sources}
        by_weight = {unit.rows[0].weight: unit for unit in self._sources}
        chosen = [u for u in self._targets if _is_named(u.rows[0].weight, hints.names)]
        # Each side keeps its own masks and tables, unless the user pairs one by its full name.
        chosen = [u for u in chosen if u.role != "buffer" or u.rows[0].weight in hints.names]
        learned = [unit for unit in self._targets if unit.role != "buffer"]
        candidates = [*chosen, *learned] if hints.trust_names else chosen
        for unit in candidates:
            source = named.get(unit.name) or by_weight.get(
                _renamed(unit.rows[0].weight, hints.names)
            )
            if source and source.role == "buffer" and unit not in chosen:
                continue
            if source and not (source.partners or unit.partners) and self._fit_shapes(unit, source):
                self._link([unit], [source], by_name=True)

    def _match_in_order(self, ours: list[_Unit], theirs: list[_Unit]) -> None:
        """Pair units of equal shape in order, and then fused units with their separate parts."""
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

    def _match_raw_parameters(self, key: Callable[[_Unit], Hashable | None]) -> None:
        """Pair raw parameters, which belong to no known kind of layer, with units of any role."""
        for ours, theirs in self._groups(key):
            for source in theirs:
                free = (u for u in ours if not u.partners and "other" in (u.role, source.role))
                if unit := next((u for u in free if self._fit_shapes(u, source)), None):
                    self._link([unit], [source])

    def _fit_shapes(self, unit: _Unit, source: _Unit) -> bool:
        """Return whether two units can have the same shape. If that takes a choice of a raw
        parameter's axes, record the choice."""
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
                        table[weight.name] = weight
                        one.shape = matrix_shape(weight)
                        one.rows = [Rows(weight=weight.name, start=0, stop=one.shape[0])]
                    return True
        return False

    def _link(self, ours: list[_Unit], theirs: list[_Unit], by_name: bool = False) -> None:
        """Record that the units `ours`, stacked, hold the same rows as the units `theirs`."""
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
    """Pair each unit with its first row when the units are stacked."""
    return zip(units, accumulate((unit.shape[0] for unit in units), initial=0), strict=False)


def _part(rows: Rows, start: int, stop: int) -> Rows:
    return Rows(weight=rows.weight, start=rows.start + start, stop=rows.start + stop)


def _adding_up(units: Sequence[_Unit], whole: _Unit) -> list[_Unit]:
    """Return the leading units whose rows add up to those of `whole`, or [] if none do."""
    totals = list(accumulate(unit.shape[0] for unit in units))
    return list(units[: totals.index(whole.shape[0]) + 1]) if whole.shape[0] in totals else []


def _layouts(weight: ModelWeight, other: ModelWeight) -> Iterator[ModelWeight]:
    """Yield the ways in which a weight's axes may lie, the likeliest first. A raw parameter that
    stands for a layer's matrix is mostly used as `x @ w`, and so is transposed."""
    rank = len(weight.shape)
    if weight.role != "other" or rank < 2:
        yield weight
        return
    if other.role != "other" and (weight.name, weight.shape) == (other.name, other.shape):
        yield replace(weight, axes=other.axes, output_axes=other.output_axes, flipped=other.flipped)
    ones = next((axis for axis, size in enumerate(weight.shape) if size > 1), 0)
    as_stored = replace(weight, output_axes=ones + 1)
    transposed = replace(weight, axes=(rank - 1, rank - 2, *range(rank - 2)))
    yield from (transposed, as_stored) if other.role == "matrix" else (as_stored, transposed)


def is_square(weight: ModelWeight) -> bool:
    return len(weight.shape) == 2 and weight.shape[0] == weight.shape[1] > 1


def match(baseline: WeightSet, own: WeightSet, hints: MatchHints) -> Match:
    """Pair a contender's weights with the baseline's, following the hints."""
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


def identity_match(weights: Weights) -> Match:
    """Return the match that links each weight to itself, as the baseline's weights are."""
    whole = [Rows(weight=n, start=0, stop=matrix_shape(w)[0]) for n, w in weights.described.items()]
    links = [Link(own=rows, sources=[rows], by_name=True) for rows in whole]
    return Match(own=weights, baseline=weights, links=links)


def unmatched_weights(found: Match) -> tuple[list[ModelWeight], list[ModelWeight]]:
    """Return the trainable weights that have no partner: the baseline's, and the contender's."""
    theirs = {rows.weight for link in found.links for rows in link.sources}
    ours = {link.own.weight for link in found.links}
    return (
        [w for w in found.baseline.described.values() if w.trainable and w.name not in theirs],
        [w for w in found.own.described.values() if w.trainable and w.name not in ours],
    )
