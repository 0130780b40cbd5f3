"""Remove annotations and dead branches from source that is copied into a repro script."""

import ast
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

_UNKNOWN = object()
_PLAIN_DECORATORS = ("staticmethod", "classmethod", "property", "contextmanager", "cache")


def trimmed(statement: ast.stmt, known: Mapping[str, Any] | None = None) -> ast.stmt:
    """Return a copy of a statement without annotations or the branches that `known` rules out.

    `known` maps the text of an expression, such as `self.settings.mode`, to its value.
    """
    result: ast.stmt = _Trimmer(known or {}).visit(deepcopy(statement))
    return result


class _Trimmer(ast.NodeTransformer):
    """Rewrites a syntax tree without annotations, unreachable statements, or branches whose
    condition is known to be false."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        self._known = known

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            truth = self._truth(node.operand)
            return _UNKNOWN if truth is None else not truth
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            left, right = self._value(node.left), self._value(node.comparators[0])
            if _UNKNOWN in (left, right):
                return _UNKNOWN
            answers = {
                ast.Eq: left == right,
                ast.NotEq: left != right,
                ast.Is: left is right,
                ast.IsNot: left is not right,
            }
            return answers.get(type(node.ops[0]), _UNKNOWN)
        return self._known.get(ast.unparse(node), _UNKNOWN)

    def _truth(self, node: ast.expr) -> bool | None:
        """Return whether a condition is true, or None if the known values do not decide it."""
        if not isinstance(node, ast.BoolOp):
            value = self._value(node)
            return None if value is _UNKNOWN else bool(value)
        deciding = isinstance(node.op, ast.Or)
        for operand in node.values:
            truth = self._truth(operand)
            if truth is None or truth == deciding:
                return truth
        return not deciding

    def visit_If(self, node: ast.If) -> Any:
        return self._taken_branch(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self._taken_branch(node)

    def _taken_branch(self, node: ast.If | ast.IfExp) -> Any:
        truth = self._truth(node.test)
        self.generic_visit(node)
        if truth is None:
            return node
        return node.body if truth else node.orelse

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.decorator_list = [d for d in node.decorator_list if "hookimpl" not in ast.unparse(d)]
        # A framework's decorator may read the annotations; Python's own do not.
        if all(ast.unparse(decorator) in _PLAIN_DECORATORS for decorator in node.decorator_list):
            node.returns = None
            for parameter in ast.iter_child_nodes(node.args):
                if isinstance(parameter, ast.arg):
                    parameter.annotation = None
            node.body = list(map(unannotated, node.body))
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        # A docstring keeps its first paragraph. The rest, such as an example, is about xbench.
        if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            node.value.value = node.value.value.split("\n\n")[0]
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        blocks = [name for name in ("body", "finalbody") if getattr(node, name, None)]
        super().generic_visit(node)
        for name in blocks:
            block = getattr(node, name)
            if isinstance(block, list):
                # Drop the statements after a `return` or a `raise`.
                ends = (i for i, s in enumerate(block) if isinstance(s, ast.Return | ast.Raise))
                block[:] = block[: next(ends, len(block)) + 1] or [ast.Pass()]
        return node


def unannotated(statement: ast.stmt) -> ast.stmt:
    if not isinstance(statement, ast.AnnAssign):
        return statement
    plain = ast.Assign([statement.target], statement.value) if statement.value else ast.Pass()
    return ast.copy_location(plain, statement)
