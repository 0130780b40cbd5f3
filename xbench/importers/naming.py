"""Nest an import's layers into groups under the source's names, and connect them by name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xbench.importers.views import DraftLayer
from xbench.spec.expansion import RESERVED_NAMES
from xbench.spec.models import as_name

_MAX_NAME_LENGTH = 60
_MAX_DEPTH = 20


@dataclass(eq=False)
class _Entry:
    """A named node of the tree: a layer, or a group with children."""

    name: str
    layer: DraftLayer | None = None
    children: list["_Entry"] = field(default_factory=list)

    def layers(self) -> Iterator[DraftLayer]:
        if self.layer:
            yield self.layer
        for child in self.children:
            yield from child.layers()


class _ShadowedName(Exception):
    """Every name for this top-level entry is shadowed by a nearer one, so it must be renamed."""

    def __init__(self, entry: _Entry) -> None:
        self.entry = entry


def clean(name: str) -> str:
    """Return a form of the name that a suite accepts, and that cannot be read as a path."""
    printable = "".join(c if c.isprintable() else "_" for c in name.replace("/", "_"))
    return as_name(printable.strip()[:_MAX_NAME_LENGTH].strip() or "_")


class NameTree:
    """An import's layers, nested in groups as in the source, with a unique path for each."""

    def __init__(self, inputs: Sequence[DraftLayer], layers: Sequence[DraftLayer]) -> None:
        self._root = _Entry("")
        for layer in layers:
            _insert(self._root, layer)
        self._inputs = [_Entry(clean(draft.name or "x"), draft) for draft in inputs]
        _make_names_unique(self._root, self._inputs)
        own_name = self._inputs[0].name
        if len(inputs) == 1:
            self._inputs[0].name = "input"
        while True:
            self._trails = dict(
                _trails(_Entry("", children=[*self._inputs, *self._root.children]), ())
            )
            self._defined = {entry.name for entry in self._inputs}
            try:
                self.entries = self._wired(self._root, (), inputs[0])
                break
            except _ShadowedName as shadowed:
                taken = {entry.name for entry in (*self._inputs, *self._root.children)}
                name = own_name if shadowed.entry.name == "input" else shadowed.entry.name
                while name in taken:
                    name += "_"
                shadowed.entry.name = name

    def path(self, layer: DraftLayer) -> str:
        return _path(self._trails[layer])

    def _wired(self, group: _Entry, trail: tuple[_Entry, ...], given: DraftLayer) -> list[Any]:
        """Return a group's `layers` list, with each draft layer in place of its attributes."""
        entries, previous = [], given
        for child in group.children:
            inside = list(child.layers())
            keys: dict[str, Any] = {"name": child.name}
            sources = list(child.layer.inputs) if child.layer else _group_input(inside, previous)
            if sources and sources != [previous]:
                keys["inputs"] = [
                    "input"
                    if source is given and (trail or self._has_default_input)
                    else self._reference(source, trail)
                    for source in sources
                ]
            if child.layer and child.layer.share:
                keys["share"] = self._reference(child.layer.share, trail, exact=True)
            if child.layer:
                keys["layer"] = child.layer
            else:
                keys["layers"] = self._wired(child, (*trail, child), sources[0])
            self._defined.add(_path((*trail, child)))
            entries.append(keys)
            previous = inside[-1]
        return entries

    @property
    def _has_default_input(self) -> bool:
        """Whether the suite has one input, under the default name `input`."""
        return self._inputs[0].name == "input"

    def _reference(self, layer: DraftLayer, scope: tuple[_Entry, ...], exact: bool = False) -> str:
        """Return the shortest name that refers to the layer from within `scope`."""
        trail = self._trails[layer]
        shared = sum(a is b for a, b in zip(trail, scope, strict=False))
        # A group stands for its last layer.
        while not exact and len(trail) > shared + 1 and trail[-2].children[-1] is trail[-1]:
            trail = trail[:-1]
        for depth in range(shared, -1, -1):
            name = _path(trail[depth:])
            nearer = (f"{_path(scope[:n])}/{name}" for n in range(depth + 1, len(scope) + 1))
            if name != "input" and self._defined.isdisjoint(nearer):
                return name
        raise _ShadowedName(trail[0])


def _path(trail: Sequence[_Entry]) -> str:
    return "/".join(entry.name for entry in trail)


def _insert(root: _Entry, layer: DraftLayer) -> None:
    """Add a layer under its scope's groups.

    A group holds one unbroken run of layers, so a module that is called again gets a new group.
    """
    group = root
    for name in map(clean, layer.scope[:_MAX_DEPTH]):
        if not group.children or group.children[-1].layer or group.children[-1].name != name:
            group.children.append(_Entry(name))
        group = group.children[-1]
    group.children.append(_Entry(clean(layer.name or layer.op), layer))


def _make_names_unique(group: _Entry, beside: Sequence[_Entry] = ()) -> None:
    """Make the names unique within each group, and collapse groups of one unnamed layer."""
    # Groups keep their names first, since those names come from the source.
    named_first = sorted(group.children, key=lambda entry: entry.layer is not None)
    taken = set(RESERVED_NAMES)
    for entry in (*named_first, *beside):
        stem, number = entry.name, 1
        while entry.name in taken:
            number += 1
            entry.name = f"{stem}_{number}"
        taken.add(entry.name)
        only = entry.children[0].layer if len(entry.children) == 1 else None
        if only and not only.name:
            entry.layer, entry.children = only, []
        _make_names_unique(entry)


def _trails(
    group: _Entry, trail: tuple[_Entry, ...]
) -> Iterator[tuple[DraftLayer, tuple[_Entry, ...]]]:
    """Yield each layer with the chain of entries that leads to it."""
    for child in group.children:
        if child.layer:
            yield child.layer, (*trail, child)
        yield from _trails(child, (*trail, child))


def _group_input(inside: Sequence[DraftLayer], previous: DraftLayer) -> list[DraftLayer]:
    """Choose a group's input: the previous layer, unless the group reads only other layers."""
    members = set(inside)
    outside = [source for layer in inside for source in layer.inputs if source not in members]
    return [previous] if previous in outside or not outside else outside[:1]
