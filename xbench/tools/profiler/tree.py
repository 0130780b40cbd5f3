"""The tree of a model's modules, in which the profiler finds the node for each call."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from xbench.plugin.profiling import Probe


@dataclass(eq=False)
class ModuleNode:
    """One module under one parent, with the calls and times counted there.

    A shared module has a node under each parent, so that the times at every level add up.
    """

    module: Any
    name: str
    path: str
    # The ids of the modules from the model down to this one.
    lineage: tuple[int, ...]
    # The children are keyed by the id of their module.
    children: dict[int, "ModuleNode"] = field(default_factory=dict)
    calls: int = 0
    # The shape of the first tensor that the module's first call returned.
    shape: list[int] | None = None
    # The module's own seconds, without those of its children.
    forward: float = 0.0
    backward: float = 0.0

    def walk(self) -> Iterator["ModuleNode"]:
        """Yield this node and all nodes below it, each ahead of its children."""
        yield self
        for child in self.children.values():
            yield from child.walk()


class ModuleTree:
    """The modules of a profiled model as a tree of nodes, which grows as calls reveal more."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.root = ModuleNode(probe.model, type(probe.model).__name__, "", (id(probe.model),))
        # The first node of each module, by the module's id.
        self._first_nodes = {id(probe.model): self.root}
        self._paths = {""}
        self._found: dict[tuple[ModuleNode, int], ModuleNode] = {}
        self._add_children(self.root)

    def node_for(self, module: Any, caller: ModuleNode | None) -> ModuleNode | None:
        """Return the node that counts a call of `module` by `caller`, or None if the module is not
        part of the model."""
        if caller is None and id(module) not in self._first_nodes:
            return None
        key = (caller or self.root, id(module))
        if key not in self._found:
            node = self._locate(module, key[0])
            if node is None:
                return None
            self._found[key] = node
        return self._found[key]

    def _locate(self, module: Any, caller: ModuleNode) -> ModuleNode | None:
        """Return the module's nearest node at or under `caller`, adding one if the module is held
        elsewhere in the model."""
        if id(module) not in self._first_nodes:
            # Some modules make their children in their first call.
            self._add_children(caller)
        if id(module) not in self._first_nodes:
            return None
        waiting = deque([caller])
        while waiting:
            node = waiting.popleft()
            if node.module is module:
                return node
            waiting.extend(node.children.values())
        # The caller does not hold the module, but the module's time is still part of the caller's.
        first = self._first_nodes[id(module)]
        node = self._add(caller, f"({first.path or first.name})", module)
        self._add_children(node)
        return node

    def _add_children(self, node: ModuleNode) -> None:
        """Add a node for each module below `node` that has none there yet, skipping cycles."""
        for name, module in self._probe.children(node.module):
            if id(module) not in node.lineage:
                self._add_children(node.children.get(id(module)) or self._add(node, name, module))

    def _add(self, parent: ModuleNode, name: str, module: Any) -> ModuleNode:
        """Add and return a node under `parent`. A name that is taken gets a number, as in
        `conv#2`."""
        prefix = parent.path and parent.path + self._probe.separator
        names = (name if number == 1 else f"{name}#{number}" for number in count(1))
        unique = next(name for name in names if prefix + name not in self._paths)
        node = ModuleNode(module, unique, prefix + unique, (*parent.lineage, id(module)))
        parent.children[id(module)] = node
        self._paths.add(node.path)
        self._first_nodes.setdefault(id(module), node)
        return node
