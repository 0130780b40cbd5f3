"""Assemble the repro script for one case, in a process that has loaded the framework."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from types import ModuleType

from xbench.engine import calibration
from xbench.engine.workers.timing import Timer
from xbench.errors import all_names
from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.lowering.codegen import Code, Kernels, generate
from xbench.plugin.adapter import Adapter
from xbench.plugin.discovery import Plugins
from xbench.results.overwriting import SCRIPT_OPENING
from xbench.tools.repro import driver
from xbench.tools.repro.classes import class_source, settled_attributes
from xbench.tools.repro.driver import Driver, namespace
from xbench.tools.repro.kernels import kernel_expression, kernel_plugins, variant_expression
from xbench.tools.repro.linker import Linker
from xbench.tools.repro.notes import comment
from xbench.tools.repro.tensors import NORMAL

_OWN_NAMES = (
    "CPUS",
    "ENVIRONMENT",
    "adapter",
    "build",
    "build_flush",
    "flush",
    "main",
    "normal",
    "rng",
)
_OWN_IMPORTS = (
    "import os",
    "import sys",
    "import numpy as np",
    "from statistics import median",
    "from time import perf_counter",
    "from types import SimpleNamespace",
)

# Nothing of the user's is in the first two lines, where a comment can name an encoding.
_START = '''\
{opening} It needs only {packages}."""

{notes}

import os
import sys

