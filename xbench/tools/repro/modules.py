"""Index a module's top-level statements by the names that they define or change."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import ModuleType

from xbench.tools.repro.scopes import NotPortable, bound_names, in_scope


@cache
def statements_by_name(module: ModuleType) -> dict[str, list[ast.stmt]]:
    try:
        body = ast.parse(Path(module.__file__ or "").read_bytes()).body
    except (AttributeError, OSError, SyntaxError, ValueError):
        raise NotPortable(f"the module {module.__name__} has no Python source") from None
    found = defaultdict(list)
    for statement in body:
        if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
            continue
        declared = (n.names for n in ast.walk(statement) if isinstance(n, ast.Global))
        names = bound_names([statement]).union(_changed(statement), *declared)
        for name in names:
            found[name].append(statement)
    return dict(found)


def _changed(statement: ast.stmt) -> set[str]:
    """Return the names that a statement may modify without binding them, as `f.defvjp(...)`,
    `TABLE[key] = ...` and `@f.defjvp` do."""
    effects: list[ast.expr] = []
    for node in in_scope([statement]):
        if isinstance(node, ast.Expr):
            effects.append(node.value)
        elif isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is ast.Store:
            effects.append(node)
        elif isinstance(node, ast.FunctionDef):
            effects += node.decorator_list
    return {name for effect in effects if (name := _root(effect))}


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None
