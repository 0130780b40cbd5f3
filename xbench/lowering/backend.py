"""Load a framework's adapter and the kernels that plugins add, and apply its declared gaps."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pkgutil import resolve_name
from types import MappingProxyType

from xbench.errors import InputError, Unsupported, unknown
from xbench.graph.device import Device
from xbench.graph.dtypes import compute_dtype
from xbench.graph.model import Graph
from xbench.lowering.case import Case
from xbench.lowering.faults import NoKernel
from xbench.ops import OTHER_KERNELS
from xbench.plugin.adapter import Adapter, Function
from xbench.plugin.discovery import Plugins
from xbench.plugin.framework import Framework
from xbench.plugin.settings import Settings
from xbench.plugin.variants import Variants, in_force


@dataclass(frozen=True)
class Backend:
    """Holds a loaded framework: its adapter class, its kernel for each op, and its variants."""

    framework: Framework
    adapter_class: type[Adapter]
    kernels: dict[str, Function]
    variants: Variants
    # The name of the variant that the target chose, by op or by `op@shape`.
    chosen: Mapping[str, str]

    @classmethod
    def load(
        cls, name: str, plugins: Plugins, chosen: Mapping[str, str] = MappingProxyType({})
    ) -> "Backend":
        """Import the named framework and collect its kernels. `chosen` holds the kernel variants
        that a target asks for."""
        framework = plugins.framework(name)
        if isinstance(framework.adapter, str):
            module, _, attribute = framework.adapter.partition(":")
            adapter_class = getattr(import_module(module), attribute)
        else:
            adapter_class = framework.adapter
        kernels = {op: k for op, k in adapter_class.kernels.items() if plugins.serves(k, op)}
        for plugin, added in plugins.ask("xbench_kernels", framework=framework.name):
            # A misspelt op would leave the original in place, to race against itself.
            names = [*plugins.ops, *OTHER_KERNELS]
            if misspelt := added.keys() - names:
                raise InputError(f"{plugin}: {unknown('op', next(iter(misspelt)), names)}")
            kernels |= added
        variants = plugins.variants(framework.name)
        for key, variant in chosen.items():
            if variant not in (known := variants.get(key.partition("@")[0], {})):
                raise InputError(unknown(f"variant of {key}", variant, known))
        return cls(framework, adapter_class, kernels, variants, chosen)

    def variant_kernels(self, graph: Graph) -> dict[str, Function]:
        """Return the kernel of each layer for which the target chose a variant, by layer name."""
        return {
            node.name: resolve_name(v.kernel) if isinstance(v.kernel, str) else v.kernel
            for node, _, v in in_force(self.chosen, self.variants, graph)
        }

    @contextmanager
    def gaps_as_unsupported(self) -> Iterator[None]:
        """Raise Unsupported in place of any error that matches one of the framework's known
        gaps."""
        try:
            yield
        except Exception as error:
            for gap in self.framework.gaps:
                if gap.error and re.search(gap.error, str(error)):
                    raise Unsupported(gap.reason) from error
            raise

    def require_support(self, case: Case, settings: Settings) -> None:
        """Raise Unsupported if the case is known in advance not to run with these settings."""
        if settings.tf32 and Device(settings.device).is_host:
            raise Unsupported("TF32 exists only on GPUs")
        if case.optimizer == "adamw" and case.dtype == "float16":
            raise Unsupported("AdamW's epsilon is zero in float16; use mixed_float16")
        if case.dtype == "float64" and case.graph.quantized:
            raise Unsupported("quantized kernels give float32 at most; use that dtype")
        # A gap for certain ops does not apply to a kernel that a plugin has replaced.
        own = self.adapter_class.kernels
        for node in case.graph.nodes:
            op = node.op.kernel_name
            if op not in self.kernels:
                raise NoKernel(f"the {self.framework.name} adapter has no kernel for {op}")
            differentiated = case.phase.has_gradients and node.output.needs_gradient
            for gap in (gap for gap in self.framework.gaps if not gap.error):
                conditions = (
                    (op, gap.ops),
                    (compute_dtype(case.dtype), gap.dtypes),
                    (settings.device_kind, gap.devices),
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