ENVIRONMENT = {{
{variables}}}
if __name__ == '__main__':
    if hasattr(os, 'sched_setaffinity'):
        cpus = sorted(os.sched_getaffinity(0), key=lambda cpu: cpu not in {cpus!r})
        os.sched_setaffinity(0, cpus[:{threads}])
        CPUS = os.sched_getaffinity(0)
    if not ENVIRONMENT.items() <= os.environ.items():  # some are read only as a process starts
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | ENVIRONMENT)'''

_MAIN = """\
def main(seconds=3.0):
    if 'CPUS' in globals():  # loading OpenMP may have pinned this thread
        os.sched_setaffinity(0, CPUS)
{flush}    call = build()
    timer = {timer}(call=call, sync=adapter.sync{prelude}{queued})
    timer.loop(1, 1)  # the first call may compile
    calls, deadline = 1, perf_counter() + seconds / 8
    while timer.loop(2, calls) and perf_counter() < deadline:  # warm up, and size the blocks
        calls *= 2
    samples, deadline = [], perf_counter() + seconds
    while len(samples) < 3 or perf_counter() < deadline:
        samples.append(timer.loop(1, calls)[0] / calls)
    print(f'{{median(samples) * 1000:.6f}} ms per call')


if __name__ == '__main__':
    main()
"""


@dataclass(frozen=True)
class ScriptContext:
    """Holds what a repro script keeps of its run: notes, environment variables, CPUs and whether
    the cache was flushed."""

    # Lines for the opening comment.
    notes: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    # The usable CPUs, in the order in which a run would take them.
    cpus: Sequence[int] = ()
    cold_cache: bool = False


def write_script(
    case: Case, backend: Backend, adapter: Adapter, plugins: Plugins, context: ScriptContext
) -> str:
    """Return the source of a standalone script that times the case. Raises Unsupported or
    NotPortable."""
    backend.require_support(case, adapter.settings)
    return _RowScript(backend, adapter, plugins, backend.variant_kernels(case.graph)).write(
        case, context
    )


class _RowScript:
    """Assembles a repro script from copies of an adapter, its kernels and xbench's timing loop."""

    def __init__(
        self, backend: Backend, adapter: Adapter, plugins: Plugins, variants: Kernels
    ) -> None:
        self._backend = backend
        self._adapter = adapter
        self._variants = variants
        self._plugins = kernel_plugins(plugins, backend.framework.name)
        modules = [cls.__module__ for cls in type(adapter).__mro__[:-1]]
        modules += [p.__name__ for p in self._plugins.values() if isinstance(p, ModuleType)]
        modules += [kernel.__module__ for kernel in variants.values()]
        self._linker = Linker(
            copied={name.partition(".")[0] for name in modules},
            imported={"numpy", *backend.framework.requires},
            reserved=(*_OWN_NAMES, *driver.LOCALS),
        )
        for statement in _OWN_IMPORTS:
            self._linker.require(statement)
        # Statements that name a kernel, and can run only once the adapter is there.
        self._kernel_assignments: list[str] = []

    def write(self, case: Case, context: ScriptContext) -> str:
        linker = self._linker
        settings = self._adapter.settings
        calls = self._call(case, "build")
        if context.cold_cache:
            calls += self._call(calibration.memory_sweep(), "build_flush")
        adapter_class, adapter_instance = self._adapter_source([*self._kernel_assignments, *calls])
        needed = linker.take_definitions()
        preludes = []
        if driver.records_each_call(case, self._adapter):
            preludes.append("call.record()")
        if context.cold_cache:
            preludes.append("adapter.sync(flush())")
        queued = self._adapter.runs_in_order and case.feed == "resident"
        known: dict[str, object] = {} if preludes else {"self.prelude": None}
        if not queued:
            known["self.calls_per_sync"] = 1
        timer, timer_source = class_source(Timer, ("loop",), known, linker)
        main = _MAIN.format(
            timer=timer,
            flush="    flush = build_flush()\n" if context.cold_cache else "",
            prelude=f", prelude=lambda: ({', '.join(preludes)})" if preludes else "",
            queued=", calls_per_sync=None" if queued else "",
        )
        start = _START.format(
            opening=SCRIPT_OPENING,
            packages=all_names(list(linker.packages)),
            notes=comment(context.notes),
            variables="".join(f"    {k!r}: {v!r},\n" for k, v in context.variables.items()),
            cpus=list(context.cpus[: settings.threads]),
            threads=settings.threads,
        )
        imports = re.sub(r"^import (os|sys)\n", "", linker.imports(), flags=re.MULTILINE)
        made = "\n".join(
            [adapter_instance, "rng = np.random.default_rng(0)", *self._kernel_assignments]
        )
        timing = [*linker.take_definitions(), timer_source, main]
        blocks = [f"{start}\n\n{imports}", *needed, adapter_class, made, NORMAL, *calls, *timing]
        return _joined(blocks)

    def _call(self, case: Case, name: str) -> list[str]:
        """Return the source of the case's network, if it has one, and of a function `name` that
        builds the call to time."""
        adapter, linker = self._adapter, self._linker
        if not case.graph.nodes:
            return [Driver(case, None, "", adapter, linker).source(name)]
        code = generate(
            case, adapter, self._backend.kernels, self._backend.variant_kernels(case.graph)
        )
        network = linker.fresh("network")
        return [
            self._network(code, network),
            Driver(case, code, network, adapter, linker).source(name),
        ]

    def _network(self, code: Code, name: str) -> str:
        names = {used: self._kernel(used, kernel) for used, kernel in code.kernels.items()}
        function = ast.parse(code.source).body[0]
        assert isinstance(function, ast.FunctionDef)
        function.name = name
        for node in ast.walk(function):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                node.func.id = names.get(node.func.id, node.func.id)
        return ast.unparse(function)

    def _kernel(self, used: str, kernel: object) -> str:
        """Return the script's name for a kernel that the generated network calls as `used`."""
        kernels = self._backend.kernels
        ops = [op for op in (used, *kernels) if kernels.get(op) is kernel]
        if kernel in self._variants.values():
            expression = variant_expression(kernel, self._linker)
        elif ops:
            plugin = self._plugins.get(ops[0])
            found = kernel_expression(ops[0], self._backend, plugin, self._linker)
            expression = found or f"adapter.kernels[{ops[0]!r}]"
        else:  # a method, such as `cast`
            expression = f"adapter.{used}"
        if expression.isidentifier():
            return expression
        name = self._linker.fresh(used)
        self._kernel_assignments.append(f"{name} = {expression}")
        return name

    def _adapter_source(self, users: Sequence[str]) -> tuple[str, str]:
        """Return the source of the adapter's class, with only the members that the code in `users`
        needs, and the statement that makes its instance."""
        wanted = {
            node.attr
            for node in ast.walk(ast.parse("\n".join(users)))
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "adapter"
        }
        settings = asdict(self._adapter.settings)
        del settings["cache"]
        settings |= {k: getattr(self._adapter.settings, k) for k in ("device_kind", "device_index")}
        known = settled_attributes(self._adapter)
        for holder in ("settings", "self.settings"):
            known |= {
                f"{holder}.{key}": value for key, value in settings.items() if key != "options"
            }
        name, source = class_source(type(self._adapter), {"sync", *wanted}, known, self._linker)
        given = namespace(settings)
        if ".cache" in source:
            given = f"{given[:-1]}, cache={self._linker.require('from tempfile import mkdtemp')}())"
        return source, f"adapter = {name}({given})"


def _joined(blocks: Sequence[str]) -> str:
    """Join blocks of source with two blank lines, or with none between one-line statements."""
    text = blocks[0]
    for previous, block in pairwise(blocks):
        text += ("\n\n\n" if "\n" in previous + block else "\n") + block
    return text
