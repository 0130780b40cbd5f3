"""A class with only the members that a script calls."""

import ast
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from xbench.tools.repro.linker import Linker
from xbench.tools.repro.modules import statements_by_name
from xbench.tools.repro.scopes import NotPortable, Renamer, bound_names
from xbench.tools.repro.trimming import trimmed, unannotated

_PLAIN = (bool, int, str, type(None))


def settled_attributes(instance: object) -> dict[str, Any]:
    """The plain values that `__init__` gives an instance and nothing changes, as `self.name`."""
    in_init: Counter[str] = Counter()
    anywhere: Counter[str] = Counter()
    for owner in type(instance).__mro__[:-1]:
        for member in _definition(owner).body:
            stored = [
                node.attr
                for node in ast.walk(member)
                if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
            ]
            anywhere.update(stored)
            in_init.update(stored if "__init__" in bound_names([member]) else ())
    return {
        f"self.{name}": value
        for name, value in vars(instance).items()
        if isinstance(value, _PLAIN) and in_init[name] == anywhere[name] == 1
    }


def class_source(
    cls: type, wanted: Iterable[str], known: Mapping[str, Any], linker: Linker
) -> tuple[str, str]:
    """Its name in the script, and its source. Bases are merged in, unless `super` is used."""
    owners = cls.__mro__[:-1]
    members = _needed(owners, wanted, known)
    uses_super = any(
        isinstance(node, ast.Name) and node.id == "super"
        for found in members
        for statement in found.values()
        for node in ast.walk(statement)
    )
    bodies = []
    for owner, found in zip(owners, members, strict=True):
        renamer = Renamer(sys.modules[owner.__module__], linker)
        bodies.append(renamer.members([found[index] for index in sorted(found)]))
    layers = list(zip(owners, bodies, strict=True))
    if not uses_super:
        layers = [(cls, [statement for body in bodies for statement in body])]
    texts: list[str] = []
    name = ""
    for owner, body in reversed(layers):
        bases = f"({name})" if name else ""
        name = linker.fresh(owner.__name__)
        mark = f"@{linker.require('from dataclasses import dataclass')}\n" * is_dataclass(owner)
        node = ast.parse(f"{mark}class {name}{bases}: pass").body[0]
        assert isinstance(node, ast.ClassDef)
        node.body = body or node.body
        texts.append(ast.unparse(ast.fix_missing_locations(node)).replace(":\n\n", ":\n", 1))
    return name, "\n\n\n".join(texts)


def _needed(
    owners: tuple[type, ...], wanted: Iterable[str], known: Mapping[str, Any]
) -> list[dict[int, ast.stmt]]:
    """For each class, its members that are needed, by their position."""
    bodies = [_definition(owner).body for owner in owners]
    found: list[dict[int, ast.stmt]] = [{} for _ in owners]
    every = {name for body in bodies for name in bound_names(body)}
    fields = getattr(owners[0], "__dataclass_fields__", ())
    # A name, and the class at which the search for it starts.
    pending = [(name, 0) for name in ("__init__", *wanted)]
    while pending:
        name, start = pending.pop()
        level = next((i for i in range(start, len(owners)) if name in bound_names(bodies[i])), None)
        for index, member in enumerate(bodies[level] if level is not None else ()):
            if level is not None and name in bound_names([member]) and index not in found[level]:
                kept = trimmed(member if name in fields else unannotated(member), known)
                found[level][index] = kept
                pending += _uses(kept, level, every)
    return found


def _uses(member: ast.stmt, level: int, every: set[str]) -> Iterator[tuple[str, int]]:
    selves = 0
    for node in ast.walk(member):
        if isinstance(node, ast.Attribute):
            holder = ast.unparse(node.value)
            selves -= holder == "self"
            if holder in ("self", "cls", "type(self)"):
                yield node.attr, 0
            elif holder == "super()":
                yield node.attr, level + 1
        elif isinstance(node, ast.Name):
            selves += node.id == "self"
            if not isinstance(member, ast.FunctionDef):  # as in `train = step`
                yield node.id, level
    if selves:  # it is handed to other code, which may call anything
        yield from ((name, 0) for name in every - {"kernels"})


def _definition(cls: type) -> ast.ClassDef:
    for statement in statements_by_name(sys.modules[cls.__module__]).get(cls.__qualname__, ()):
        if isinstance(statement, ast.ClassDef):
            return statement
    raise NotPortable(f"the class {cls.__qualname__} is not defined at the top of its file")
