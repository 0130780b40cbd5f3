"""Find the global names that a piece of source uses, and rename them."""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol

# What a name stands for: a name in the script, or a module whose members are copied one by one.
Meaning = str | ModuleType
Import = ast.Import | ast.ImportFrom

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class NotPortable(Exception):
    """The code does something that a script without xbench cannot."""


class Resolver(Protocol):
    def meaning(self, module: ModuleType, name: str) -> Meaning: ...

    def copied(self, module: ModuleType, node: Import, alias: ast.alias) -> Meaning | None: ...

    def second_name(self, name: str) -> str: ...


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node, but not the insides of those that have a scope of their own."""
    for node in nodes:
        yield node
        if not isinstance(node, (*_DEFINITIONS, *_COMPREHENSIONS, ast.Lambda)):
            yield from in_scope(ast.iter_child_nodes(node))


def imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    names, declared_global = set(), set()
    for node in in_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(imported_name(node))
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Global):
            declared_global.update(node.names)
        elif isinstance(node, (*_DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.update(filter(None, [node.name]))
    return names - declared_global


@dataclass
class _Scope:
    names: set[str]
    is_class: bool = False
    # The names that an import of copied code would have bound.
    copied: dict[str, Meaning] = field(default_factory=dict)


class Renamer(ast.NodeTransformer):
    """Rewrites top-level code of `module` for the script. `resolver` supplies what it uses."""

    def __init__(self, module: ModuleType, resolver: Resolver) -> None:
        self._module, self._resolver = module, resolver
        self._scopes: list[_Scope] = []

    @contextmanager
    def _inside(self, nodes: Iterable[ast.AST], is_class: bool = False) -> Iterator[None]:
        self._scopes.append(_Scope(bound_names(nodes), is_class))
        yield
        self._scopes.pop()

    def _owner(self, name: str) -> _Scope | None:
        # A method does not see the names of its class.
        visible = [s for s in self._scopes if not s.is_class or s is self._scopes[-1]]
        return next((scope for scope in reversed(visible) if name in scope.names), None)

    def _meaning(self, node: ast.expr) -> Meaning | None:
        """None for what stays as it is written."""
        if isinstance(node, ast.Attribute):
            base = self._meaning(node.value)
            if not isinstance(base, ModuleType):
                return None
            if not isinstance(node.ctx, ast.Load):
                raise NotPortable(f"line {node.lineno} changes the module {base.__name__}")
            return self._resolver.meaning(base, node.attr)
        if not isinstance(node, ast.Name):
            return None
        owner = self._owner(node.id)
        return owner.copied.get(node.id) if owner else self._resolver.meaning(self._module, node.id)

    def _renamed(self, node: ast.Name | ast.Attribute) -> ast.AST:
        meaning = self._meaning(node)
        if meaning is None:
            return self.generic_visit(node)
        if isinstance(meaning, ModuleType):
            raise NotPortable(f"line {node.lineno} uses the module {meaning.__name__} as a value")
        owner = self._owner(meaning)
        if owner and meaning not in owner.copied:
            meaning = self._resolver.second_name(meaning)
        return ast.Name(meaning, node.ctx)

    def _defined(self, name: str) -> str:
        return name if self._owner(name) else str(self._resolver.meaning(self._module, name))

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [self.visit(statement) for statement in statements]

    def _function(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        if isinstance(node, ast.FunctionDef):
            node.name = self._defined(node.name)
            node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
            node.returns = node.returns and self.visit(node.returns)
        # Defaults and annotations belong to the scope around it.
        self.generic_visit(node.args)
        parameters = [found for found in ast.iter_child_nodes(node.args) if type(found) is ast.arg]
        if isinstance(node, ast.Lambda):
            with self._inside(parameters):
                node.body = self.visit(node.body)
        else:
            with self._inside([*parameters, *node.body]):
                node.body = self._block(node.body)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.name = self._defined(node.name)
        for listed in (node.bases, node.keywords, node.decorator_list):
            listed[:] = [self.visit(item) for item in listed]
        node.body = self.members(node.body)
        return node

    def members(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """The statements of a class."""
        renamed = []
        with self._inside([], is_class=True):
            for statement in body:
                # In `relu = relu`, the right side is still the global.
                value = statement.value if isinstance(statement, _ASSIGNMENTS) else None
                if value and isinstance(statement, _ASSIGNMENTS):
                    value, statement.value = self.visit(value), ast.Constant(None)
                self._scopes[-1].names |= bound_names([statement])
                renamed.append(self.visit(statement))
                if value:
                    renamed[-1].value = value
        return renamed

    def _comprehension(self, node: Any) -> ast.AST:
        first = node.generators[0]
        source, first.iter = self.visit(first.iter), ast.Constant(None)
        with self._inside(generator.target for generator in node.generators):
            self.generic_visit(node)
        first.iter = source
        return node  # type: ignore[no-any-return]

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Global([self._defined(name) for name in node.names])

    def _import(self, node: Import) -> ast.AST:
        """One inside a function or a `try`. It stays, unless what it names is copied."""
        kept = []
        for alias in node.names:
            name = imported_name(alias)
            meaning, owner = self._resolver.copied(self._module, node, alias), self._owner(name)
            if meaning is None:
                wanted = self._defined(name)
                kept.append(alias if wanted == name else ast.alias(alias.name, wanted))
            elif owner:
                owner.copied[name] = meaning
            else:
                raise NotPortable(f"line {node.lineno} imports {alias.name} conditionally")
        node.names = kept
        return node if kept else ast.Pass()

    def visit(self, node: ast.AST) -> Any:
        handlers: list[tuple[Any, Callable[[Any], ast.AST]]] = [
            (ast.Name | ast.Attribute, self._renamed),
            (ast.FunctionDef | ast.Lambda, self._function),
            (_COMPREHENSIONS, self._comprehension),
            (Import, self._import),
        ]
        handler = next((found for kinds, found in handlers if isinstance(node, kinds)), None)
        return handler(node) if handler else super().visit(node)
