"""The tree of a model's modules, and where in it a call belongs."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from xbench.plugin.profiling import Probe


@dataclass(eq=False)
class ModuleNode:
    """A module under one parent. A shared module has several, so that every level adds up."""

    module: Any
    name: str
    path: str
    # The ids of the modules from the model down to this one.
    lineage: tuple[int, ...]
    # By the id of the child's module.
    children: dict[int, "ModuleNode"] = field(default_factory=dict)
    calls: int = 0
    # Of the first tensor that its first call returned.
    shape: list[int] | None = None
    # Seconds apart from the children's.
    forward: float = 0.0
    backward: float = 0.0

    def walk(self) -> Iterator["ModuleNode"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


class ModuleTree:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.root = ModuleNode(probe.model, type(probe.model).__name__, "", (id(probe.model),))
        # By the id of a module, its first place.
        self._homes = {id(probe.model): self.root}
        self._paths = {""}
        self._found: dict[tuple[ModuleNode, int], ModuleNode] = {}
        self._grow(self.root)

    def place(self, module: Any, caller: ModuleNode | None) -> ModuleNode | None:
        """Where a call of `module` by `caller` counts; None if it is no part of the model."""
        if caller is None and id(module) not in self._homes:
            return None
        key = (caller or self.root, id(module))
        if key not in self._found:
            place = self._locate(module, key[0])
            if place is None:
                return None
            self._found[key] = place
        return self._found[key]

    def _locate(self, module: Any, caller: ModuleNode) -> ModuleNode | None:
        if id(module) not in self._homes:
            # Some modules make their children in their first call.
            self._grow(caller)
        if id(module) not in self._homes:
            return None
        waiting = deque([caller])
        while waiting:
            place = waiting.popleft()
            if place.module is module:
                return place
            waiting.extend(place.children.values())
        # The caller borrowed the module, whose time is still a part of the caller's.
        home = self._homes[id(module)]
        place = self._add(caller, f"({home.path or home.name})", module)
        self._grow(place)
        return place

    def _grow(self, place: ModuleNode) -> None:
        for name, module in self._probe.children(place.module):
            if id(module) not in place.lineage:
                self._grow(place.children.get(id(module)) or self._add(place, name, module))

    def _add(self, parent: ModuleNode, name: str, module: Any) -> ModuleNode:
        prefix = parent.path and parent.path + self._probe.separator
        names = (name if number == 1 else f"{name}#{number}" for number in count(1))
        unique = next(name for name in names if prefix + name not in self._paths)
        place = ModuleNode(module, unique, prefix + unique, (*parent.lineage, id(module)))
        parent.children[id(module)] = place
        self._paths.add(place.path)
        self._homes.setdefault(id(module), place)
        return place
