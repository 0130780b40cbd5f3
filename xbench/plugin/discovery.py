"""Finds plugins and asks what they offer. A broken installed plugin never stops the others."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib.metadata import distribution, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

import xbench.plugin.hooks as hooks
from xbench.errors import InputError, one_line, unknown
from xbench.installation import pip_install
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import Op
from xbench.plugin.framework import API_VERSION, Framework, Variant
from xbench.plugin.runtime import Converter

# xbench puts these ops into programs itself: to calibrate, to check optimizers, to pad and to
# change layouts. A plugin's op may replace any other built-in one.
_INSERTED_OPS = ("dense", "relu", "tanh", "pad", "reshape", "transpose")


class Plugins:
    """The installed plugins and those in `files`, with the frameworks, ops and variants they
    offer."""

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self.files = [str(Path(file).resolve()) for file in files]
        # Why each broken plugin could not be used, by the plugin's name.
        self.broken: dict[str, str] = {}
        self._manager = pluggy.PluginManager("xbench")
        self._manager.add_hookspecs(hooks)
        for entry in entry_points(group="xbench"):
            try:
                self._register(entry.load(), entry.name)
            except (Exception, SystemExit) as error:
                self.broken[entry.name] = _cause(error)
        for file in dict.fromkeys(self.files):
            self._register_file(file)

    def _register(self, plugin: object, name: str) -> None:
        version = getattr(plugin, "XBENCH_API", API_VERSION)
        if version != API_VERSION:
            older = "the plugin" if isinstance(version, int) and version < API_VERSION else "xbench"
            raise InputError(
                f"it is written for plugin API {version!r}, and this xbench has {API_VERSION}; "
                f"upgrade {older}"
            )
        try:
            self._manager.register(plugin, name)
            self._manager.check_pending()
        except pluggy.PluginValidationError:
            self._manager.unregister(plugin, name)
            raise

    def _register_file(self, file: str) -> None:
        if not Path(file).is_file():
            raise InputError(f"{file}: no such plugin file; check the path")
        module = ModuleType(f"xbench_plugin_{len(sys.modules)}")
        module.__file__ = file
        sys.modules[module.__name__] = module
        try:
            exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
            self._register(module, file)
        except (Exception, SystemExit) as error:
            raise InputError(f"{file}: this plugin does not load: {_cause(error)}") from None
        if not self._manager.get_hookcallers(module):
            raise InputError(f"{file}: this plugin has no hook; mark one with @hookimpl")

    def ask(self, hook: str, **arguments: Any) -> Iterator[tuple[str, Any]]:
        """Call a hook of each plugin, the installed ones first, and yield the plugin's name with
        each answer that is not None."""
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            name = implementation.plugin_name
            try:
                answer = implementation.function(*(arguments[a] for a in implementation.argnames))
            except Exception as error:
                self._fail(name, f"{hook} raised {_cause(error)}")
            else:
                if answer is not None:
                    yield name, answer

    def _fail(self, name: str, cause: str) -> None:
        """Raise InputError for a plugin file that the user named, or note an installed plugin as
        broken."""
        if name in self.files:
            raise InputError(f"{name}: {cause}") from None
        self.broken[name] = cause

    def offered(self, hook: str, fits: Callable[[Any], bool], taken: Iterable[str] = ()) -> Any:
        """Return the items that plugins list in answer to `hook`, by name. Each item must pass
        `fits`, and have a name that is not `taken`."""
        found: dict[str, Any] = {}
        for plugin, answer in self.ask(hook):
            for item in answer if isinstance(answer, Iterable) else [answer]:
                if not fits(item):
                    self._fail(plugin, f"{hook} returned {item!r}; see docs/reference/plugins.md")
                elif item.name in found and _is_replaceable(found[item.name]):
                    found[item.name] = item
                elif item.name in found and _is_replaceable(item):
                    continue
                elif item.name in found or item.name in taken:
                    self._fail(plugin, f"the name {item.name!r} is taken; choose another")
                else:
                    found[item.name] = item
        return found

    @cached_property
    def frameworks(self) -> dict[str, Framework]:
        """The frameworks by name, with the highest priority first."""
        found = self.offered("xbench_frameworks", lambda item: isinstance(item, Framework))
        return dict(sorted(found.items(), key=lambda item: -item[1].priority))

    @property
    def suite_frameworks(self) -> dict[str, Framework]:
        """The frameworks that have kernels and so can run suites, by name."""
        return {name: one for name, one in self.frameworks.items() if one.runs_suites}

    def runtime_for(self, file: str) -> Framework | None:
        """Return the run-time that runs files with this file's ending, or None."""
        suffix = Path(file).suffix.lower()
        runtimes = (one for one in self.frameworks.values() if one.runtime)
        return next((one for one in runtimes if one.runtime and one.runtime.suffix == suffix), None)

    @cached_property
    def ops(self) -> dict[str, type[Op]]:
        """The built-in ops and those of plugins, by name."""

        def is_op(item: Any) -> bool:
            return isinstance(item, type) and issubclass(item, Op) and hasattr(item, "name")

        return {**BUILTIN_OPS, **self.offered("xbench_ops", is_op, _INSERTED_OPS)}

    def variants(self, framework: str) -> dict[str, dict[str, Variant]]:
        """Return the variants of a framework's kernels, by op name and then by variant name."""
        found: dict[str, dict[str, Variant]] = {}
        for plugin, answer in self.ask("xbench_variants", framework=framework):
            for item in answer if isinstance(answer, Iterable) else [answer]:
                if not isinstance(item, Variant) or not re.fullmatch(r"[\w.-]+", item.name):
                    self._fail(
                        plugin, f"xbench_variants returned {item!r}; see docs/reference/plugins.md"
                    )
                    continue
                for op in item.ops:
                    if op not in self.ops:
                        self._fail(plugin, unknown("op", op, self.ops))
                    elif self.serves(item.kernel, op):
                        found.setdefault(op, {})[item.name] = item
        return found

    def serves(self, kernel: object, op: str) -> bool:
        """Return whether a kernel may compute the named op. xbench's own kernels may not compute a
        plugin's op that replaces a built-in one."""
        if op not in BUILTIN_OPS or self.ops[op] is BUILTIN_OPS[op]:
            return True
        module = kernel if isinstance(kernel, str) else getattr(kernel, "__module__", "")
        bundled = (entry.module for entry in distribution("xbench-dl").entry_points)
        return module.partition(".")[0] not in bundled

    def framework(self, name: str) -> Framework:
        """Return the framework with this name or alias, in any case. Raise InputError if none has
        it."""
        known = {
            alias.casefold(): framework
            for framework in self.frameworks.values()
            for alias in (framework.name, *framework.aliases)
        }
        if name.casefold() in known:
            return known[name.casefold()]
        if name in self.broken:
            raise InputError(f"the plugin {name!r} is broken: {self.broken[name]}")
        raise InputError(unknown("framework", name, known))


def _is_replaceable(item: object) -> bool:
    """Return whether another plugin's item of the same name may replace this one, as it may a
    framework without kernels."""
    return isinstance(item, Framework) and not item.runs_suites


def packages_of(framework: Framework) -> tuple[str, ...]:
    """Return what to give `pip install` to get a framework."""
    return framework.packages or framework.requires


def missing(framework: Framework) -> str | None:
    """Return a message with the install command if a framework is not installed, or else None."""
    if all(map(find_spec, framework.requires)):
        return None
    return f"{framework.name} is not installed; run: {pip_install(*packages_of(framework))}"


def missing_for(converter: Converter) -> str | None:
    """Return a message with the install command if a converter lacks a module, or else None."""
    lacking = [name for name in converter.requires if not find_spec(name)]
    if not lacking:
        return None
    command = pip_install(*(converter.packages or converter.requires))
    return f"its converter needs {lacking[0]}, which is not installed; run: {command}"


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else one_line(error)
