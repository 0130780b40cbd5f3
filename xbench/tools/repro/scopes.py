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
    """Raised when code cannot be copied into a script that runs without xbench."""


class Resolver(Protocol):
    """Tells the code that copies source what each global name or import is called in the script."""

    def meaning(self, module: ModuleType, name: str) -> Meaning: ...

    def copied(self, module: ModuleType, node: Import, alias: ast.alias) -> Meaning | None: ...

    def second_name(self, name: str) -> str: ...


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the syntax nodes and their descendants, without entering nested functions, classes or
    comprehensions."""
    for node in nodes:
        yield node
        if not isinstance(node, (*_DEFINITIONS, *_COMPREHENSIONS, ast.Lambda)):
            yield from in_scope(ast.iter_child_nodes(node))


def imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that the syntax nodes bind in their own scope, except declared globals."""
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
    """Holds the local names of one function, class or comprehension while its source is
    rewritten."""

    names: set[str]
    is_class: bool = False
    # The names that an import of copied code would have bound.
    copied: dict[str, Meaning] = field(default_factory=dict)


class Renamer(ast.NodeTransformer):
    """Rewrites a module's top-level statements to use the names that their globals have in a repro
    script. `resolver` supplies those names."""

    def __init__(self, module: ModuleType, resolver: Resolver) -> None:
        self._module = module
        self._resolver = resolver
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
        """Return the script's name or the copied module that an expression refers to, or None if
        the expression stays as written."""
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
        # Defaults and annotations belong to the scope around the function.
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
        """Rename the globals in the statements of a class body."""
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
        # The first iterable belongs to the scope around the comprehension.
        source = self.visit(first.iter)
        first.iter = ast.Constant(None)
        with self._inside(generator.target for generator in node.generators):
            self.generic_visit(node)
        first.iter = source
        return node  # type: ignore[no-any-return]

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Global([self._defined(name) for name in node.names])

    def _import(self, node: Import) -> ast.AST:
        """Rewrite an import inside a function or a `try`, dropping any names whose code is
        copied."""
        kept = []
        for alias in node.names:
            name = imported_name(alias)
            meaning = self._resolver.copied(self._module, node, alias)
            owner = self._owner(name)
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
