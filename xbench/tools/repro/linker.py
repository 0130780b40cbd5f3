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
    """Turn `name = lambda ...` into a `def`, so that a one-line kernel reads like the others."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda(args=args, body=body)):
            return ast.parse(f"def {name}({ast.unparse(args)}): return {ast.unparse(body)}").body[0]
    return statement


def _defining_module(value: object, name: str) -> ModuleType | None:
    """Return the module that defines a re-exported function, if it has the same name there."""
    home = sys.modules.get(getattr(value, "__module__", ""))
    return home if home and vars(home).get(name) is value else None


class Linker:
    """Collects the definitions and imports that a repro script needs, and gives each a unique
    name."""

    def __init__(
        self, copied: Collection[str], imported: Collection[str], reserved: Iterable[str]
    ) -> None:
        """Copy the packages in `copied`, and any code that is neither installed nor in `imported`.
        No copied definition gets a `reserved` name."""
        self._copied = copied
        self._imported = imported
        self._taken = {*dir(builtins), *reserved}
        self._meanings: dict[tuple[ModuleType, str], Meaning] = {}
        self._import_names: dict[tuple[str, str], str] = {}
        # This maps each import statement to the package that it needs.
        self._imports: dict[str, str] = {}
        # Copied statements are kept by module and position, to keep the order in which they ran.
        self._definitions: dict[ModuleType, dict[int, str]] = defaultdict(dict)
        self._uses: dict[ModuleType, list[ModuleType]] = defaultdict(list)
        self._second_names: dict[str, str] = {}
        self._aliases: list[str] = []

    def fresh(self, name: str) -> str:
        """Reserve and return `name`, with a number appended if the script already uses it."""
        names = (name if n == 1 else f"{name}_{n}" for n in count(1))
        chosen = next(candidate for candidate in names if candidate not in self._taken)
        self._taken.add(chosen)
        return chosen

    def second_name(self, name: str) -> str:
        """Return an alias for a global, to use where a local of the same name hides the global."""
        if name not in self._second_names:
            self._second_names[name] = self.fresh(f"original_{name}")
            self._aliases.append(f"{self._second_names[name]} = {name}")
        return self._second_names[name]

    def name(self, module: ModuleType, name: str) -> str:
        """Add a module's member to the script, and return the name that it has there."""
        return str(self.meaning(module, name))

    def meaning(self, module: ModuleType, name: str) -> Meaning:
        """Copy or import a module's global, and return its name in the script. If the global is
        itself a copied module, return that module."""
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
            # Copy statements that configure an imported name, but not the functions it decorates.
            others = [s for s in others if not isinstance(s, ast.FunctionDef)]
        elif statements:
            meaning = self.fresh(name)
        elif name.startswith("__"):
            return name
        elif (
            (home := _defining_module(value, name))
            and home is not module
            and self.copies(home.__name__)
        ):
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
            self._definitions[module][place] = ""  # The statement may refer to itself.
            node = Renamer(module, self).visit(_as_def(trimmed(unannotated(statement))))
            self._definitions[module][place] = ast.unparse(ast.fix_missing_locations(node))

    def copied(self, module: ModuleType, node: Import, alias: ast.alias) -> Meaning | None:
        """Return the name or module that an import stands for if its code is copied, or None if the
        script keeps the import."""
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
        """Return whether the named module's code is copied into the script, instead of imported."""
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
        """The names of the packages that must be installed for the script to run."""
        return sorted(set(self._imports.values()) - sys.stdlib_module_names)

    def imports(self) -> str:
        standard: list[str] = []
        third_party: list[str] = []
        for line in sorted(self._imports, key=lambda line: (line.startswith("from"), line)):
            group = standard if self._imports[line] in sys.stdlib_module_names else third_party
            group.append(line)
        return "\n\n".join("\n".join(group) for group in (standard, third_party) if group)

    def take_definitions(self) -> list[str]:
        """Return the source of the definitions copied since the last call. A module's definitions
        come after those of the modules that it uses."""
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
