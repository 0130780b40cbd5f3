"""A framework's adapter, loaded, with the kernels that plugins add and its known gaps."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import distribution

from xbench.errors import InputError, unknown
from xbench.graph.device import Device
from xbench.graph.dtypes import compute_dtype
from xbench.lowering.case import Case
from xbench.lowering.faults import NoKernel
from xbench.ops import BUILTIN_OPS
from xbench.plugin.adapter import Adapter, Function, Unsupported
from xbench.plugin.discovery import Plugins
from xbench.plugin.framework import Framework, Settings


def _is_bundled(kernel: Function) -> bool:
    package = getattr(kernel, "__module__", "").partition(".")[0]
    return any(entry.module == package for entry in distribution("xbench-dl").entry_points)


@dataclass(frozen=True)
class Backend:
    framework: Framework
    adapter_class: type[Adapter]
    kernels: dict[str, Function]

    @classmethod
    def load(cls, name: str, plugins: Plugins) -> "Backend":
        """This imports the framework."""
        framework = plugins.framework(name)
        if isinstance(framework.adapter, str):
            module, _, attribute = framework.adapter.partition(":")
            adapter_class = getattr(import_module(module), attribute)
        else:
            adapter_class = framework.adapter
        # xbench's own kernels are for its own ops, and not for a plugin's of the same name.
        taken = {name for name, op in BUILTIN_OPS.items() if plugins.ops[name] is not op}
        kernels = {
            op: kernel
            for op, kernel in adapter_class.kernels.items()
            if op not in taken or not _is_bundled(kernel)
        }
        for plugin, added in plugins.ask("xbench_kernels", framework=framework.name):
            # A misspelt op would leave the original in place, to race against itself.
            for op in added.keys() - plugins.ops.keys():
                raise InputError(f"{plugin}: {unknown('op', op, plugins.ops)}")
            kernels |= added
        return cls(framework, adapter_class, kernels)

    @contextmanager
    def known_refusals(self) -> Iterator[None]:
        """Turn the errors that are declared as gaps into Unsupported."""
        try:
            yield
        except Exception as error:
            for gap in self.framework.gaps:
                if gap.error and re.search(gap.error, str(error)):
                    raise Unsupported(gap.reason) from error
            raise

    def require_support(self, case: Case, settings: Settings) -> None:
        """Raises Unsupported if it is known beforehand that this case cannot run."""
        if settings.tf32 and Device(settings.device).is_host:
            raise Unsupported("TF32 exists only on GPUs")
        if case.optimizer == "adamw" and case.dtype == "float16":
            raise Unsupported("AdamW's epsilon is zero in float16; use mixed_float16")
        own = self.adapter_class.kernels
        for node in case.graph.nodes:
            op = node.op.name
            if op not in self.kernels:
                raise NoKernel(f"the {self.framework.name} adapter has no kernel for {op}")
            differentiated = case.phase.has_gradients and node.output.needs_gradient
            for gap in (gap for gap in self.framework.gaps if not gap.error):
                conditions = (
                    (op, gap.ops),
                    (compute_dtype(case.dtype), gap.dtypes),
                    (settings.device, gap.devices),
                    (settings.mode, gap.modes),
                    (settings.layout, gap.layouts),
                )
                if (
                    all(value in listed for value, listed in conditions if listed)
                    and (differentiated or not gap.backward_only)
                    and (not gap.ops or self.kernels[op] is own.get(op))
                    and (gap.when is None or gap.when(node.op, case.graph.input_shapes(node)))
                ):
                    raise Unsupported(gap.reason)
