"""Nest the layers into groups under the source's names, and wire them by name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xbench.importers.views import Draft
from xbench.spec.expansion import RESERVED_NAMES
from xbench.spec.models import as_name

_LONGEST = 60
_DEEPEST = 20


@dataclass(eq=False)
class _Entry:
    name: str
    layer: Draft | None = None
    children: list["_Entry"] = field(default_factory=list)

    def layers(self) -> Iterator[Draft]:
        if self.layer:
            yield self.layer
        for child in self.children:
            yield from child.layers()


class _Hidden(Exception):
    """Every way to name this top-level entry finds something nearer first."""

    def __init__(self, entry: _Entry) -> None:
        self.entry = entry


def clean(name: str) -> str:
    """A name that a suite takes, and that cannot be read as a path."""
    printable = "".join(c if c.isprintable() else "_" for c in name.replace("/", "_"))
    return as_name(printable.strip()[:_LONGEST].strip() or "_")


class NameTree:
    def __init__(self, inputs: Sequence[Draft], layers: Sequence[Draft]) -> None:
        self._root = _Entry("")
        for layer in layers:
            _insert(self._root, layer)
        self._inputs = [_Entry(clean(draft.name or "x"), draft) for draft in inputs]
        _name_apart(self._root, self._inputs)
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
            except _Hidden as hidden:
                taken = {entry.name for entry in (*self._inputs, *self._root.children)}
                name = own_name if hidden.entry.name == "input" else hidden.entry.name
                while name in taken:
                    name += "_"
                hidden.entry.name = name

    def path(self, layer: Draft) -> str:
        return _path(self._trails[layer])

    def _wired(self, group: _Entry, trail: tuple[_Entry, ...], given: Draft) -> list[Any]:
        """The group's `layers`, with the drafts in place of their attributes."""
        entries, previous = [], given
        for child in group.children:
            inside = list(child.layers())
            keys: dict[str, Any] = {"name": child.name}
            sources = list(child.layer.inputs) if child.layer else _group_input(inside, previous)
            if sources and sources != [previous]:
                keys["inputs"] = [
                    "input"
                    if source is given and (trail or self._single)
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
    def _single(self) -> bool:
        return self._inputs[0].name == "input"

    def _reference(self, layer: Draft, scope: tuple[_Entry, ...], exact: bool = False) -> str:
        """The shortest name that finds the layer from within `scope`."""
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
        raise _Hidden(trail[0])


def _path(trail: Sequence[_Entry]) -> str:
    return "/".join(entry.name for entry in trail)


def _insert(root: _Entry, layer: Draft) -> None:
    """A group holds one unbroken run of layers, so a module that is called again is a new one."""
    group = root
    for name in map(clean, layer.scope[:_DEEPEST]):
        if not group.children or group.children[-1].layer or group.children[-1].name != name:
            group.children.append(_Entry(name))
        group = group.children[-1]
    group.children.append(_Entry(clean(layer.name or layer.op), layer))


def _name_apart(group: _Entry, beside: Sequence[_Entry] = ()) -> None:
    # The source's own names have the first claim.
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
        _name_apart(entry)


def _trails(group: _Entry, trail: tuple[_Entry, ...]) -> Iterator[tuple[Draft, tuple[_Entry, ...]]]:
    for child in group.children:
        if child.layer:
            yield child.layer, (*trail, child)
        yield from _trails(child, (*trail, child))


def _group_input(inside: Sequence[Draft], previous: Draft) -> list[Draft]:
    members = set(inside)
    outside = [source for layer in inside for source in layer.inputs if source not in members]
    return [previous] if previous in outside or not outside else outside[:1]
