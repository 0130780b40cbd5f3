"""Copy a class's source into a repro script, with only the members that the script needs."""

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
    """Return the plain attributes that `__init__` sets once and no other method assigns, keyed by
    their source text, `self.name`."""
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
            if "__init__" in bound_names([member]):
                in_init.update(stored)
    return {
        f"self.{name}": value
        for name, value in vars(instance).items()
        if isinstance(value, _PLAIN) and in_init[name] == anywhere[name] == 1
    }


def class_source(
    cls: type, wanted: Iterable[str], known: Mapping[str, Any], linker: Linker
) -> tuple[str, str]:
    """Return a class's name in the script, and its source with what the `wanted` members need.

    Branches that the `known` values rule out are removed. Base classes are merged into the class,
    unless a member uses `super`.
    """
    owners = cls.__mro__[:-1]
    members = _needed_members(owners, wanted, known)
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
        mark = ""
        if is_dataclass(owner):
            mark = f"@{linker.require('from dataclasses import dataclass')}\n"
        node = ast.parse(f"{mark}class {name}{bases}: pass").body[0]
        assert isinstance(node, ast.ClassDef)
        node.body = body or node.body
        texts.append(ast.unparse(ast.fix_missing_locations(node)).replace(":\n\n", ":\n", 1))
    return name, "\n\n\n".join(texts)


def _needed_members(
    owners: tuple[type, ...], wanted: Iterable[str], known: Mapping[str, Any]
) -> list[dict[int, ast.stmt]]:
    """Return, for each class in `owners`, the members that the script needs, by their position."""
    bodies = [_definition(owner).body for owner in owners]
    found: list[dict[int, ast.stmt]] = [{} for _ in owners]
    all_members = {name for body in bodies for name in bound_names(body)}
    fields = getattr(owners[0], "__dataclass_fields__", ())
    # Each entry is a member's name, and the index of the class at which its lookup starts.
    pending = [(name, 0) for name in ("__init__", *wanted)]
    while pending:
        name, start = pending.pop()
        level = next((i for i in range(start, len(owners)) if name in bound_names(bodies[i])), None)
        if level is None:
            continue
        for index, member in enumerate(bodies[level]):
            if name in bound_names([member]) and index not in found[level]:
                kept = trimmed(member if name in fields else unannotated(member), known)
                found[level][index] = kept
                pending += _uses(kept, level, all_members)
    return found


def _uses(member: ast.stmt, level: int, all_members: set[str]) -> Iterator[tuple[str, int]]:
    """Yield each name that a member may look up on its class, with the index of the class at which
    that lookup starts."""
    bare_self_uses = 0
    for node in ast.walk(member):
        if isinstance(node, ast.Attribute):
            holder = ast.unparse(node.value)
            if holder == "self":
                bare_self_uses -= 1
            if holder in ("self", "cls", "type(self)"):
                yield node.attr, 0
            elif holder == "super()":
                yield node.attr, level + 1
        elif isinstance(node, ast.Name):
            if node.id == "self":
                bare_self_uses += 1
            if not isinstance(member, ast.FunctionDef):  # as in `train = step`
                yield node.id, level
    if bare_self_uses:  # `self` is handed to other code, which may call any member.
        yield from ((name, 0) for name in all_members - {"kernels"})


def _definition(cls: type) -> ast.ClassDef:
    for statement in statements_by_name(sys.modules[cls.__module__]).get(cls.__qualname__, ()):
        if isinstance(statement, ast.ClassDef):
            return statement
    raise NotPortable(f"the class {cls.__qualname__} is not defined at the top of its file")
