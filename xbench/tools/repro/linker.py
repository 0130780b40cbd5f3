"""Copy definitions into one file, with all that they use and under names that do not clash."""

import ast
import builtins
import site
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec, resolve_name
from itertools import count
from types import ModuleType

from xbench.tools.repro.modules import statements_by_name
from xbench.tools.repro.scopes import Import, Meaning, NotPortable, Renamer, imported_name
from xbench.tools.repro.trimming import trimmed, unannotated


def _as_def(statement: ast.stmt) -> ast.stmt:
    """A kernel of one line reads as the others do."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda(args=args, body=body)):
            return ast.parse(f"def {name}({ast.unparse(args)}): return {ast.unparse(body)}").body[0]
    return statement


def _home(value: object, name: str) -> ModuleType | None:
    """The module that defines a function which another has gathered under the same name."""
    home = sys.modules.get(getattr(value, "__module__", ""))
    return home if home and vars(home).get(name) is value else None


class Linker:
    def __init__(
        self, copied: Collection[str], imported: Collection[str], reserved: Iterable[str]
    ) -> None:
        """Packages in `copied` are copied, as is code that is neither installed nor `imported`."""
        self._copied, self._imported = copied, imported
        self._taken = {*dir(builtins), *reserved}
        self._meanings: dict[tuple[ModuleType, str], Meaning] = {}
        self._import_names: dict[tuple[str, str], str] = {}
        # Each import statement, and the package that it needs.
        self._imports: dict[str, str] = {}
        # By module and by line, to keep the order in which they ran.
        self._definitions: dict[ModuleType, dict[int, str]] = defaultdict(dict)
        self._uses: dict[ModuleType, list[ModuleType]] = defaultdict(list)
        self._second_names: dict[str, str] = {}
        self._aliases: list[str] = []

    def fresh(self, name: str) -> str:
        names = (name if n == 1 else f"{name}_{n}" for n in count(1))
        chosen = next(candidate for candidate in names if candidate not in self._taken)
        self._taken.add(chosen)
        return chosen

    def second_name(self, name: str) -> str:
        """For use where a local of the same name hides it."""
        if name not in self._second_names:
            self._second_names[name] = self.fresh(f"original_{name}")
            self._aliases.append(f"{self._second_names[name]} = {name}")
        return self._second_names[name]

    def name(self, module: ModuleType, name: str) -> str:
        """What the script calls a module's member."""
        return str(self.meaning(module, name))

    def meaning(self, module: ModuleType, name: str) -> Meaning:
        if (module, name) in self._meanings:
            return self._meanings[module, name]
        statements = statements_by_name(module).get(name, [])
        value = vars(module).get(name)
        imports = [s for s in statements if isinstance(s, Import)]
        others = [s for s in statements if not isinstance(s, Import)]
        if isinstance(value, ModuleType) and self.copies(value.__name__):
            self._uses[module].append(value)
            return value
        if name not in vars(module) and hasattr(builtins, name):
            return name
        if imports:
            for node in imports:
                for alias in (a for a in node.names if imported_name(a) == name):
                    meaning = self.copied(module, node, alias) or self._import(node, alias)
            # Of what touches an imported name, only settings count, not each function it decorates.
            others = [s for s in others if not isinstance(s, ast.FunctionDef)]
        elif statements:
            meaning = self.fresh(name)
        elif name.startswith("__"):
            return name
        elif (home := _home(value, name)) and home is not module and self.copies(home.__name__):
            self._uses[module].append(home)
            meaning = self.meaning(home, name)
        else:
            raise NotPortable(f"{module.__file__} does not say where {name!r} comes from")
        self._meanings[module, name] = meaning
        for statement in others:
            self._define(module, statement)
        return meaning

    def _define(self, module: ModuleType, statement: ast.stmt) -> None:
        place = statement.lineno * 1000 + statement.col_offset
        if place not in self._definitions[module]:
            self._definitions[module][place] = ""  # it may use itself
            node = Renamer(module, self).visit(_as_def(trimmed(unannotated(statement))))
            self._definitions[module][place] = ast.unparse(ast.fix_missing_locations(node))

    def copied(self, module: ModuleType, node: Import, alias: ast.alias) -> Meaning | None:
        """What an import stands for, if that is copied; None if the script imports it too."""
        source = alias.name
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.__package__)
        if not self.copies(source):
            return None
        origin = import_module(source)
        if isinstance(node, ast.Import):
            origin = origin if alias.asname else import_module(imported_name(alias))
        elif not hasattr(origin, alias.name):
            import_module(f"{source}.{alias.name}")
        self._uses[module].append(origin)
        return origin if isinstance(node, ast.Import) else self.meaning(origin, alias.name)

    def copies(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in self._imported or package in sys.stdlib_module_names:
            return False
        if package in self._copied:
            return True
        spec = find_spec(package)
        installed = (*site.getsitepackages(), site.getusersitepackages())
        origin = (spec and spec.origin) or ""
        return origin.endswith(".py") and not origin.startswith(installed)

    def require(self, statement: str) -> str:
        """Add an import of one name, and return what the script calls it."""
        node = ast.parse(statement).body[0]
        assert isinstance(node, Import)
        return self._import(node, node.names[0])

    def _import(self, node: Import, alias: ast.alias) -> str:
        source = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        # `import a.b` binds `a`.
        bound = alias.name if source or alias.asname else imported_name(alias)
        if (source, bound) not in self._import_names:
            self._import_names[source, bound] = self.fresh(imported_name(alias))
        name = self._import_names[source, bound]
        start = f"from {source} import" if source else "import"
        lines = [f"{start} {bound}" + (f" as {name}" if name != bound else "")]
        if bound != alias.name:
            lines.append(f"import {alias.name}" + (" as _" if name != bound else ""))
        self._imports |= dict.fromkeys(lines, (source or bound).partition(".")[0])
        return name

    @property
    def packages(self) -> list[str]:
        """Those that must be installed."""
        return sorted(set(self._imports.values()) - sys.stdlib_module_names)

    def imports(self) -> str:
        groups: tuple[list[str], list[str]] = ([], [])
        for line in sorted(self._imports, key=lambda line: (line.startswith("from"), line)):
            groups[self._imports[line] not in sys.stdlib_module_names].append(line)
        return "\n\n".join("\n".join(group) for group in groups if group)

    def take_definitions(self) -> list[str]:
        """Those found since the last call, each module's after those of the modules it uses."""
        seen: set[ModuleType] = set()

        def after_its_uses(module: ModuleType) -> Iterator[str]:
            if module not in seen:
                seen.add(module)
                for used in self._uses[module]:
                    yield from after_its_uses(used)
                found = self._definitions[module]
                yield from filter(None, (found[place] for place in sorted(found)))
                found.update(dict.fromkeys(found, ""))

        texts = [text for module in list(self._definitions) for text in after_its_uses(module)]
        texts += self._aliases
        self._aliases = []
        return texts
