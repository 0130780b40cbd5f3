"""Find a kernel's source, in the adapter's package or in a plugin, and name it in a script."""

import ast
import sys
from importlib.metadata import entry_points
from types import ModuleType

from xbench.lowering.backend import Backend
from xbench.plugin.discovery import Plugins
from xbench.tools.repro.linker import Linker
from xbench.tools.repro.modules import statements_by_name
from xbench.tools.repro.scopes import NotPortable, in_scope

_HOOK = "xbench_kernels"


def kernel_plugins(plugins: Plugins, framework: str) -> dict[str, ModuleType]:
    """Return the plugin module that supplies the kernel, for each op whose kernel is a plugin's."""
    files = {
        vars(m).get("__file__"): m for m in list(sys.modules.values()) if type(m) is ModuleType
    }
    installed = entry_points(group="xbench")
    return {
        op: files[name] if name in plugins.files else installed[name].load()
        for name, added in plugins.ask(_HOOK, framework=framework)
        for op in added
    }


def kernel_expression(
    op: str, backend: Backend, plugin: ModuleType | None, linker: Linker
) -> str | None:
    """Return the expression by which a script refers to an op's kernel, or None if the kernel can
    be reached only through the adapter's table of kernels."""
    kernel = backend.kernels[op]
    if plugin is None:
        home = sys.modules.get(getattr(kernel, "__module__", ""))
        owned = home is not None and linker.copies(home.__name__)
        name = _name_in(home, kernel) if home and owned else None
        return linker.name(home, name) if home and name else None
    if not isinstance(plugin, ModuleType) or _HOOK not in statements_by_name(plugin):
        raise NotPortable(f"the plugin that gives {op} has no function {_HOOK} of its own")
    name = _name_in(plugin, kernel)
    if name and _only_chooses(plugin):
        return linker.name(plugin, name)
    # For a closure, or a kernel that the hook sets up, the script calls the hook as xbench does.
    takes_framework = getattr(plugin, _HOOK).__code__.co_argcount
    argument = repr(backend.framework.name) if takes_framework else ""
    return f"{linker.name(plugin, _HOOK)}({argument})[{op!r}]"


def variant_expression(kernel: object, linker: Linker) -> str:
    home = sys.modules[kernel.__module__]
    if name := _name_in(home, kernel):
        return linker.name(home, name)
    raise NotPortable("a variant's kernel has no name at the top of its file")


def _name_in(module: ModuleType, kernel: object) -> str | None:
    defined = statements_by_name(module)
    return next((n for n, value in vars(module).items() if value is kernel and n in defined), None)


def _only_chooses(plugin: ModuleType) -> bool:
    """Return whether the plugin's kernel hook makes no call or assignment, so that a script can
    name the kernel without running the hook."""
    hook = statements_by_name(plugin)[_HOOK][0]
    return isinstance(hook, ast.FunctionDef) and not any(
        isinstance(node, ast.Call | ast.Global | ast.Assign | ast.AugAssign)
        for node in in_scope(hook.body)
    )
